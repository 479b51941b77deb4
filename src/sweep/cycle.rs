//! One worker's part of a cycle: which items it takes, and the fenced record of how they end.
//!
//! A lone sweep and a joined one differ only in that others write to the journal of the second. So a
//! joined worker signs its lines, reads what is new before it takes an item, and waits for the rest
//! once there is none to take.

mod closing;
mod exchange;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::{self, Header, ItemKey, Line, Verdict};
use super::opening::Opening;
use super::pace::{Allowance, Pace};
use super::tally::{RetriedCycle, Tally};
use super::{ItemList, Observer, Settings};
use crate::core::{Board, Progress, Secs};
use crate::error::{Error, Result};
use crate::lease::{Guard, NewsWatch};
use crate::store::Tail;

/// The most characters of a failure's reason that are kept.
const MAX_REASON: usize = 1000;

/// How often a worker that has items to take still looks for dead ones, whose items come first.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Runs items. It tells the cycle what became of each that it is given.
pub(crate) trait Worker<R> {
    /// What ends its part early.
    type Halt: From<Error>;

    /// Starts one item, or one batch.
    fn start(&mut self, cycle: &mut Cycle<'_, R>, items: Vec<usize>) -> Result<(), Self::Halt>;

    /// How many of the items or batches that it has started take up a job.
    fn running(&self) -> usize {
        0
    }

    /// Sleeps until an item ends, [`Cycle::news_watch`] has news, or `until`.
    fn wait(&mut self, cycle: &mut Cycle<'_, R>, until: Option<Instant>) -> Result<(), Self::Halt> {
        Ok(cycle.news_watch.sleep(until)?)
    }

    /// It will be given no more items, and should see out those that it has.
    fn wind_down(&mut self, _: &mut Cycle<'_, R>) {}
}

enum Step {
    Start(Vec<usize>),
    Wait(Option<Instant>),
    Over,
}

pub(crate) struct Cycle<'a, R> {
    guard: &'a Guard,
    pub news_watch: NewsWatch<'a>,
    settings: &'a Settings,
    keys: &'a ItemList,
    observer: &'a mut Observer<'a>,
    /// What the observer was last told.
    observed: Option<Progress>,
    header: Header,
    tally: Tally<'a, R>,
    retried: Option<RetriedCycle>,
    pace: Pace<'a>,
    tail: RefCell<Tail>,
    /// Lines not yet written.
    pending: Vec<u8>,
    /// The ends among them.
    unwritten: u64,
    /// Items that have ended since the last checkpoint.
    unsynced: usize,
    /// Items that it has taken, and that have not ended.
    unfinished: usize,
    /// What it started last has been started in vain before.
    runs_alone: bool,
    /// The end of the present pause, and the TTL to return to.
    pause: Option<(Instant, Option<Duration>)>,
    last_look: Instant,
    last_read: Instant,
    /// The lease's holders at the last transaction of a joined worker.
    holders: Vec<u64>,
    is_closer: bool,
}

impl<'a, R: Serialize + DeserializeOwned> Cycle<'a, R> {
    pub(super) fn new(
        guard: &'a Guard,
        news_watch: NewsWatch<'a>,
        (settings, keys): (&'a Settings, &'a ItemList),
        Opening { header, tally, tail, retried }: Opening<'a, R>,
        observer: &'a mut Observer<'a>,
    ) -> Self {
        let mut cycle = Self {
            guard,
            news_watch,
            settings,
            keys,
            observer,
            observed: None,
            is_closer: !settings.joins || tally.is_finished(),
            header,
            tally,
            retried,
            pace: Pace::new(settings),
            tail: tail.into(),
            pending: Vec::new(),
            unwritten: 0,
            unsynced: 0,
            unfinished: 0,
            runs_alone: false,
            pause: None,
            last_look: Instant::now(),
            last_read: Instant::now(),
            holders: Vec::new(),
        };
        cycle.observe();
        cycle
    }

    pub fn key(&self, index: usize) -> &'a [u8] {
        self.keys.get(index)
    }

    pub fn progress(&self) -> Progress {
        self.tally.progress
    }

