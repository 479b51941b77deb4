//! One module for each subcommand.

mod acquire;
mod forget;
mod generate;
mod history;
mod refresh;
mod release;
mod renew;
mod run;
mod status;
mod sweep;
mod watch;

use crate::Outcome;
use crate::args::Args;

pub struct Subcommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Adds its options and its example.
    pub define: fn(clap::Command) -> clap::Command,
    pub run: fn(&Args) -> Outcome,
    /// It takes a command, so a lease lost to its TTL means that a job was stopped.
    pub runs_a_job: bool,
}

impl Subcommand {
    pub fn definition(&self) -> clap::Command {
        let command = clap::Command::new(self.name).about(self.about).args_override_self(true);
        (self.define)(if self.runs_a_job {
            command.override_usage(self.job_usage())
        } else {
            command
        })
    }

    /// How a subcommand that runs a job is written.
    pub fn job_usage(&self) -> String {
        format!("tenure {} <NAME> [OPTIONS] -- <COMMAND>...", self.name)
    }
}

/// In the order that the help lists them.
pub static ALL: [Subcommand; 13] = [
    run::RUN,
    run::ONCE,
    refresh::REFRESH,
    sweep::SWEEP,
    acquire::ACQUIRE,
    renew::RENEW,
    release::RELEASE,
    status::STATUS,
    history::HISTORY,
    watch::WATCH,
    forget::FORGET,
    generate::COMPLETIONS,
    generate::MAN,
];
