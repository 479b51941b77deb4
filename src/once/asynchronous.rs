//! Tasks under tokio. They take the blocking calls' steps, each on a thread that may block.

use std::path::Path;

use super::ensure::NoTest;
use super::precheck::Entry;
use super::staging::Staging;
use super::task::{Task, Tested};
use crate::core::Every;
use crate::error::{Result, RunError};
use crate::lease::{Guard, Lease, ThreadClaims, consulting, off_workers};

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
    /// built is removed and the next caller takes over.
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
        self.precheck.schedule.path = Some(path.clone());
        let no_test = None::<fn() -> std::future::Ready<bool>>;
        let Some(guard) = self.enter_async(no_test).await? else { return Ok(None) };
        let task = self.clone();
        let stage = move || (task.stage(&guard, &path).map(Building::new), guard);
        let (staged, guard) = off_workers(stage).await?;
        let (mut building, guard) = (staged?, guard.expecting_an_ending());
        let built = ThreadClaims::during_async(&guard, build(&building.path, &guard)).await;
        let (staging, is_built) = (building.staging.take(), built.is_ok());
        let end = move || staging.map_or(Ok(false), |it| self.end_build(guard, it, is_built));
        let ended = off_workers(end).await.flatten();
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

/// Has what a dropped future had built removed on another thread, since it may be a large tree.
struct Building {
    path: std::path::PathBuf,
    staging: Option<Staging>,
}

impl Building {
    fn new(staging: Staging) -> Self {
        Self { path: staging.path().into(), staging: Some(staging) }
    }
}

impl Drop for Building {
    fn drop(&mut self) {
        if let Some(staging) = self.staging.take() {
            _ = std::thread::Builder::new().spawn(move || drop(staging));
        }
    }
}
