//! Work that runs only if its schedule and its test say that it is needed.

use std::path::Path;
use std::time::Duration;

use super::Schedule;
use super::precheck::Precheck;
use crate::core::{Due, Ending, Ephemeral, Every, Mode, Note, Outcome, Retries, span};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::lease::{self, Caller, Guard, Request, ThreadClaims};

/// What an `unless` test came to.
#[derive(Clone, Copy)]
pub(crate) enum Tested {
    Passed,
    Failed,
    /// It was cut short, and the call is over.
    Interrupted,
}

/// What a holder of the lease finds in the account.
#[derive(Clone, Copy)]
enum Need {
    Nothing,
    Work,
    /// The test decides. With `is_unfinished`, what it finds may be half done.
    Test {
        is_unfinished: bool,
    },
}

/// The test of a task that has none.
pub(super) const NO_TEST: Option<fn() -> std::future::Ready<bool>> = None;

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
    marks_unfinished: bool,
    pub(crate) in_place: bool,
}

impl From<Request> for Task {
    fn from(request: Request) -> Self {
        request.task()
    }
}

impl Task {
    pub(super) fn new(precheck: Precheck) -> Self {
        Self { precheck, marks_unfinished: false, in_place: false }
    }

    /// Sets the whole schedule. The next five methods each set a part of it.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.precheck.schedule = schedule;
        self
    }

    /// Sets [`Schedule::every`].
    pub fn every(mut self, every: Every) -> Self {
        self.precheck.schedule = self.precheck.schedule.every(every);
        self
    }

    /// Sets [`Schedule::key`].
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

    /// Sets [`Schedule::force`].
    pub fn force(mut self) -> Self {
        self.precheck.schedule = self.precheck.schedule.force();
        self
    }

    /// Runs `work` if it is due, and otherwise returns `None`.
    pub fn run<T, E>(
        self,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        Caller::block_on(self.run_as(Caller::Thread, NO_TEST, async |guard| work(guard)))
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
        let test = Some(async || is_done());
        Caller::block_on(self.run_as(Caller::Thread, test, async |guard| work(guard)))
    }

    pub(super) async fn run_as<T, E>(
        mut self,
        caller: Caller,
        is_done: Option<impl AsyncFnOnce() -> bool>,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let test = is_done.map(|is_done| {
            async move |guard: Guard| {
                let passed = ThreadClaims::during_async(&guard, is_done()).await;
                Ok(if passed { Tested::Passed } else { Tested::Failed })
            }
        });
        let Some(guard) = self.enter(caller, test).await? else { return Ok(None) };
        guard.run(caller, work, move |guard| self.succeed(guard, None)).await.map(Some)
    }

    /// Returns a guard if there is work to do, which leaves no trace if it is dropped. `test` is given a
    /// [view](Guard::view) of it.
    pub(crate) async fn enter(
        &mut self,
        caller: Caller,
        test: Option<impl AsyncFnOnce(Guard) -> Result<Tested>>,
    ) -> Result<Option<Guard>> {
        let has_test = test.is_some();
        self.prepare(has_test)?;
        let is_done = |it: &Precheck| Ok(matches!(it.need(None, false)?, Need::Nothing));
        let Some(guard) = self.precheck.approach(caller, is_done).await? else { return Ok(None) };
        let task = self.clone();
        let ask_again = move || Ok((task.precheck.need(Some(&guard), has_test)?, task, guard));
        let (need, task, guard) = caller.step(ask_again).await?;
        let tested = match (need, test) {
            (Need::Test { .. }, Some(test)) => Some(test(guard.view()).await?),
            _ => None,
        };
        caller.step(move || task.begin(guard, need, tested)).await
    }

    /// Refuses options that do not go together, for work that makes a `path` or has a test.
    pub(crate) fn check(mut self, path: Option<&Path>, has_test: bool) -> Result<()> {
        self.precheck.schedule.path = path.map(Into::into);
        self.prepare(has_test)?;
        self.precheck.check()
    }

    /// Takes a call's first look, and returns how long it is until the work is due and is not backing off.
    /// For a duration that is the whole of it, though a call that came a little early would run.
    pub(crate) fn time_until_due(
        mut self,
        path: Option<&Path>,
        has_test: bool,
    ) -> Result<Option<Duration>> {
        match path {
            Some(path) => self.prepare_path(path)?,
            None => self.prepare(has_test)?,
        }
        let (lease, schedule) = (self.precheck.lease(), &self.precheck.schedule);
        let snapshot = lease.read(|reader| reader.record())?;
        let due = match path {
            Some(_) => self.precheck.path_due()?,
            None => schedule.due(lease, None, &snapshot, || Ok(false))?,
        };
        let (last, now) = (snapshot.record.account.last_run(), snapshot.now.wall);
        let due = schedule.every.map_or(due, |every| every.without_slack(due));
        Ok(match due.max(schedule.backoff_ends(lease, last, now)) {
            Due::Now => Some(Duration::ZERO),
            Due::At(time) => Some(span(now, time)),
            Due::After | Due::Never => None,
        })
    }

    /// Fills in the defaults, and refuses options that do not go together.
    pub(super) fn prepare(&mut self, has_test: bool) -> Result<()> {
        let Precheck { request, schedule, shares_failure } = &mut self.precheck;
        if *shares_failure || schedule.path.is_some() {
            request.check_exclusive("work that is done once")?;
        }
        if *shares_failure && !schedule.is_scheduled() && !has_test && schedule.path.is_none() {
            schedule.every = Some(Every::Boot);
        }
        // A caller with a test, a key, a path or `once` goes on to use what the work made, so for that
        // caller an unfinished run voids the success before it.
        let has_exclusive_key = schedule.key.is_some() && request.mode != Mode::Shared;
        schedule.redoes_unfinished =
            has_test || *shares_failure || has_exclusive_key || schedule.path.is_some();
        // A path has a record of its own, which says whether it is whole.
        let may_leave_half =
            schedule.path.is_none() && (has_test || schedule.force || schedule.key.is_some());
        self.marks_unfinished = may_leave_half && request.mode != Mode::Shared;
        let needs_memory =
            schedule.is_scheduled() || may_leave_half || schedule.retry_after.is_some();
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

    /// Returns the guard if the work is to begin.
    fn begin(&self, guard: Guard, need: Need, tested: Option<Tested>) -> Result<Option<Guard>> {
        let lease = self.precheck.lease();
        match (need, tested) {
            (Need::Nothing, _) | (_, Some(Tested::Interrupted)) => return Ok(None),
            (Need::Test { is_unfinished: true }, Some(Tested::Passed)) => {
                let fault = format!(
                    "the test passes, but a run of {} did not finish and may have left the work half done",
                    lease.valid_name()
                );
                return Err(Error::new(ErrorKind::Unfinished, fault));
            }
            (_, Some(Tested::Passed)) => {
                lease.explain(format_args!("the test says that there is nothing to do"));
                return guard.end(Ending::NothingToDo).map(|()| None);
            }
            (_, Some(Tested::Failed)) => {
                lease.explain(format_args!("the test says that there is work to do"))
            }
            (_, None) => {}
        }
        self.precheck.check_last_run(&guard)?;
        if self.marks_unfinished {
            // Synced before the work begins, so that the mark outlasts whatever ends the run.
            let mark = Note::Unfinished(guard.fence(), self.precheck.schedule.attempt(&guard));
            guard.save(&[], Some(mark))?;
        }
        Ok(Some(guard))
    }

    pub(crate) fn succeed(&self, guard: &Guard, exit_code: Option<u32>) -> Result<()> {
        guard.end(self.precheck.schedule.success(guard, Outcome::Succeeded, exit_code, None))
    }

    /// Ends a run that has not succeeded, and tells those who waited which work it was at.
    pub(crate) fn fail(&self, guard: &Guard, ending: Ending) -> Result<()> {
        guard.end_with(ending, &[], self.precheck.schedule.attempt(guard).map(Note::Attempt))
    }
}

impl Precheck {
    /// Asks the schedule. Only a caller that has a `guard` is told to test.
    fn need(&self, guard: Option<&Guard>, has_test: bool) -> Result<Need> {
        let (lease, schedule) = (self.lease(), &self.schedule);
        if schedule.is_always_due() && (schedule.force || !has_test) {
            return Ok(Need::Work);
        }
        let snapshot = lease::read(lease, guard, |reader| reader.record())?;
        if schedule.due(lease, guard, &snapshot, || Ok(false))? != Due::Now {
            return Ok(Need::Nothing);
        }
        let (Some(guard), true) = (guard, has_test && !schedule.force) else {
            return Ok(Need::Work);
        };
        let unfinished = snapshot.record.account.unfinished;
        if unfinished.is_some_and(|fence| guard.at_grant().waited_for(fence)) {
            lease.explain(format_args!("the run that this call waited for did not finish"));
            return Ok(Need::Work);
        }
        Ok(Need::Test { is_unfinished: unfinished.is_some() })
    }
}
