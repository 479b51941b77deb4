//! One holder's part of a cycle: what is left to do, and the fenced record of what is done.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::{self, Header, Key, Line};
use super::{ItemList, Observer, Settings};
use crate::core::{Ending, Outcome, Progress, Secs, SweepState};
use crate::error::{Error, Result};
use crate::lease::Guard;
use crate::once::ledger_with;
use crate::store::{Blob, Patience, Plan, Write};

/// How many times running an item may take the cycle down before it counts as failed.
const STRIKES: u8 = 3;

/// The most characters of a failure's reason that are kept.
const MAX_REASON: usize = 1000;

/// Does the items of a chunk, telling the cycle as each starts and ends.
pub(crate) trait Worker<R> {
    /// What ends a cycle early.
    type Halt: From<Error>;

    fn work(&mut self, cycle: &mut Cycle<'_, R>, chunk: &[usize]) -> Result<(), Self::Halt>;

    fn rest(&mut self, pause: Duration) -> Result<(), Self::Halt>;
}

pub(crate) struct Cycle<'a, R> {
    guard: &'a Guard,
    settings: &'a Settings,
    keys: &'a ItemList,
    observer: &'a mut Observer<'a>,
    pub results: Vec<Option<Result<R, String>>>,
    /// Starts that never ended, for the items that have any.
    strikes: BTreeMap<usize, u8>,
    pub progress: Progress,
    began: Timestamp,
    /// Lines not yet written.
    pending: Vec<u8>,
}

impl<'a, R: Serialize + DeserializeOwned> Cycle<'a, R> {
    /// Resumes the unfinished cycle, or begins one.
    pub fn open(
        guard: &'a Guard,
        settings: &'a Settings,
        keys: &'a ItemList,
        observer: &'a mut Observer<'a>,
    ) -> Result<Self> {
        let journal = guard.held().main.session()?.read(Blob::Journal)?;
        let header = journal::header(&journal, guard.lease().key())?;
        if header.is_none() && !journal.is_empty() {
            guard.lease().warn(format_args!(
                "the sweep journal of {} is damaged, so its cycle begins again",
                guard.lease().key()
            ));
        }
        let unfinished = header.filter(|header| !header.completed && !settings.restart);
        let mut cycle = Self {
            guard,
            settings,
            keys,
            observer,
            results: keys.iter().map(|_| None).collect(),
            strikes: BTreeMap::new(),
            progress: Progress {
                state: SweepState::Running,
                total: keys.iter().len() as u64,
                done: 0,
                failed: 0,
            },
            began: unfinished.map_or_else(|| guard.held().main.holder.since, |header| header.began),
            pending: Vec::new(),
        };
        if unfinished.is_some() {
            cycle.replay(&journal);
            cycle.flush(false)?;
        } else {
            cycle.commit(&[Write::Journal(&cycle.header(false))], false)?;
        }
        let Progress { done, total, .. } = cycle.progress;
        guard.lease().explain(format_args!(
            "{} a cycle with {done} of {total} items done",
            if unfinished.is_some() { "resuming" } else { "beginning" }
        ));
        (cycle.observer)(&cycle.progress);
        Ok(cycle)
    }

    fn replay(&mut self, journal: &[u8]) {
        let places: HashMap<_, _> = self.keys.iter().zip(0..).collect();
        for line in journal::lines::<R>(journal) {
            let (Line::Start(key) | Line::Stopped(key) | Line::Done(key, _) | Line::Failed(key, _)) =
                &line;
            let Some(&index) = places.get(&*key.0) else { continue };
            let strikes = self.strikes.remove(&index).unwrap_or(0);
            match line {
                Line::Start(_) => _ = self.strikes.insert(index, strikes.saturating_add(1)),
                Line::Stopped(_) => {
                    self.strikes.extend((strikes > 1).then(|| (index, strikes - 1)))
                }
                Line::Done(_, result) => self.count(index, Ok(result)),
                Line::Failed(_, reason) => self.count(index, Err(reason.into_owned())),
            }
        }
        if !journal.ends_with(b"\n") {
            self.pending.push(b'\n');
        }
        for (index, _) in
            self.strikes.clone().into_iter().filter(|(_, strikes)| *strikes >= STRIKES)
        {
            self.finish(index, Err(format!("crashed or failed the cycle {STRIKES} times running")));
        }
    }

    fn count(&mut self, index: usize, result: Result<R, String>) {
        if self.results[index].is_none() {
            self.progress.done += 1;
            self.progress.failed += u64::from(result.is_err());
            self.results[index] = Some(result);
        }
    }

