//! Making a path once, so that nobody sees it half made.

use std::path::Path;
use std::sync::Arc;

use super::precheck::Precheck;
use super::task::Task;
use crate::core::{Due, Outcome, span};
use crate::error::{Error, Result, RunError};
use crate::lease::{Caller, Guard, ThreadClaims};
use crate::os;
use crate::path::{Build, Found, Leased, Made, Site, Start, Target, Test};
use crate::store::Snapshot;

/// A caller's turn to make a path. An error is a failure of its run. The build is dropped first, so
/// that nothing of it is left when the lease passes on.
pub(crate) struct PathTurn {
    pub build: Result<Box<Build>>,
    pub guard: Guard,
}

impl Task {
    /// [`Lease::ensure`](crate::Lease::ensure) with this task's options. The folders above `path`
    /// are made if need be, and what a builder that crashed has left is removed.
    ///
    /// With [`Task::every`] or [`Task::key`], a new one is also built when the path is too old or has
    /// another key, and replaces it. Without those, [`Task::retry_after`] or another lease, the lease is
    /// [ephemeral](crate::Request::ephemeral) unless its last build has failed.
    ///
    /// # Errors
    ///
    /// [`BadValue`](crate::ErrorKind::BadValue) if `build` succeeds and has made nothing. Without
    /// [`Task::force`], [`Invalid`](crate::ErrorKind::Invalid) if it would replace a folder that has
    /// contents and that was not built so. A [`CacheGuard`](crate::CacheGuard) in the way of a build
    /// counts as a holder of the lease.
    pub fn ensure<T, E>(
        mut self,
        path: impl AsRef<Path>,
        build: impl FnOnce(&Path, &Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let turn = Caller::block_on(self.enter_path(Caller::Thread, path.as_ref()))?;
        let Some(turn) = turn else { return Ok(None) };
        let (guard, building) = self.begin_build(turn)?;
        let built = ThreadClaims::of(&guard).during(|| building.run(|path| build(path, &guard)));
        let ended = self.end_build(building, &guard, built.is_ok());
        let value = built.map_err(RunError::Work)?;
        Ok(ended?.then_some(value))
    }

    /// Has [`Task::ensure`] build at the path itself, as [`CacheEntry::in_place`](crate::CacheEntry::in_place) does.
    pub fn in_place(mut self) -> Self {
        self.in_place = true;
        self
    }

    /// Returns `None` if `path` is made. The guard leaves no trace if it is dropped.
    pub(crate) async fn enter_path(
        &mut self,
        caller: Caller,
        path: &Path,
    ) -> Result<Option<PathTurn>> {
        let (mut task, path) = (self.clone(), path.to_owned());
        *self = caller.step(move || task.prepare_path(&path).map(|()| task)).await?;
        let guard = self.precheck.approach(caller, |it| Ok(it.path_due()? != Due::Now)).await?;
        let (Some(guard), precheck) = (guard, self.precheck.clone()) else { return Ok(None) };
        let take_turn = move || {
            let build = match guard.take_path_state() {
                None | Some(Ok(Start::Made(_))) => return Ok(None),
                Some(Ok(Start::Build(build))) => Ok(build),
                Some(Err(error)) => Err(error),
            };
            let schedule = &precheck.schedule;
            if schedule.within.is_some() || !schedule.after.is_empty() {
                let snapshot = guard.read(|reader| reader.record())?;
                let due = precheck.may_build(&snapshot)?;
                if due != Due::Now {
                    schedule.say_not_due(guard.lease(), due, snapshot.now.wall);
                    return Ok(None);
                }
            }
            precheck.check_last_run(&guard)?;
            Ok(Some(PathTurn { build, guard }))
        };
        caller.step(take_turn).await
    }

    /// Has the request wait for the path too.
    pub(super) fn prepare_path(&mut self, path: &Path) -> Result<()> {
        self.precheck.schedule.path = Some(path.into());
        self.prepare(false)?;
        let (lease, schedule) = (self.precheck.lease().clone(), &self.precheck.schedule);
        let store = Path::new(lease.store().address());
        if std::path::absolute(path).is_ok_and(|path| store.starts_with(path)) {
            return Err(Error::invalid(format_args!(
                "the store is inside {}; keep it elsewhere",
                path.display()
            )));
        }
        let now = os::now().wall;
        let snapshot =
            schedule.is_scheduled().then(|| lease.read(|reader| reader.record())).transpose()?;
        let leased = Leased {
            is_due: snapshot.as_ref().and_then(|it| self.precheck.period_test(it, true)),
            unrecorded: snapshot
                .map_or(Found::Foreign, |it| schedule.unrecorded(&it.record.account)),
            delay: span(schedule.called(&lease, now), now),
            ttl: None,
            fence: 0,
            has_ended: Arc::new(move |fence| {
                lease.history().is_ok_and(|runs| runs.iter().any(|run| run.fence == fence))
            }),
        };
        self.precheck.request.target = Some(Target {
            path: path.into(),
            key: schedule.key.clone(),
            in_place: self.in_place,
            force: schedule.force,
            leased: Some(leased),
        });
        Ok(())
    }

    /// Clears the way. If that cannot be done, the run has failed.
    pub(super) fn begin_build(
        &self,
        PathTurn { build, guard }: PathTurn,
    ) -> Result<(Guard, Box<Build>)> {
        let begun = build.and_then(|mut build| build.begin().map(|()| build));
        let build = begun.inspect_err(|_| _ = self.fail(&guard, Outcome::Failed.into()))?;
        Ok((guard.expecting_an_ending(), build))
    }

    /// Installs what was built or removes it, and then releases the lease. Returns whether it is in place.
    pub(super) fn end_build(
        &self,
        mut build: Box<Build>,
        guard: &Guard,
        is_built: bool,
    ) -> Result<bool> {
        let installed = is_built.then(|| build.install(|| guard.check()));
        drop(build);
        match installed {
            Some(Ok(is_installed)) => self.succeed(guard, None).map(|()| is_installed),
            Some(Err(error)) => {
                _ = self.fail(guard, Outcome::Failed.into());
                Err(error)
            }
            None => self.fail(guard, Outcome::Failed.into()).map(|()| false),
        }
    }
}

impl Precheck {
    /// Tells whether the period has passed since a build, if there is a period.
    fn period_test(&self, snapshot: &Snapshot, has_splayed: bool) -> Option<Test<Made>> {
        let (lease, schedule) = (self.lease().clone(), self.schedule.clone());
        if schedule.every.is_none() {
            // With no key either, a new success of what it follows is all that it waits for.
            let is_follower = schedule.key.is_none() && !schedule.after.is_empty();
            return if is_follower { Some(Arc::new(|_| true)) } else { None };
        }
        let since = schedule.since(snapshot);
        Some(Arc::new(move |made| {
            let now = os::now().wall;
            let called = if has_splayed { schedule.called(&lease, now) } else { now };
            schedule.due_after(made, since, called) == Due::Now
        }))
    }

