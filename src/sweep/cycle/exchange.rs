//! A worker's one transaction: it reads what is new, writes what it has noted, and takes items.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cycle;
use crate::core::Note;
use crate::error::Result;
use crate::store::Write;
use crate::sweep::journal::{self, ItemKey, Line};

/// A worker that has been away for longer reads the news before its transaction, which then keeps
/// the others waiting no longer than usual.
const LONG_ABSENCE: Duration = Duration::from_millis(250);

impl<R: Serialize + DeserializeOwned> Cycle<'_, R> {
    pub(super) fn save(&mut self) -> Result<()> {
        if self.pending.is_empty() { Ok(()) } else { self.exchange(0, false).map(drop) }
    }

    /// Syncs the ends that are not synced yet.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        if self.unsynced == 0 {
            return self.save();
        }
        self.transact(0, false, true)?;
        self.begin_count()
    }

    /// Starts counting the ends of a new chunk, which has a new TTL.
    fn begin_count(&mut self) -> Result<()> {
        self.unsynced = 0;
        if self.ttl().is_some() { self.guard.renew() } else { Ok(()) }
    }

    /// Writes what has been noted, and takes up to `wanted` items.
    pub(super) fn exchange(&mut self, wanted: usize, is_idle: bool) -> Result<Vec<usize>> {
        if self.unsynced >= self.settings.chunk.get() {
            // Joined workers share the journal's syncs, which go by the whole cycle's count.
            if self.settings.joins { self.begin_count()? } else { self.checkpoint()? }
        }
        self.transact(wanted, is_idle, false)
    }

    fn transact(
        &mut self,
        wanted: usize,
        is_idle: bool,
        is_checkpoint: bool,
    ) -> Result<Vec<usize>> {
        let (own, joins) = (self.guard.fence(), self.settings.joins);
        let has_notes = is_checkpoint || !self.pending.is_empty();
        if !joins && !has_notes && self.tally.board.offer(wanted, is_idle).is_empty() {
            return Ok(Vec::new());
        }
        self.catch_up()?;
        let taken =
            self.guard.transact(&[Write::AppendJournal(&self.tail)], |change, claimant| {
                let (tally, tail) = (&mut self.tally, &mut *self.tail.borrow_mut());
                tail.sync = is_checkpoint;
                tail.reply.clear();
                if joins {
                    self.holders = change.workers(claimant)?;
                    tally.follow(&mut tail.news, own);
                    tally.board.reclaim(&self.holders);
                    journal::sign(tail, own);
                    let ends_a_chunk =
                        tally.progress.done % (self.settings.chunk.get() as u64) < self.unwritten;
                    tail.sync |= ends_a_chunk;
                }
                let taken = tally.board.offer(if tally.has_ended() { 0 } else { wanted }, is_idle);
                if has_notes || !taken.is_empty() {
                    tail.reply.extend_from_slice(&self.pending);
                    for &index in &taken {
                        let start = Line::<()>::Start(ItemKey(self.keys.get(index).into()));
                        _ = journal::write(&mut tail.reply, &start);
                    }
                    let progress =
                        self.retried.map_or(tally.progress, |it| it.after(tally.progress));
                    change.save(claimant, Some(Note::Sweep(progress)))?;
                    if tally.has_ended() {
                        change.wake_workers();
                    }
                }
                Ok(taken)
            })?;
        self.is_closer |= !self.pending.is_empty() && self.tally.is_finished();
        self.pending.clear();
        self.unwritten = 0;
        self.observe();
        Ok(taken)
    }

    fn catch_up(&mut self) -> Result<()> {
        let tail = self.tail.get_mut();
        let Some(position) = tail.position else { return Ok(()) };
        if std::mem::replace(&mut self.last_read, Instant::now()).elapsed() >= LONG_ABSENCE {
            // Only a holder is sure that the journal has not been replaced.
            let news = self.guard.read(|reader| reader.journal_from(position));
            tail.extend(self.guard.check().and(news)?);
            self.tally.follow(&mut tail.news, self.guard.fence());
        }
        Ok(())
    }
}
