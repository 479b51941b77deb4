//! Working through a list under a lease, with progress that survives a crash.

mod allowance;
#[cfg(feature = "tokio")]
mod asynchronous;
mod closures;
mod cycle;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod items;
mod joining;
mod journal;
mod opening;
mod pace;
mod report;
mod retry;
mod settings;
mod tally;
mod threads;

use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use crate::core::WorkId;
pub use allowance::AllowedFailures;
pub(crate) use cycle::{Cycle, Worker};
pub use items::{ItemList, Separator};
pub use report::{FailedItem, Report};
pub(crate) use settings::{Retry, Settings};

use self::opening::Call;
use self::settings::Resume;
use crate::core::{Due, Every, Mode, Progress};
use crate::error::{Error, Hint, Result};
use crate::lease::{self, Caller, Guard, Lease, NewsWatch, Request};
use crate::once::{Precheck, Schedule};

type Observer<'a> = dyn FnMut(&Progress) + 'a;

/// One full cycle over a list of items, made by [`Lease::sweep`] or [`Request::sweep_by`].
///
/// Progress is kept by each item's key and not by its position, so a list that changes between a
/// crash and the resume loses and repeats nothing. After a kill only the items in flight run again,
/// and after a power cut at most a chunk besides. An item that has crashed or failed the cycle three times
/// running counts as failed, so that it cannot block the rest.
///
/// A cycle completes if no more items fail than [`Sweep::allow_failures`] allows, and otherwise fails.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let lease = tenure::Store::open(folder.path())?.lease("numbers")?;
/// let report = lease.sweep(["1", "2", "x"]).run(|text| text.parse::<u32>())?.expect("always due");
/// assert_eq!(report.successes().map(|(_, number)| number).sum::<u32>(), 3);
/// assert_eq!(report.failures().count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a sweep does nothing until it is run"]
pub struct Sweep<'a, I> {
    pub(crate) precheck: Precheck,
    items: Vec<I>,
    pub(crate) keys: ItemList,
    pub(crate) settings: Settings,
    observer: Option<Box<Observer<'a>>>,
}

impl Lease {
    /// The items that have failed in the last cycle, finished or not.
    pub fn failed_items(&self) -> Result<Vec<FailedItem>> {
        let bytes = self.read(|reader| reader.journal())?;
        journal::header(&bytes, self.valid_name())?;
        let failures = journal::failures(&bytes).into_iter();
        Ok(failures.map(|(key, reason)| FailedItem { key, reason }).collect())
    }

    /// A sweep over items whose `Display` form is their key. It is busy if anyone holds the lease.
    pub fn sweep<'a, I: Display>(&self, items: impl IntoIterator<Item = I>) -> Sweep<'a, I> {
        self.request().no_wait().sweep_by(items, I::to_string)
    }
}

impl Request {
    /// A sweep over items of any type, each known by a key of at most 64 KiB. Of items with the same
    /// key, the first counts.
    pub fn sweep_by<'a, I, K: AsRef<[u8]>>(
        self,
        items: impl IntoIterator<Item = I>,
        mut key: impl FnMut(&I) -> K,
    ) -> Sweep<'a, I> {
        let mut items: Vec<_> = items.into_iter().collect();
        let mut keys = ItemList::default();
        items.iter().for_each(|item| keys.push(key(item).as_ref()));
        let mut is_first = keys.drop_repeats().into_iter();
        items.retain(|_| is_first.next() == Some(true));
        let settings = Settings::default();
        Sweep { precheck: Precheck::new(self, false), items, keys, settings, observer: None }
    }
}

impl<'a, I> Sweep<'a, I> {
    /// How many items go between synced checkpoints, at each of which the TTL is renewed. The
    /// default is 8, and 0 counts as 1.
    pub fn chunk(mut self, size: usize) -> Self {
        self.settings.chunk = NonZeroUsize::new(size).unwrap_or(NonZeroUsize::MIN);
        self
    }

    /// Lets each chunk end and then sleeps before the next, but never after the last.
    pub fn pause(mut self, pause: Duration) -> Self {
        self.settings.pause = pause;
        self
    }

