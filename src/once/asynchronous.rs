//! Tasks under tokio. They take the blocking calls' steps, each on a thread that may block.

use std::path::Path;

use super::task::{NO_TEST, Task};
use crate::core::Every;
use crate::error::{Result, RunError};
use crate::lease::{Caller, Guard, Lease, MayBlock, Request, ThreadClaims};
use crate::path::DropOffWorkers;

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
        self.request().ensure_async(path, build).await
    }
}

impl Request {
    /// [`Request::ensure`] for a tokio task.
    pub async fn ensure_async<T, E>(
        self,
        path: impl AsRef<Path>,
        build: impl AsyncFnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.once().ensure_async(path, async |new, _| build(new).await).await
    }
}

impl Task {
    /// [`Task::run`] for a tokio task. If the future is dropped while `work` runs, that is a crash,
    /// and the next caller takes over.
    pub async fn run_async<T, E>(
        self,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_as(Caller::Task, NO_TEST, work).await
    }

    /// [`Task::run_unless`] for a tokio task.
    pub async fn run_unless_async<T, E>(
        self,
        is_done: impl AsyncFnOnce() -> bool,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.run_as(Caller::Task, Some(is_done), work).await
    }

    /// [`Task::ensure`] for a tokio task.
    pub async fn ensure_async<T, E>(
        mut self,
        path: impl AsRef<Path>,
        build: impl AsyncFnOnce(&Path, &Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        let Some(turn) = self.enter_path(Caller::Task, path.as_ref()).await? else {
            return Ok(None);
        };
        let begin = move || self.begin_build(turn).map(|begun| (self, begun));
        let (task, (guard, mut building)) = Caller::Task.step(begin).await?;
        building.may_be_outlived = true;
        let (path, view) = (building.path().to_owned(), guard.view());
        let kept = DropOffWorkers::new(MayBlock::new((building, guard)));
        let built = ThreadClaims::during_async(&view, build(&path, &view)).await;
        let ((mut building, guard), is_built) = (kept.into_inner().into_inner(), built.is_ok());
        building.may_be_outlived = false;
        let ended = Caller::Task.step(move || task.end_build(building, &guard, is_built)).await;
        let value = built.map_err(RunError::Work)?;
        Ok(ended?.then_some(value))
    }
}
