//! Which runs count as the lease's work, for schedules and health checks.
//!
//! Holding a lease is not doing its work. A reader, a claim that was only released and a lease taken
//! beside another count for nothing. Once a lease has had a scheduled run, other jobs stop counting
//! too, so that a restore run by hand cannot hide a backup that fails.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Holder, Ledger, Mode, Record, RunEntry, Success};

/// What a claim is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Purpose {
    #[default]
    Plain,
    /// Work that has a schedule.
    Scheduled,
    /// It is held beside another lease, whose work is being done.
    Also,
}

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

impl Record {
    /// The run that ended last, whether or not it counts.
    pub fn last_run(&self) -> Option<&RunEntry> {
        self.last_hold.as_ref().or(self.jobs.last_run.as_ref())
    }

    /// Applies `update` to each set of results that `holder`'s work counts towards.
    pub(super) fn count(&mut self, holder: &Holder, update: impl Fn(&mut Results)) {
        if holder.does_the_work() {
            update(&mut self.jobs);
        }
        if holder.purpose == Purpose::Scheduled {
            update(self.scheduled.get_or_insert_default());
        }
    }

    /// The results that a health check goes by.
    pub fn counted(&self, ledger: &Ledger) -> Results {
        // Release 0.1.0 put every sweep in the ledger, with a schedule or without.
        let synced_schedule = ledger.last.is_some() && self.sweep.is_none();
        let mut results = match &self.scheduled {
            Some(scheduled) => scheduled.clone(),
            None if synced_schedule => Results { last_success: None, ..self.jobs.clone() },
            None => self.jobs.clone(),
        };
        results.last_success = Success::later(results.last_success, ledger.last);
        results
    }
}
