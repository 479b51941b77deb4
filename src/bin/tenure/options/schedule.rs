//! When work is due.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use tenure::{Every, Schedule, parse_duration};

use super::Apply;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "When to run")]
pub struct ScheduleOptions {
    /// Run only if due: hourly, daily, weekly, monthly, boot, a duration since the last success
    /// began, or a cron expression such as '30 3 * * *' or @daily
    #[arg(long, value_name = "P")]
    every: Option<Every>,
    /// Run only if TEXT differs from that of the last success, a later run did not finish, or
    /// --every says so
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    key: Option<OsString>,
    /// Start up to D late, by a delay that is fixed for this host and NAME
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    splay: Option<Duration>,
    /// Run now, due or not; a success counts for the schedule
    #[arg(long)]
    force: bool,
}

impl ScheduleOptions {
    /// `retry_after` is among the options of every job, since a refresh has it too.
    pub fn build(&self, retry_after: Option<Duration>) -> Schedule {
        Schedule::new()
            .apply(self.every, Schedule::every)
            .apply(self.key.as_ref().map(|key| key.as_encoded_bytes()), Schedule::key)
            .apply(self.splay, Schedule::splay)
            .apply(retry_after, Schedule::retry_after)
            .apply_if(self.force, Schedule::force)
    }
}
