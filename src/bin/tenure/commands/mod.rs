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
    /// A lease lost to its TTL means that a job was stopped.
    pub runs_a_job: bool,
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
