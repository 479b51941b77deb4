//! `tenure log`.

use std::ffi::OsString;

use anyhow::Result;

use crate::options::{NAME_HELP, StoreOptions, hide};
use crate::output;

const EXAMPLES: &str = "Examples:
  tenure log backup
  tenure log backup --failed

Only a job that was run with --log has one. Exit 1 means that there is none to show.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = hide(&["quiet", "verbose"]))]
pub struct Log {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Print the last failure's, even if runs have succeeded since
    #[arg(long)]
    failed: bool,
    /// Print that of the first failure since the last success, which usually has the cause
    #[arg(long, conflicts_with_all = ["failed", "follow"])]
    first_failure: bool,
    /// Print the present run's as it grows, until that run ends
    #[arg(short, long, conflicts_with = "failed")]
    follow: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Log {
    pub fn run(&self) -> Result<u32> {
        let lease = self.store.lease(&self.name)?;
        let (name, mut logs) = (lease.name(), lease.logs()?);
        let (has_any, is_running) = (!logs.is_empty(), logs.iter().any(tenure::Log::is_running));
        logs.retain(|log| {
            (log.has_failed() || !self.failed) && (log.is_first_failure() || !self.first_failure)
        });
        // The newest of the kind that was asked for, or else the newest.
        logs.sort_by_key(|log| log.is_running() == self.follow);
        let Some(mut log) = logs.pop() else {
            output::say(match has_any {
                true if self.first_failure => {
                    format!("no run of '{name}' that kept a log has failed since its last success")
                }
                true => format!("no run of '{name}' that kept a log has failed"),
                false => format!("'{name}' has no log; a job keeps one if it is run with --log"),
            });
            return Ok(1);
        };
        let is_superseded = || {
            lease.status().is_ok_and(|it| it.last_run.is_some_and(|run| run.fence > log.fence()))
        };
        match (self.follow, is_running) {
            _ if self.failed || self.first_failure => {}
            (false, true) => output::say(format_args!("'{name}' is running; --follow follows it")),
            (_, false) if is_superseded() => {
                output::say(format_args!(
                    "the last run of '{name}' kept no log; this one is older"
                ));
            }
            _ => {}
        }
        output::show(log.read()?)?;
        while self.follow
            && let Some(text) = log.follow()?
            && output::show(text)?
        {}
        Ok(0)
    }
}
