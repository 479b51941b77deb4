//! When work is due.

use clap::Args;
use tenure::Every;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "When to run")]
pub struct Schedule {
    /// Run only if due: hourly, daily, weekly, monthly, boot, or a duration since the last success
    /// began
    #[arg(long, value_name = "P")]
    pub every: Option<Every>,
    /// Run now, due or not; a success counts for the schedule
    #[arg(long)]
    pub force: bool,
}
