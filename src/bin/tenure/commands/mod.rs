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

use std::ffi::OsString;

use crate::Outcome;
use crate::args::Args;
use crate::definition::Definition;

pub struct Subcommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Adds its options and its example.
    pub define: fn(Definition<'_>) -> Definition<'_>,
    pub run: fn(&Args) -> Outcome,
    /// It takes a command, so a lease lost to its TTL means that a job was stopped.
    pub runs_a_job: bool,
}

impl Subcommand {
    /// With `words`, it has only what it takes to read them.
    pub fn definition(&self, words: Option<&[OsString]>) -> clap::Command {
        let command = clap::Command::new(self.name).about(self.about).args_override_self(true);
        let command = (self.define)(Definition::new(command, words)).command;
        if self.runs_a_job { command.override_usage(self.job_usage()) } else { command }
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