    pub fn key(&self, index: usize) -> &'a [u8] {
        self.keys.get(index)
    }

    /// Whether an item was in flight when an earlier try ended. Such an item runs alone, so that a
    /// second crash is not held against its neighbours.
    pub fn is_suspect(&self, index: usize) -> bool {
        self.strikes.contains_key(&index)
    }

    fn note(&mut self, line: impl FnOnce(Key<'a>) -> Line<'a, ()>, index: usize) {
        _ = journal::write(&mut self.pending, &line(Key(self.keys.get(index).into())));
    }

    /// Writes down that these items are starting, along with all that has ended since the last write.
    pub fn start(&mut self, indexes: &[usize]) -> Result<()> {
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
        self.count(index, result);
        (self.observer)(&self.progress);
    }

    /// Writes down the items that have ended, for a worker that is about to sleep.
    pub fn save_ends(&mut self) -> Result<()> {
        if self.pending.is_empty() { Ok(()) } else { self.flush(false) }
    }

    /// Writes what has been noted, or keeps it for another try. A checkpoint also syncs it and
    /// renews the TTL.
    fn flush(&mut self, checkpoint: bool) -> Result<()> {
        let append = Write::AppendJournal { bytes: &self.pending, sync: checkpoint };
        self.commit(&[append], checkpoint)?;
        self.pending.clear();
        Ok(())
    }

    fn commit(&self, writes: &[Write<'_>], renew: bool) -> Result<()> {
        self.guard.held().main.act(
            &Plan { attend: false, patience: Patience::Bounded, writes },
            |change, key| {
                change.verify(key)?;
                change.record.sweep = Some(self.progress);
                Ok(())
            },
        )?;
        if renew && self.ttl().is_some() { self.guard.renew() } else { Ok(()) }
    }

    fn ttl(&self) -> Option<Duration> {
        self.guard.held().main.holder.ttl.map(Secs::get)
    }

    fn header(&self, completed: bool) -> Vec<u8> {
        let mut journal = Vec::new();
        _ = journal::write(&mut journal, &Header::new(self.began, completed));
        journal
    }

    /// Works through the chunks until none is left or the budget is spent.
    pub fn drive<W: Worker<R>>(&mut self, worker: &mut W) -> Result<(), W::Halt> {
        let (started, Settings { chunk: size, pause, budget, .. }) =
            (Instant::now(), *self.settings);
        let mut next = 0;
        loop {
            let chunk: Vec<_> = (next..self.results.len())
                .filter(|index| self.results[*index].is_none())
                .take(size.get())
                .collect();
            let Some(last) = chunk.last() else { return Ok(()) };
            if next > 0
                && budget.is_some_and(|budget| started.elapsed().saturating_add(pause) >= budget)
            {
                return Ok(());
            } else if next > 0 && !pause.is_zero() {
                // A pause is no hang, so it does not count against the TTL.
                let ttl = self.ttl();
                ttl.map(|ttl| self.guard.renew_for(ttl.saturating_add(pause))).transpose()?;
                worker.rest(pause)?;
                ttl.map(|ttl| self.guard.renew_for(ttl)).transpose()?;
            }
            worker.work(self, &chunk)?;
            self.flush(true)?;
            next = last + 1;
        }
    }

    /// Ends the claim after [`Cycle::drive`] has returned without a halt. `exit_code` gives the code
    /// to record for the final progress.
    pub fn close(&mut self, exit_code: impl Fn(&Progress) -> Option<u8>) -> Result<()> {
        if self.progress.done < self.progress.total {
            return self.stop(
                SweepState::Paused,
                Ending::Ran { outcome: Outcome::Paused, exit_code: exit_code(&self.progress) },
            );
        }
        self.progress.state = SweepState::Completed;
        self.pending = self.header(true);
        for index in 0..self.results.len() {
            if let Some(Err(reason)) = &self.results[index] {
                let reason = reason.clone();
                self.note(|key| Line::Failed(key, reason.into()), index);
            }
        }
        // The success goes first: a crash between the two leaves a cycle with nothing left to do.
        let writes = [
            Write::Ledger(&ledger_with(self.guard, Some(self.began))?),
            Write::Journal(&self.pending),
        ];
        let outcome = if self.progress.failed > 0 { Outcome::Partial } else { Outcome::Succeeded };
        let ending =
            Ending::Completed { outcome, began: self.began, exit_code: exit_code(&self.progress) };
        self.guard.end_with(ending, &writes, |change| change.record.sweep = Some(self.progress))?;
        (self.observer)(&self.progress);
        Ok(())
    }

    /// Saves the cycle's place and ends the claim.
    pub fn stop(&mut self, state: SweepState, ending: Ending) -> Result<()> {
        self.progress.state = state;
        let saved = self.flush(true);
        let ended = self.guard.end(ending, &[]);
        (self.observer)(&self.progress);
        saved.and(ended)
    }
}
