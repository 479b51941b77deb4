//! Work that runs only if its schedule and its test say that it is needed.

use std::time::Duration;

use super::due::{edited_ledger, is_due_by, ledger_with, successes};
use super::precheck::{Entry, Precheck};
use crate::core::{Ending, Every, Outcome, Purpose};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::lease::{self, Guard, Lease, Request, ThreadClaims};
use crate::store::Write;

/// What an `unless` test came to.
pub(crate) enum Tested<T> {
    Passed,
    Failed,
    /// It was cut short, and this is the result of the whole call.
    Interrupted(T),
}

/// Work that runs under a lease only if it is needed, made by [`Request::task`] or [`Request::once`].
///
/// Work that is not due takes no lease. Work that is due takes it and asks again, since whoever
/// held it may just have done the work.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let lease = tenure::Store::open(folder.path())?.lease("cache")?;
/// # let cache = folder.path().join("cache");
/// let prewarm = || lease.request().once().run_unless(|| cache.exists(), |_| std::fs::write(&cache, "warm"));
/// assert!(prewarm()?.is_some());
/// assert!(prewarm()?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a task does nothing until it is run"]
pub struct Task {
    pub(crate) precheck: Precheck,
    every: Option<Every>,
    /// Its run marks the work as unfinished until it succeeds.
    marks: bool,
}

impl Request {
    /// Work that runs whenever it is called, until [`Task::every`] or a test says otherwise.
    pub fn task(self) -> Task {
        Task { precheck: Precheck::new(self, false), every: None, marks: false }
    }

    /// Work that one of many callers does for them all. With no schedule and no test, it is due once
    /// a boot. If it fails, those who waited for it get [`LeaderFailed`](ErrorKind::LeaderFailed)
    /// rather than repeat it one by one. If its holder dies, the next takes over.
    pub fn once(self) -> Task {
        Task { precheck: Precheck::new(self, true), every: None, marks: false }
    }
}

impl From<Request> for Task {
    fn from(request: Request) -> Self {
        request.task()
    }
}

impl Lease {
    /// Runs `work` unless it has succeeded in this period, waiting for anyone who is at it now.
    /// Returns `None` if someone else did it. Short for [`Request::once`].
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("cache")?;
    /// let prewarm = || Ok::<_, std::io::Error>("warmed");
    /// assert_eq!(lease.once(tenure::Every::Boot, prewarm)?, Some("warmed"));
    /// assert_eq!(lease.once(tenure::Every::Boot, prewarm)?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn once<T, E>(
        &self,
        every: Every,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.request().once().every(every).run(|_| work())
    }
}

impl Task {
    /// Runs only if due. Only the success of work that has a schedule satisfies one, and it is synced
    /// before it is reported.
    pub fn every(self, every: Every) -> Self {
        Self { every: Some(every), ..self }
    }

    /// Runs now, whatever the schedule, the test and [`Task::retry_after`] say. A success counts.
    pub fn force(mut self) -> Self {
        self.precheck.force = true;
        self
    }

    /// Fails with [`BackingOff`](ErrorKind::BackingOff) within `pause` of a run that failed, was
    /// killed or expired.
    pub fn retry_after(mut self, pause: Duration) -> Self {
        self.precheck.retry_after = Some(pause);
        self
    }

    /// Runs `work` if it is due, and otherwise returns `None`.
    pub fn run<T, E>(
        self,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_tested(None::<fn() -> bool>, work)
    }

    /// Runs `work` if it is due and `is_done`, which is called under the lease, says that the real
    /// thing is not there. Finding it there counts as fresh for [`Status::is_fresh`](crate::Status::is_fresh).
    ///
    /// What a run leaves when it fails or dies may pass the test. So until the work has succeeded, a
    /// caller that waited for such a run does the work without asking, and a later one whose test
    /// passes gets [`Unfinished`](ErrorKind::Unfinished).
    pub fn run_unless<T, E>(
        self,
        is_done: impl FnOnce() -> bool,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_tested(Some(is_done), work)
    }

