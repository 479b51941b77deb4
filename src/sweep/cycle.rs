//! One holder's part of a cycle: what is left to do, and the fenced record of what is done.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chunks::Chunks;
use super::journal::{self, Header, Key, Line};
use super::opening::{Call, Opening};
use super::tally::Tally;
use super::{ItemList, Observer, Settings};
use crate::core::{Ending, Note, Outcome, Progress, Secs, SweepState};
use crate::error::{Error, Result};
use crate::lease::Guard;
use crate::store::Write;

/// How many times running an item may take the cycle down before it counts as failed.
const STRIKES: u8 = 3;

/// The most characters of a failure's reason that are kept.
const MAX_REASON: usize = 1000;

/// Does items, telling the cycle as each starts and ends.
pub(crate) trait Worker<R> {
    /// What ends a cycle early.
    type Halt: From<Error>;

    /// Works until [`Cycle::next_chunk`] has no more and every item that was started has ended.
    fn work(&mut self, cycle: &mut Cycle<'_, R>) -> Result<(), Self::Halt>;

    fn rest(&mut self, pause: Duration) -> Result<(), Self::Halt>;
}

pub(crate) struct Cycle<'a, R> {
    guard: &'a Guard,
    settings: &'a Settings,
    keys: &'a ItemList,
    observer: &'a mut Observer<'a>,
    header: Header,
    pub tally: Tally<R>,
    chunks: Chunks<'a>,
    /// Lines not yet written.
    pending: Vec<u8>,
    /// Items that have ended since the last checkpoint.
    unsynced: usize,
}

impl<'a, R: Serialize + DeserializeOwned> Cycle<'a, R> {
    /// Resumes the unfinished cycle, or begins one.
    pub fn open(
        guard: &'a Guard,
        settings: &'a Settings,
        keys: &'a ItemList,
        observer: &'a mut Observer<'a>,
    ) -> Result<Self> {
        let journal = guard.read(|reader| reader.journal())?;
        let now = guard.holder().since;
        let Opening { header, tally, replacement } =
            Call { lease: guard.lease(), keys, settings, now }.open(&journal)?;
        let mut cycle = Self {
            guard,
            settings,
            keys,
            observer,
            header,
            tally,
            chunks: Chunks::new(settings),
            pending: Vec::new(),
            unsynced: 0,
        };
        cycle.commit(replacement.as_deref().map(Write::Journal).as_slice(), false)?;
        (cycle.observer)(&cycle.tally.progress);
        for (index, strikes) in cycle.tally.strikes.clone() {
            if strikes >= STRIKES {
                let reason = format!("crashed or failed the cycle {STRIKES} times running");
                cycle.finish(index, Err(reason));
            }
        }
        Ok(cycle)
    }

    /// The next items to do. A worker may ask while others are still in flight.
    pub fn next_chunk(&mut self) -> Option<Vec<usize>> {
        self.chunks.take(&self.tally.results)
    }

