//! Doing only the failures of the last cycle again.
//!
//! A retry adds its lines to that cycle's journal, where a success cancels a failure. So one that is
//! cut short leaves the rest as failed, and an unfinished cycle keeps its place.

use std::collections::HashSet;

use serde::de::DeserializeOwned;

use super::journal::{self, Header, Verdict};
use super::opening::{Call, Opening};
use super::tally::{RetriedCycle, Tally};
use crate::core::{Note, Progress};
use crate::error::Result;
use crate::store::{Tail, Write};

impl<'a> Call<'a> {
    /// Returns `None` if none of the call's items has failed.
    pub fn retry<R: DeserializeOwned>(&self, journal: &[u8]) -> Result<Option<Opening<'a, R>>> {
        let name = self.lease.valid_name();
        let Some(saved) = journal::header(journal, name)? else {
            self.lease
                .warn(format_args!("{name} has no sweep on record, so there is nothing to retry"));
            return Ok(None);
        };
        let recorded = self.guard.read(|reader| reader.record())?.record.sweep;
        if let Some(Progress { total, done, .. }) = recorded.filter(|it| it.done < it.total) {
            self.lease.warn(format_args!(
                "the cycle of {name} has {} of {total} items not yet tried, which a retry leaves to the next sweep",
                total - done
            ));
        }
        let failures: HashSet<_> = journal::failures(journal).into_iter().map(|it| it.0).collect();
        let mut tally = Tally::new(self.keys);
        let others = self.keys.iter().enumerate().filter(|(_, key)| !failures.contains(*key));
        others.for_each(|(index, _)| tally.skip(index));
        if tally.is_finished() {
            return Ok(None);
        }
        let failed = failures.len() as u64;
        let Progress { total, done, .. } = recorded.unwrap_or(tally.progress);
        let (total, done) = (total.max(failed), done.max(failed));
        let has_failed = Verdict::of(journal) == Some(Verdict::Failed);
        let retried = RetriedCycle {
            before: Progress { total, done, failed, ..tally.progress },
            was_finished: saved.completed || has_failed,
            was_completed: saved.completed,
        };
        // All that is left of a failed cycle is now done by any command, so no call is refused for it.
        let header = Header { work: saved.work.filter(|_| !has_failed), ..saved };
        let journal = journal::with_header(header, journal);
        self.guard.save(&[Write::Journal(&journal)], Some(Note::Sweep(retried.before)))?;
        Ok(Some(Opening { header, tally, tail: Tail::default(), retried: Some(retried) }))
    }
}