    fn run_tested<T, E>(
        mut self,
        is_done: Option<impl FnOnce() -> bool>,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let test = is_done.map(|is_done| {
            |guard: &Guard| {
                let passed = ThreadClaims::of(guard).during(is_done);
                Ok(if passed { Tested::Passed } else { Tested::Failed })
            }
        });
        let Entry::Turn(guard) = self.enter((), test)? else { return Ok(None) };
        let result = ThreadClaims::of(&guard).during(|| work(&guard));
        guard.conclude(result, |guard| self.succeed(guard, None)).map(Some)
    }

    /// Returns `done` if there is nothing to do, and otherwise the caller's turn.
    pub(crate) fn enter<T: Clone>(
        &mut self,
        done: T,
        mut test: Option<impl FnOnce(&Guard) -> Result<Tested<T>>>,
    ) -> Result<Entry<T>> {
        if self.precheck.shares_failure {
            self.precheck.request.check_exclusive("work that is done once")?;
            self.every = self.every.or(test.is_none().then_some(Every::Boot));
        }
        if self.every.is_some() {
            self.precheck.request.purpose = Purpose::Scheduled;
        }
        self.marks = test.is_some() || self.precheck.force;
        let entry =
            self.precheck.enter(|guard: Option<&Guard>| self.look(guard, &done, &mut test))?;
        if let (Entry::Turn(guard), true) = (&entry, self.marks) {
            mark_unfinished(guard).inspect_err(|_| guard.withdraw())?;
        }
        Ok(entry)
    }

    /// Asks the schedule, and under the lease the test too.
    fn look<T: Clone>(
        &self,
        guard: Option<&Guard>,
        done: &T,
        test: &mut Option<impl FnOnce(&Guard) -> Result<Tested<T>>>,
    ) -> Result<Option<T>> {
        let lease = self.precheck.lease();
        if self.precheck.force || (self.every.is_none() && (guard.is_none() || test.is_none())) {
            return Ok(None);
        }
        let (ledger, now) = lease::read(lease, guard, successes)?;
        // These callers go on to use what the work made, so an older success does not serve them.
        let unfinished =
            ledger.unfinished.filter(|_| test.is_some() || self.precheck.shares_failure);
        if unfinished.is_none() && self.every.is_some_and(|it| !is_due_by(lease, &ledger, now, it))
        {
            return Ok(Some(done.clone()));
        }
        let Some((guard, test)) = guard.and_then(|guard| Some((guard, test.take()?))) else {
            return Ok(None);
        };
        if unfinished.is_some_and(|fence| guard.background().waited_for(fence)) {
            lease.explain(format_args!("the run that this call waited for did not finish"));
            return Ok(None);
        }
        match test(guard)? {
            Tested::Failed => {
                lease.explain(format_args!("the test says that there is work to do"));
                Ok(None)
            }
            Tested::Passed if unfinished.is_some() => Err(Error::new(
                ErrorKind::Unfinished,
                format_args!(
                    "the test passes, but a run of {} did not finish and may have left the work half done",
                    lease.key()
                ),
            )),
            Tested::Passed => {
                lease.explain(format_args!("the test says that there is nothing to do"));
                guard.end(Ending::Fresh).map(|()| Some(done.clone()))
            }
            Tested::Interrupted(result) => Ok(Some(result)),
        }
    }

    pub(crate) fn succeed(&self, guard: &Guard, exit_code: Option<u32>) -> Result<()> {
        let ending = Ending::Ran { outcome: Outcome::Succeeded, exit_code };
        match (self.every.is_some() || self.marks).then(|| ledger_with(guard, None)) {
            None => guard.end(ending),
            Some(Ok(ledger)) => guard.end_with(ending, &[Write::Ledger(&ledger)], None),
            Some(Err(error)) => guard.end(ending).and(Err(error)),
        }
    }
}

/// Synced before the work begins, so that the mark outlasts whatever ends the run.
fn mark_unfinished(guard: &Guard) -> Result<()> {
    let ledger = edited_ledger(guard, |ledger| ledger.unfinished = Some(guard.fence()))?;
    guard.save(&[Write::Ledger(&ledger)], None)
}
