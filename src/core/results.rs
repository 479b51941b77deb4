//! Which runs count as the lease's work, for schedules and health checks.
//!
//! Holding a lease is not doing its work. A reader, a claim that was only released and a lease taken
//! beside another count for nothing. Once a lease has had a scheduled run, other jobs stop counting
//! too, so that a restore run by hand cannot hide a backup that fails.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::holder::is_default;
use super::{Holder, Mode, Purpose, RunEntry, Secs, Success, span};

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
    /// How long a success takes. It rises at once, and falls by at most a quarter for each run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usual_duration: Secs,
}

impl Results {
    pub(super) fn add_success(&mut self, success: Success, finished: Timestamp) {
        self.last_success = Success::later(self.last_success, Some(success));
        let took = span(success.started, finished);
        self.usual_duration = took.max(self.usual_duration.get() * 3 / 4).into();
    }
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
