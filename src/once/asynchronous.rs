//! Tasks under tokio. They take the blocking calls' steps, each on a thread that may block.

use std::path::Path;

use super::ensure::PathTurn;
use super::precheck::Entry;
use super::task::{Task, Tested};
use crate::core::Every;
use crate::error::{Result, RunError};
use crate::lease::{Guard, Lease, MayBlock, ThreadClaims, consulting, off_workers};
use crate::path::DropOffWorkers;

/// The type of a test that is not given.
type NoTest = fn(&Guard) -> Result<Tested<()>>;

impl Lease {
    /// [`Lease::once`] for a tokio task.
    pub async fn once_async<T, E>(
        &self,
        every: Every,
        work: impl AsyncFnOnce() -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.request().once().every(every).run_async(async |_| work().await).await
    }

    /// [`Lease::ensure`] for a tokio task. If the future is dropped while `build` runs, what it
    /// built is removed, at the latest as the runtime shuts down, and the next caller takes over.
    pub async fn ensure_async<T, E>(
        &self,
        path: impl AsRef<Path>,
        build: impl AsyncFnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.request().once().ensure_async(path, async |new, _| build(new).await).await
    }
}

impl Task {
    /// [`Task::run`] for a tokio task. If the future is dropped while `work` runs, that is a crash,
    /// and the next caller takes over.
    pub async fn run_async<T, E>(
        self,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_tested_async(None::<fn() -> std::future::Ready<bool>>, work).await
    }

    /// [`Task::run_unless`] for a tokio task.
    pub async fn run_unless_async<T, E>(
        self,
        is_done: impl AsyncFnOnce() -> bool,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_tested_async(Some(is_done), work).await
    }

    /// [`Task::ensure`] for a tokio task.
    pub async fn ensure_async<T, E>(
        mut self,
        path: impl AsRef<Path>,
        build: impl AsyncFnOnce(&Path, &Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let path = path.as_ref().to_owned();
        let task = off_workers(move || self.prepare_path(&path).map(|()| self)).await??;
        let looker = task.clone();
        let look = move |_: Option<&Guard>| looker.look_at_path(None, &mut None);
        let Entry::Turn(guard) = task.precheck.approach(look).await? else { return Ok(None) };
        let beginner = task.clone();
        let begin = move || {
            let mut build = None;
            let look = |guard: Option<&Guard>| beginner.look_at_path(guard, &mut build);
            let entry = beginner.precheck.look_again(guard, look)?;
            PathTurn::of(entry, build).map(|turn| beginner.begin_build(turn)).transpose()
        };
        let Some((guard, mut building)) = off_workers(begin).await?? else { return Ok(None) };
        building.may_be_outlived = true;
        let (path, view) = (building.path().to_owned(), guard.view());
        let kept = DropOffWorkers::new(MayBlock::new((building, guard.expecting_an_ending())));
        let built = ThreadClaims::during_async(&view, build(&path, &view)).await;
        let ((mut building, guard), is_built) = (kept.into_inner().into_inner(), built.is_ok());
        building.may_be_outlived = false;
        let ended = off_workers(move || task.end_build(building, &guard, is_built)).await.flatten();
        let value = built.map_err(RunError::Work)?;
        Ok(ended?.then_some(value))
    }

    async fn run_tested_async<T, E>(
        mut self,
        is_done: Option<impl AsyncFnOnce() -> bool>,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let Some(guard) = self.enter_async(is_done).await? else { return Ok(None) };
        let guard = guard.expecting_an_ending();
        let result = ThreadClaims::during_async(&guard, work(&guard)).await;
        guard.conclude_async(result, move |guard| self.succeed(guard, None)).await.map(Some)
    }

    /// [`Task::enter`]. The guard leaves no trace if it is dropped.
    async fn enter_async(
        &mut self,
        mut is_done: Option<impl AsyncFnOnce() -> bool>,
    ) -> Result<Option<Guard>> {
        let has_test = is_done.is_some();
        self.prepare(has_test)?;
        let task = self.clone();
        // The test is called only under the lease.
        let look = move |_: Option<&Guard>| task.look(None, &(), &mut None::<NoTest>);
        let Entry::Turn(guard) = self.precheck.approach(look).await? else { return Ok(None) };
        let (task, view) = (self.clone(), guard.view());
        let look_again = move |ask: &dyn Fn(()) -> Option<bool>| {
            let mut test = has_test.then_some(|_: &Guard| {
                let verdict = |passed| if passed { Tested::Passed } else { Tested::Failed };
                Ok(ask(()).map_or(Tested::Interrupted(()), verdict))
            });
            let look = |guard: Option<&Guard>| task.look(guard, &(), &mut test);
            task.begin(task.precheck.look_again(guard, look)?)
        };
        let answer = |()| {
            let (test, view) = (is_done.take(), &view);
            async move {
                let Some(test) = test else { return false };
                ThreadClaims::during_async(view, test()).await
            }
        };
        Ok(match consulting(look_again, answer).await?? {
            Entry::Turn(guard) => Some(guard),
            Entry::Done(()) => None,
        })
    }
}