    pub fn key(&self, index: usize) -> &'a [u8] {
        self.keys.get(index)
    }

    /// Whether an item was in flight when an earlier try ended. Such an item runs alone, so that a
    /// second crash is not held against its neighbours.
    pub fn is_suspect(&self, index: usize) -> bool {
        self.tally.strikes.contains_key(&index)
    }

    fn note(&mut self, line: impl FnOnce(Key<'a>) -> Line<'a, ()>, index: usize) {
        _ = journal::write(&mut self.pending, &line(Key(self.keys.get(index).into())));
    }

    /// Writes down that these items are starting, along with all that has ended since the last write.
    pub fn start(&mut self, indexes: &[usize]) -> Result<()> {
        self.checkpoint_if_due()?;
        let ends = self.pending.len();
        indexes.iter().for_each(|index| self.note(Line::Start, *index));
        self.flush(false).inspect_err(|_| self.pending.truncate(ends))
    }

    /// Takes back an item's start.
    pub fn excuse(&mut self, index: usize) {
        self.note(Line::Stopped, index);
    }

    /// Notes an item's end. It is written by the next [`Cycle::start`] or [`Cycle::save_ends`].
    pub fn finish(&mut self, index: usize, result: Result<R, String>) {
        let key = Key(self.keys.get(index).into());
        let noted = result.and_then(|value| {
            match journal::write(&mut self.pending, &Line::Done(key, &value)) {
                Ok(()) => Ok(value),
                Err(error) => Err(format!("its result cannot be saved as JSON: {error}")),
            }
        });
        let result = noted.map_err(|reason| reason.chars().take(MAX_REASON).collect::<String>());
        if let Err(reason) = &result {
            self.note(|key| Line::Failed(key, reason.clone().into()), index);
        }
        self.tally.count(index, result);
        self.unsynced += 1;
        (self.observer)(&self.tally.progress);
    }

    /// Writes down the items that have ended, for a worker that is about to sleep.
    pub fn save_ends(&mut self) -> Result<()> {
        self.checkpoint_if_due()?;
        if self.pending.is_empty() { Ok(()) } else { self.flush(false) }
    }

    fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.unsynced >= self.settings.chunk.get() { self.flush(true) } else { Ok(()) }
    }

    /// Writes what has been noted, or keeps it for another try. A checkpoint also syncs it and
    /// renews the TTL.
    fn flush(&mut self, checkpoint: bool) -> Result<()> {
        let append = Write::AppendJournal { bytes: &self.pending, sync: checkpoint };
        self.commit(&[append], checkpoint)?;
        self.pending.clear();
        if checkpoint {
            self.unsynced = 0;
        }
        Ok(())
    }

    fn commit(&self, writes: &[Write<'_>], renew: bool) -> Result<()> {
        self.guard.save(writes, Some(Note::Sweep(self.tally.progress)))?;
        if renew && self.ttl().is_some() { self.guard.renew() } else { Ok(()) }
    }

    fn ttl(&self) -> Option<Duration> {
        self.guard.holder().ttl.map(Secs::get)
    }

    /// Works through the chunks until none is left or the budget is spent.
    pub fn drive<W: Worker<R>>(&mut self, worker: &mut W) -> Result<(), W::Halt> {
        loop {
            worker.work(self)?;
            if self.unsynced > 0 {
                self.flush(true)?;
            }
            let Some(pause) = self.chunks.take_pause(&self.tally.results) else { return Ok(()) };
            // A pause is no hang, so it does not count against the TTL.
            let ttl = self.ttl();
            ttl.map(|ttl| self.guard.renew_for(ttl.saturating_add(pause))).transpose()?;
            worker.rest(pause)?;
            ttl.map(|ttl| self.guard.renew_for(ttl)).transpose()?;
        }
    }

    /// Ends the claim after [`Cycle::drive`] has returned without a halt. `exit_code` gives the code
    /// to record for the final progress.
    pub fn close(&mut self, exit_code: impl Fn(&Progress) -> Option<u32>) -> Result<()> {
        let Progress { done, failed, total, .. } = self.tally.progress;
        let exit_code = exit_code(&self.tally.progress);
        if done < total {
            self.stop(SweepState::Paused, Ending::Ran { outcome: Outcome::Paused, exit_code })
        } else if failed > self.settings.allowed_failures.of(total) {
            self.pending.extend_from_slice(journal::CYCLE_FAILED);
            self.stop(SweepState::Failed, Ending::Ran { outcome: Outcome::Failed, exit_code })
        } else {
            self.complete(if failed > 0 { Outcome::Partial } else { Outcome::Succeeded }, exit_code)
        }
    }

    fn complete(&mut self, outcome: Outcome, exit_code: Option<u32>) -> Result<()> {
        self.tally.progress.state = SweepState::Completed;
        self.pending = self.header.completed().to_line();
        for index in 0..self.tally.results.len() {
            if let Some(Err(reason)) = &self.tally.results[index] {
                let reason = reason.clone();
                self.note(|key| Line::Failed(key, reason.into()), index);
            }
        }
        let began = Some(self.header.began);
        let schedule = Some(&self.settings.schedule).filter(|schedule| schedule.is_set());
        let ledger = schedule.map(|it| it.ledger_with(self.guard, began)).transpose()?;
        // The success goes first: a crash between the two leaves a cycle with nothing left to do.
        let success = ledger.as_deref().map(Write::Ledger);
        let writes: Vec<_> = success.into_iter().chain([Write::Journal(&self.pending)]).collect();
        let ending = Ending::Completed { outcome, began: self.header.began, exit_code };
        self.guard.end_with(ending, &writes, Some(Note::Sweep(self.tally.progress)))?;
        (self.observer)(&self.tally.progress);
        Ok(())
    }

    /// Saves the cycle's place and ends the claim.
    pub fn stop(&mut self, state: SweepState, ending: Ending) -> Result<()> {
        self.tally.progress.state = state;
        let saved = self.flush(true);
        let ended = self.guard.end(ending);
        (self.observer)(&self.tally.progress);
        saved.and(ended)
    }
}
