//! Work that runs only if its schedule and its test say that it is needed.

use std::time::Duration;

use super::precheck::{Entry, Precheck};
use crate::core::{Ending, Ephemeral, Every, Mode, Note, Outcome, Retries, WorkId};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::lease::{self, Guard, Lease, Request, ThreadClaims};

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
    /// Its run marks the work as unfinished until it succeeds.
    marks: bool,
    pub(crate) in_place: bool,
}

impl Request {
    /// Work that runs whenever it is called, until [`Task::every`] or a test says otherwise.
    pub fn task(self) -> Task {
        Task { precheck: Precheck::new(self, false), marks: false, in_place: false }
    }

    /// Work that one of many callers does for them all. With no schedule and no test, it is due once
    /// a boot. If it fails, those who waited for it get [`LeaderFailed`](ErrorKind::LeaderFailed)
    /// rather than repeat it one by one. If its holder dies, the next takes over.
    pub fn once(self) -> Task {
        Task { precheck: Precheck::new(self, true), marks: false, in_place: false }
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
    pub fn every(mut self, every: Every) -> Self {
        self.precheck.schedule.every = Some(every);
        self
    }

    /// Runs only if `key` differs from that of the last success, or if [`Task::every`] says so. Only
    /// a salted hash is stored. A blank key is [`Invalid`](ErrorKind::Invalid).
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("schema")?;
    /// let migrate = |version| lease.request().once().key(version).run(|_| Ok::<_, std::io::Error>(()));
    /// assert!(migrate("v1")?.is_some());
    /// assert!(migrate("v1")?.is_none());
    /// assert!(migrate("v2")?.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.precheck.schedule.key = Some(WorkId(key.as_ref().to_vec()));
        self
    }

    /// Puts work that is due off by up to `splay`, without holding the lease. The delay is fixed
    /// for a host and a lease's name, and does not count against the request's timeout.
    pub fn splay(mut self, splay: Duration) -> Self {
        self.precheck.schedule.splay = splay.into();
        self
    }

    /// Runs now, whatever the schedule, the splay, the test and [`Task::retry_after`] say. A success counts.
    pub fn force(mut self) -> Self {
        self.precheck.schedule.force = true;
        self
    }

    /// Fails with [`BackingOff`](ErrorKind::BackingOff) within `pause` of a run that failed, was
    /// killed or expired.
    pub fn retry_after(mut self, pause: Duration) -> Self {
        self.precheck.schedule.retry_after = Some(pause);
        self
    }

    /// Runs `work` if it is due, and otherwise returns `None`.
    pub fn run<T, E>(
        self,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_tested(None::<fn() -> bool>, work)
    }

    /// [`Task::run`] for work that is tried again up to `retries` times, after a `delay` that doubles.
    /// All the tries are one run, and there are no more once the lease is lost.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("fetch")?;
    /// let mut answers = [Err(std::fmt::Error), Ok(7)].into_iter();
    /// let delay = std::time::Duration::from_millis(10);
    /// let fetched = lease.request().task().run_retrying(3, delay, |_| answers.next().unwrap())?;
    /// assert_eq!((fetched, lease.history()?.len()), (Some(7), 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_retrying<T, E>(
        self,
        retries: u32,
        delay: Duration,
        mut work: impl FnMut(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let retries = Retries { count: retries, delay };
        let mut pauses = (1..=u32::MAX).map_while(|failures| retries.pause_after(failures));
        self.run(|guard| {
            loop {
                let result = work(guard);
                let is_kept = |pause| matches!(guard.wait_lost(pause), Ok(None));
                if result.is_ok() || !pauses.next().is_some_and(is_kept) {
                    return result;
                }
            }
        })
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
        self.prepare(test.is_some())?;
        let entry = self.precheck.enter(|guard: Option<&Guard>| self.look(guard, &done, &mut test));
        self.begin(entry?)
    }

    /// Fills in the defaults, and refuses options that do not go together.
    pub(super) fn prepare(&mut self, has_test: bool) -> Result<()> {
        let Precheck { request, schedule, shares_failure } = &mut self.precheck;
        if *shares_failure || schedule.path.is_some() {
            request.check_exclusive("work that is done once")?;
        }
        if *shares_failure && !schedule.is_set() && !has_test && schedule.path.is_none() {
            schedule.every = Some(Every::Boot);
        }
        // These callers go on to use what the work made, so an older success does not serve them.
        let has_version = schedule.key.is_some() && request.mode != Mode::Shared;
        schedule.redoes_unfinished =
            has_test || *shares_failure || has_version || schedule.path.is_some();
        // A path has a record of its own, which says whether it is whole.
        let may_leave_half =
            schedule.path.is_none() && (has_test || schedule.force || schedule.key.is_some());
        self.marks = may_leave_half && request.mode != Mode::Shared;
        let needs_memory = schedule.is_set() || may_leave_half || schedule.retry_after.is_some();
        if needs_memory {
            request.check_lasting("a schedule, a key or how the last run went")?;
        }
        match &schedule.path {
            None if self.in_place => return Err(Error::invalid("only a path is built in place")),
            None => {}
            Some(path) if path.as_os_str().is_empty() => {
                return Err(Error::invalid("the path to make is empty"));
            }
            // Another lease has a history of its own, which is not this work's to remove.
            Some(_) if needs_memory || !request.also.is_empty() => {}
            Some(_) => request.ephemeral = request.ephemeral.max(Ephemeral::UnlessFailing),
        }
        Ok(())
    }

    pub(super) fn begin<T>(&self, entry: Entry<T>) -> Result<Entry<T>> {
        if let (Entry::Turn(guard), true) = (&entry, self.marks) {
            self.mark_unfinished(guard).inspect_err(|_| guard.withdraw())?;
        }
        Ok(entry)
    }

    /// Synced before the work begins, so that the mark outlasts whatever ends the run.
    fn mark_unfinished(&self, guard: &Guard) -> Result<()> {
        guard
            .save(&[], Some(Note::Unfinished(guard.fence(), self.precheck.schedule.attempt(guard))))
    }

    /// Asks the schedule, and under the lease the test too.
    pub(super) fn look<T: Clone>(
        &self,
        guard: Option<&Guard>,
        done: &T,
        test: &mut Option<impl FnOnce(&Guard) -> Result<Tested<T>>>,
    ) -> Result<Option<T>> {
        let (lease, schedule) = (self.precheck.lease(), &self.precheck.schedule);
        if schedule.force || (!schedule.is_set() && (guard.is_none() || test.is_none())) {
            return Ok(None);
        }
        let snapshot = lease::read(lease, guard, |reader| reader.record())?;
        if !schedule.is_due(lease, guard, &snapshot, || Ok(false))? {
            return Ok(Some(done.clone()));
        }
        let unfinished = snapshot.record.account.unfinished;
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
                guard.end(Ending::NothingToDo).map(|()| Some(done.clone()))
            }
            Tested::Interrupted(result) => Ok(Some(result)),
        }
    }

    pub(crate) fn succeed(&self, guard: &Guard, exit_code: Option<u32>) -> Result<()> {
        guard.end(self.precheck.schedule.success(
            guard.lease(),
            Outcome::Succeeded,
            exit_code,
            None,
        ))
    }

    /// Ends a run that has not succeeded, and tells those who waited which work it was at.
    pub(crate) fn fail(&self, guard: &Guard, ending: Ending) -> Result<()> {
        guard.end_with(ending, &[], self.precheck.schedule.attempt(guard).map(Note::Attempt))
    }
}
