//! Reading what a store keeps for a lease. It takes no lease, and delays nobody.

use std::collections::BTreeSet;

use crate::core::{Name, RunEntry};
use crate::error::Result;
use crate::path::{Stored, ValueFile};
use crate::store::{Logs, Session, Snapshot};

/// All that a recipe may read.
pub(crate) struct Reader<'a> {
    pub session: &'a mut dyn Session,
    pub name: &'a Name,
}

impl Reader<'_> {
    /// The record as it is stored, in which some participants may have died.
    pub fn record(&mut self) -> Result<Snapshot> {
        self.session.snapshot(false)
    }

    /// The record without those who have died.
    pub fn living(&mut self) -> Result<Snapshot> {
        self.session.snapshot(true)
    }

    pub fn history(&mut self) -> Result<Vec<RunEntry>> {
        self.last_runs(usize::MAX, u64::MAX)
    }

    /// The last `count` runs with a fence of at most `fence`. Damaged lines are skipped. A run is there twice
    /// if its release was cut short, and the later one counts.
    pub fn last_runs(&mut self, count: usize, fence: u64) -> Result<Vec<RunEntry>> {
        let (bytes, mut seen) = (self.session.history()?, BTreeSet::new());
        let newest_first = bytes.rsplit(|byte| *byte == b'\n').filter_map(RunEntry::parse);
        let mut runs: Vec<_> = newest_first
            .filter(|run| run.fence <= fence && seen.insert(run.fence))
            .take(count)
            .collect();
        runs.reverse();
        Ok(runs)
    }

    pub fn journal(&mut self) -> Result<Vec<u8>> {
        self.journal_from(0).map(|(bytes, _)| bytes)
    }

    /// The journal after `position`, which is 0 for all of it, and the position of its end.
    pub fn journal_from(&mut self, position: u64) -> Result<(Vec<u8>, u64)> {
        self.session.journal(position)
    }

    pub fn value(&mut self) -> Result<Option<Stored>> {
        self.session.value()
    }

    /// The output that runs have kept. With `make`, they are ready to be written to.
    pub fn logs(&mut self, make: bool) -> Result<Logs> {
        self.session.logs(make)
    }

    /// Where a new value is drafted.
    pub fn value_file(&mut self) -> Result<ValueFile> {
        self.session.value_file()
    }
}