    /// How many items earlier calls have done, if this one carries on alone from there.
    pub fn resumed_after(&self) -> u64 {
        if self.settings.joins || self.retried.is_some() { 0 } else { self.tally.progress.done }
    }

    pub fn into_results(self) -> Vec<Option<Result<R, String>>> {
        self.tally.results
    }

    /// Notes an item's end. Like all that is noted, it is written before the worker starts another
    /// item or sleeps.
    pub fn finish(&mut self, index: usize, result: Result<R, String>) {
        let noted = result.and_then(|value| match self.note_success(index, &value) {
            Ok(()) => Ok(value),
            Err(error) => Err(format!("its result cannot be saved as JSON: {error}")),
        });
        let result = noted.map_err(|reason| reason.chars().take(MAX_REASON).collect::<String>());
        if let Err(reason) = &result {
            self.note(|key| Line::Failed(key, reason.clone().into()), index);
        }
        self.tally.count(index, result);
        self.unfinished -= 1;
        self.unwritten += 1;
        self.unsynced += 1;
        self.observe();
    }

    fn note_success(&mut self, index: usize, value: &R) -> serde_json::Result<()> {
        let start = self.pending.len();
        journal::write(
            &mut self.pending,
            &Line::Done(ItemKey(self.keys.get(index).into()), value),
        )?;
        if self.settings.joins {
            // The other workers would wait for good for an item whose end they cannot read.
            let read = serde_json::from_slice::<Line<'_, R>>(&self.pending[start..]).map(drop);
            read.inspect_err(|_| self.pending.truncate(start))?;
        }
        Ok(())
    }

    /// Notes that items have run, so that a crash before they are finished is not held against them.
    pub fn acquit(&mut self, items: &[usize]) {
        items.iter().for_each(|index| self.note(Line::Ran, *index));
    }

    /// Gives back items that were stopped through no fault of their own.
    pub fn excuse(&mut self, items: &[usize]) {
        for &index in items {
            self.note(Line::Stopped, index);
            self.tally.board.excuse(index);
        }
        self.unfinished -= items.len();
    }

    /// Leaves items without an end, which counts against them as a crash does.
    pub fn blame(&mut self, items: &[usize]) {
        self.unfinished -= items.len();
    }

    /// Fails the cycle for every worker.
    pub fn abort(&mut self, exit_code: Option<u32>) {
        if self.tally.verdict.is_none() {
            self.pass(Verdict::Aborted(exit_code));
            self.is_closer = true;
        }
    }

    fn pass(&mut self, verdict: Verdict) {
        self.tally.verdict = Some(verdict);
        _ = journal::write(&mut self.pending, &Line::<()>::Cycle(verdict));
    }

