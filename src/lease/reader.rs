//! Reading what a store keeps for a lease. It takes no lease, and delays nobody.

use std::collections::BTreeSet;

use super::handle::Lease;
use crate::core::{Ledger, Name, RunEntry, Unreadable};
use crate::error::{Error, Result};
use crate::path::{Stored, ValueFile};
use crate::store::{Blob, Logs, Session, Snapshot};

/// All that a recipe may read.
pub(crate) struct Reader<'a> {
    pub(super) session: &'a mut dyn Session,
    pub(super) name: &'a Name,
}

impl Lease {
    pub(crate) fn read<T>(&self, work: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
        self.with_participant(|it| {
            work(&mut Reader { session: &mut *it.session, name: self.key() })
        })
    }
}

impl Reader<'_> {
    /// The record as it is stored, in which some participants may have died.
    pub fn record(&mut self) -> Result<Snapshot> {
        self.session.snapshot(false)
    }

    /// The synced successes. A damaged ledger has none, so the work is done again.
    pub fn ledger(&mut self) -> Result<Ledger> {
        let bytes = self.session.read(Blob::Ledger)?;
        match Unreadable::check(&bytes, |ledger: &Ledger| ledger.version) {
            Ok(ledger) => Ok(ledger),
            Err(Unreadable::Newer(version)) => {
                Err(Error::newer_format(format_args!("the last success of {}", self.name), version))
            }
            Err(Unreadable::Damaged(_)) => Ok(Ledger::default()),
        }
    }

    /// The ledger that goes with `snapshot`, with any scheduled success that only its record has.
    pub fn successes(&mut self, snapshot: &Snapshot) -> Result<Ledger> {
        let mut ledger = if snapshot.exists { self.ledger()? } else { Ledger::default() };
        let recorded = snapshot.record.scheduled.as_ref().and_then(|results| results.last_success);
        recorded.into_iter().for_each(|success| ledger.add(success));
        Ok(ledger)
    }

    /// The record without those who have died.
    pub fn living(&mut self) -> Result<Snapshot> {
        self.session.snapshot(true)
    }

    /// Skips damaged lines. A run is there twice if its release was cut short, and the later one counts.
    pub fn history(&mut self) -> Result<Vec<RunEntry>> {
        let (bytes, mut seen) = (self.session.read(Blob::History)?, BTreeSet::new());
        let newest_first = bytes
            .rsplit(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<RunEntry>(line).ok());
        let mut runs: Vec<_> = newest_first.filter(|run| seen.insert(run.fence)).collect();
        runs.reverse();
        Ok(runs)
    }

    pub fn journal(&mut self) -> Result<Vec<u8>> {
        self.session.read(Blob::Journal)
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
