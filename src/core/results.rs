//! Which runs count as the lease's work, for schedules and health checks.
//!
//! Holding a lease is not doing its work. A reader, a claim that was only released and a lease taken
//! beside another count for nothing. Once a lease has had a scheduled run, other jobs stop counting
//! too, so that a restore run by hand cannot hide a backup that fails.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Holder, Mode, Purpose, RunEntry, Success};

/// How one kind of work has gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Results {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_run: Option<RunEntry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_success: Option<Success>,
    /// When an `unless` test last found nothing to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_fresh: Option<Timestamp>,
}

impl Holder {
    /// Whether its result is that of the lease's own work.
    pub(super) fn does_the_work(&self) -> bool {
        match self.purpose {
            Purpose::Plain => self.mode != Mode::Shared,
            Purpose::Scheduled => true,
            Purpose::Also => false,
        }
    }
}