    /// Starts no new chunk after `budget`, and leaves the cycle paused for the next call.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.settings.budget = Some(budget);
        self
    }

    /// Sets the whole schedule. The next five methods each set a part of it.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.precheck.schedule = schedule;
        self
    }

    /// Sets [`Schedule::every`]. The period counts from when the last completed cycle began, and an
    /// unfinished one is always due. After a cycle has failed, calls in the period in which it began
    /// do only the items that have not succeeded, and a later period has a whole new cycle.
    pub fn every(mut self, every: Every) -> Self {
        self.precheck.schedule = self.precheck.schedule.every(every);
        self
    }

    /// Sets [`Schedule::key`]. A cycle that began under another key is not resumed.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.precheck.schedule = self.precheck.schedule.key(key);
        self
    }

    /// Sets [`Schedule::splay`].
    pub fn splay(mut self, splay: Duration) -> Self {
        self.precheck.schedule = self.precheck.schedule.splay(splay);
        self
    }

    /// Sets [`Schedule::retry_after`].
    pub fn retry_after(mut self, pause: Duration) -> Self {
        self.precheck.schedule = self.precheck.schedule.retry_after(pause);
        self
    }

    /// Sets [`Schedule::force`]. A failed cycle is done again whole.
    pub fn force(mut self) -> Self {
        self.precheck.schedule = self.precheck.schedule.force();
        self
    }

    /// Drops an unfinished cycle and begins again.
    pub fn restart(mut self) -> Self {
        self.settings.resume = Resume::Never;
        self
    }

    /// Names what is done to each item, such as the version that is deployed, so that a cycle is not
    /// finished by different work. Only a salted hash is stored. The default for a
    /// [`Job`](crate::job::Job) is its command line.
    ///
    /// If resuming would skip items that were done under another id, the sweep fails with
    /// [`Invalid`](crate::ErrorKind::Invalid) until [`Sweep::restart`] or [`Sweep::resume`] settles it.
    /// Under [`Sweep::every`], a later period begins a new cycle instead.
    pub fn work_id(mut self, id: impl AsRef<[u8]>) -> Self {
        self.settings.work = Some(WorkId(id.as_ref().to_vec()));
        self
    }

    /// Resumes an unfinished cycle even if it began under another [`Sweep::work_id`] or command line.
    pub fn resume(mut self) -> Self {
        self.settings.resume = Resume::AnyWork;
        self
    }

    /// How many items of the whole list may fail in a cycle that still completes, as
    /// [`Partial`](crate::Outcome::Partial). With more the cycle fails, and is no success.
    pub fn allow_failures(mut self, allowed: AllowedFailures) -> Self {
        self.settings.allowed_failures = allowed;
        self
    }

    /// Lets an empty list complete a cycle. Otherwise it is an error, because a producer that failed
    /// must not use up the period.
    pub fn allow_empty(mut self) -> Self {
        self.settings.allow_empty = true;
        self
    }

    /// Shares the cycle with every other caller that joins it, in this process or in another, and on
    /// any host that has the store. Each item is in flight at one of them only, and those of one that
    /// dies go back to the rest. Each returns when the cycle has ended, with the results of all.
    ///
    /// A caller joins the cycle that is under way, or else begins or resumes one if it is due. Its
    /// chunk, pause, budget and TTL are its own.
    ///
    /// The sweep fails with [`Invalid`](crate::ErrorKind::Invalid) if the workers have other items or
    /// another [`Sweep::work_id`]. A sweep that has not asked to join has the lease to itself.
    pub fn join(mut self) -> Self {
        self.settings.joins = true;
        self
    }

    /// Does only the items that failed in the last cycle, whatever the work, and whether or not a
    /// cycle is due. If there are none, the sweep returns `None`. Those that now succeed no longer
    /// count as failed in that cycle, and the report covers only the items that were retried.
    ///
    /// A [`Job`](crate::job::Job) needs no list for this, and is given all the failures.
    pub fn retry_failed(mut self) -> Self {
        self.settings.retry = Some(Retry::Listed);
        self
    }

    /// Has `observer` called at the start, after each item and at the end.
    pub fn on_progress(self, observer: impl FnMut(&Progress) + 'a) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Takes the lease if a cycle is due, and hands `run` that cycle with the items.
    pub(crate) fn open<R, T, E>(
        &mut self,
        run: impl FnOnce(&Guard, Cycle<'_, R>, &[I]) -> Result<T, E>,
    ) -> Result<Option<T>, E>
    where
        R: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        self.check()?;
        if self.settings.joins {
            self.precheck.request.mode = Mode::Worker;
        }
        if self.settings.retry.is_some() {
            let condition = self.precheck.schedule.condition.take();
            self.precheck.schedule = Schedule { condition, ..Schedule::default() };
        }
        self.settings.schedule = self.precheck.schedule.clone();
        if !self.settings.schedule.after.is_empty() {
            self.settings.listed =
                Some(self.precheck.lease().read(|reader| reader.record())?.now.wall);
        }
        let is_done = |precheck: &Precheck| Ok(!is_due(precheck, None)?);
        let guard = match Caller::block_on(self.precheck.approach(Caller::Thread, is_done))? {
            Some(guard) if is_due(&self.precheck, Some(&guard))? => guard,
            _ => return Ok(None),
        };
        self.check_not_empty()?;
        self.precheck.check_last_run(&guard)?;
        let guard = guard.expecting_an_ending();
        if self.settings.retry == Some(Retry::All) {
            let journal =
                guard.read(|reader| reader.journal()).inspect_err(|_| guard.withdraw())?;
            self.keys = ItemList::default();
            journal::failures(&journal).iter().for_each(|(key, _)| self.keys.push(key));
        }
        let mut observer = self.observer.take().unwrap_or_else(|| Box::new(|_| {}));
        let opened = self.find_cycle(&guard, &mut observer);
        let Ok(Some(cycle)) = opened else {
            guard.withdraw();
            return Ok(opened.map(|_| None)?);
        };
        run(&guard, cycle, &self.items).map(Some)
    }

    /// Returns `None` if there is nothing to do after all.
    fn find_cycle<'c, R: Serialize + DeserializeOwned>(
        &'c self,
        guard: &'c Guard,
        observer: &'c mut Observer<'c>,
    ) -> Result<Option<Cycle<'c, R>>> {
        let (keys, settings, now) = (&self.keys, &self.settings, guard.holder().since);
        let call = Call { guard, lease: guard.lease(), keys, settings, now };
        let mut news_watch = NewsWatch::new(guard)?;
        let journal = || guard.read(|reader| reader.journal());
        let opening = if settings.joins {
            call.join(&mut news_watch, || is_due(&self.precheck, Some(guard)))?
        } else if settings.retry.is_some() {
            call.retry(&journal()?)?
        } else {
            Some(call.open(&journal()?)?)
        };
        Ok(opening
            .map(|opening| Cycle::new(guard, news_watch, (settings, keys), opening, observer)))
    }

    fn check_not_empty(&self) -> Result<()> {
        if self.keys.iter().len() == 0
            && !self.settings.allow_empty
            && self.settings.retry.is_none()
        {
            return Err(Error::invalid("the list of items is empty").with_hint(Hint::EmptyList));
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if self.settings.joins && self.settings.retry.is_some() {
            return Err(Error::invalid(
                "a retry of the failed items is one caller's, and cannot be joined",
            ));
        }
        // The list may come from what the work waits for.
        if self.precheck.schedule.condition.is_none() && self.precheck.schedule.after.is_empty() {
            self.check_not_empty()?;
        }
        if self.keys.iter().any(|key| key.len() > items::MAX_ITEM_BYTES) {
            return Err(Error::invalid(
                "an item's key is over the limit of 64 KiB; use a shorter one",
            ));
        }
        self.precheck.request.check_exclusive("a sweep")
    }
}

/// An unfinished cycle is due, whatever the schedule says.
fn is_due(precheck: &Precheck, guard: Option<&Guard>) -> Result<bool> {
    let (lease, schedule) = (precheck.lease(), &precheck.schedule);
    if schedule.is_always_due() {
        return Ok(true);
    }
    let has_leftovers = || {
        let journal = lease::read(lease, guard, |reader| reader.journal())?;
        Ok(journal::header(&journal, lease.valid_name())?.is_some_and(|header| !header.completed))
    };
    let snapshot = lease::read(lease, guard, |reader| reader.record())?;
    Ok(schedule.due(lease, guard, &snapshot, has_leftovers)? == Due::Now)
}

impl<I> fmt::Debug for Sweep<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweep")
            .field("lease", self.precheck.lease())
            .field("items", &self.items.len())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
