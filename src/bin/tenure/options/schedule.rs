//! When work is due.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use tenure::{Every, Schedule, parse_duration};

use super::Apply;
use crate::options::job::RetryAfter;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "When to run")]
pub struct ScheduleOptions {
    /// Run only if due: hourly, daily, weekly, monthly, boot, a duration since the last success
    /// began, or a cron expression such as '30 3 * * *' or @daily
    #[arg(long, value_name = "P")]
    pub every: Option<Every>,
    /// Run only if TEXT differs from that of the last success, a later run did not finish, or
    /// --every says so
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub key: Option<OsString>,
    /// Start up to D late, by a delay that is fixed for this host and NAME
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    splay: Option<Duration>,
    /// Start within D of the scheduled time, or not at all
    #[arg(long, value_name = "D", requires = "every", value_parser = parse_duration, allow_negative_numbers = true)]
    within: Option<Duration>,
    /// Run only after a new success of NAME, and hold NAME shared meanwhile (repeatable)
    #[arg(long, value_name = "NAME")]
    pub after: Vec<String>,
    /// Run only if this shell command succeeds (repeatable)
    #[arg(long = "if", value_name = "CMD")]
    pub conditions: Vec<OsString>,
    /// Run now, due or not; a success counts for the schedule
    #[arg(long)]
    force: bool,
}

impl ScheduleOptions {
    /// `retry_after` is among the options of every job, since a refresh has it too.
    pub fn apply_to(&self, schedule: Schedule, retry_after: Option<RetryAfter>) -> Schedule {
        let schedule = match retry_after {
            Some(RetryAfter::Pause(pause)) => schedule.retry_after(pause),
            Some(RetryAfter::Next) => schedule.retry_at_next_time(),
            None => schedule,
        };
        schedule
            .apply(self.every, Schedule::every)
            .apply(self.key.as_ref().map(|key| key.as_encoded_bytes()), Schedule::key)
            .apply(self.splay, Schedule::splay)
            .apply(self.within, Schedule::within)
            .apply(&self.after, Schedule::after)
            .apply_if(self.force, Schedule::force)
    }
}
