//! When work is due.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use tenure::{Every, parse_duration};

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "When to run")]
pub struct Schedule {
    /// Run only if due: hourly, daily, weekly, monthly, boot, a duration since the last success
    /// began, or a cron expression such as '30 3 * * *' or @daily
    #[arg(long, value_name = "P")]
    pub every: Option<Every>,
    /// Run only if TEXT differs from that of the last success, or --every says so
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    key: Option<OsString>,
    /// Start up to D late, by a delay that is fixed for this host and NAME
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    pub splay: Option<Duration>,
    /// Run now, due or not; a success counts for the schedule
    #[arg(long)]
    pub force: bool,
}

impl Schedule {
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_ref().map(|key| key.as_encoded_bytes())
    }
}