    /// When a build that is due may start. A path that is missing counts as unfinished work.
    fn may_build(&self, snapshot: &Snapshot) -> Result<Due> {
        let is_missing = !self.schedule.after.is_empty()
            && self.schedule.path.as_ref().is_some_and(|it| !it.exists());
        self.schedule.may_start(self.lease(), snapshot, is_missing)
    }

    /// When the path is due to be made, as seen with no lease. The lease is read first, since its holder may be
    /// removing the path. This may write the call's terms to the store, and clear a failure.
    pub(super) fn path_due(&self) -> Result<Due> {
        let (request, schedule) = (&self.request, &self.schedule);
        let (lease, Some(mut target)) = (&request.lease, request.target.clone()) else {
            return Ok(Due::Now);
        };
        let snapshot = &lease.read(|reader| reader.record())?;
        if let Some(leased) = &mut target.leased {
            leased.is_due = self.period_test(snapshot, schedule.has_splayed);
        }
        // What cannot be looked at is met again under the lease, where that is a failed run.
        let glance = || Site::of(&target.path).and_then(|site| site.glance()).ok().flatten();
        let found = if request.is_held_by_another(&snapshot.record)? { None } else { glance() };
        let made = found.filter(|found| target.accepts(*found));
        let account = &snapshot.record.account;
        let is_own = |fence| {
            account.attempt.is_none_or(|it| it.fence != fence)
                || schedule.was_attempted_by(fence, account.attempt)
        };
        if made.is_some() && account.failure().is_some_and(|run| is_own(run.fence)) {
            lease.note(|change| change.note_done(schedule.is_scheduled()));
        }
        let due = match made.map(|found| target.resolve_foreign(found)) {
            None => self.may_build(snapshot)?,
            Some(Found::Made(made)) if schedule.every.is_some() => {
                let due = schedule.due_after(
                    made,
                    schedule.since(snapshot),
                    schedule.call_time(lease, os::now().wall),
                );
                // Its period may have passed since it was found made.
                due.max(Due::At(snapshot.now.wall))
            }
            Some(_) => Due::Never,
        };
        if schedule.is_scheduled() {
            schedule.note_call(lease, snapshot, due)?;
        }
        Ok(due)
    }
}