    fn note(&mut self, line: impl FnOnce(ItemKey<'a>) -> Line<'a, ()>, index: usize) {
        _ = journal::write(&mut self.pending, &line(ItemKey(self.keys.get(index).into())));
    }

    fn observe(&mut self) {
        if self.observed.replace(self.tally.progress) != self.observed {
            (self.observer)(&self.tally.progress);
        }
    }

    /// Keeps `worker` busy until the cycle has ended or the budget is spent. Items in flight are seen
    /// out whatever happens, since the lease must outlast them.
    pub fn drive<W: Worker<R>>(&mut self, worker: &mut W) -> Result<(), W::Halt> {
        let mut halt = None;
        loop {
            if halt.is_some() || self.tally.verdict.is_some() {
                worker.wind_down(self);
            }
            let step = self.step(worker.running(), halt.is_none()).unwrap_or_else(|error| {
                halt.get_or_insert(error.into());
                self.see_out()
            });
            let stepped = match step {
                Step::Start(items) => worker.start(self, items),
                Step::Wait(until) => worker.wait(self, until),
                Step::Over => return halt.map_or(Ok(()), Err),
            };
            halt = halt.or(stepped.err());
        }
    }

    fn see_out(&self) -> Step {
        if self.unfinished == 0 { Step::Over } else { Step::Wait(None) }
    }

    /// Writes what has been noted, and says what a worker with `running` jobs is to do next.
    fn step(&mut self, running: usize, may_take: bool) -> Result<Step> {
        loop {
            if !may_take || self.tally.has_ended() {
                self.exchange(0, false)?;
                return Ok(self.see_out());
            }
            self.news_watch.check()?;
            if running >= self.settings.jobs.get() || (running > 0 && self.runs_alone) {
                self.save()?;
                return Ok(Step::Wait(None));
            }
            let had_free = self.tally.board.has_free();
            let must_look = !had_free || self.last_look.elapsed() >= LOOK_EVERY;
            let next_look =
                (self.settings.joins && must_look).then(|| self.watch_others()).transpose()?;
            let allowance = self.allowance()?;
            let wanted = if let Allowance::Take(count) = allowance { count } else { 0 };
            let taken = self.exchange(wanted, running == 0)?;
            if !taken.is_empty() {
                match self.pass_over_hopeless(taken) {
                    items if items.is_empty() => continue,
                    items => return Ok(Step::Start(items)),
                }
            }
            let until = match (allowance, self.tally.board.has_free()) {
                _ if self.tally.has_ended() => return Ok(self.see_out()),
                (Allowance::Spent, _) => return Ok(self.see_out()),
                (_, true) if self.unfinished > 0 => None,
                (_, true) => Some(self.rest()?),
                // Others have just taken the last, and have yet to be watched.
                (_, false) if had_free => continue,
                (_, false) if self.unfinished > 0 => next_look,
                (_, false) if !self.pace.has_time() => return Ok(Step::Over),
                (_, false) => self.stand_by()?.into_iter().chain(next_look).min(),
            };
            return Ok(Step::Wait(until));
        }
    }

    fn watch_others(&mut self) -> Result<Instant> {
        self.last_look = Instant::now();
        self.news_watch.watch_others()
    }

    /// Ends a pause that is over, and says what may be taken.
    fn allowance(&mut self) -> Result<Allowance> {
        if let Some((_, ttl)) = self.pause.take_if(|(end, _)| *end <= Instant::now()) {
            ttl.map(|ttl| self.guard.renew_for(ttl)).transpose()?;
            self.pace.begin_chunk();
        }
        Ok(if self.pause.is_some() { Allowance::Pause } else { self.pace.allowance() })
    }

    /// Begins the pause unless it has begun, and returns its end.
    fn rest(&mut self) -> Result<Instant> {
        if let Some((end, _)) = self.pause {
            return Ok(end);
        }
        self.checkpoint()?;
        // A pause is no hang, so it does not count against the TTL.
        let (pause, ttl) = (Secs::from(self.settings.pause).get(), self.ttl());
        ttl.map(|ttl| self.guard.renew_for(ttl.saturating_add(pause))).transpose()?;
        Ok(self.pause.insert((Instant::now() + pause, ttl)).0)
    }

    /// Waiting for other workers is no hang either. Returns when the budget or the TTL needs another step.
    fn stand_by(&mut self) -> Result<Option<Instant>> {
        self.checkpoint()?;
        let renewal = self.ttl().map(|ttl| self.guard.renew().map(|()| Instant::now() + ttl / 3));
        Ok(renewal.transpose()?.into_iter().chain(self.pace.deadline()).min())
    }

    fn ttl(&self) -> Option<Duration> {
        self.guard.holder().ttl.map(Secs::get)
    }

    /// Takes on the items of a transaction, and fails those that have used up their strikes.
    fn pass_over_hopeless(&mut self, taken: Vec<usize>) -> Vec<usize> {
        let strikes = |index: &usize| self.tally.board.strikes(*index);
        let (hopeless, items): (Vec<_>, Vec<_>) =
            taken.iter().partition(|index| strikes(index) >= Board::STRIKES);
        self.runs_alone = items.iter().any(|index| strikes(index) > 0);
        self.unfinished += taken.len();
        taken.iter().for_each(|index| self.tally.board.start(*index, self.guard.fence()));
        for index in hopeless {
            let reason = format!("crashed or failed the cycle {} times running", Board::STRIKES);
            self.finish(index, Err(reason));
        }
        if !items.is_empty() {
            self.pace.count(items.len());
        }
        items
    }
}
