//! Tasks under tokio. They take the blocking calls' steps, each on a thread that may block.

use std::path::Path;

use super::task::{NO_TEST, Task};
use crate::error::{Result, RunError};
use crate::lease::{Caller, Guard, ThreadClaims};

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
        let (task, (guard, building)) = Caller::Task.step(begin).await?;
        let view = guard.view();
        let work = async |path: &Path| ThreadClaims::during_async(&view, build(path, &view)).await;
        let (built, building, guard) = building.run_async(guard, work).await;
        let is_built = built.is_ok();
        let ended = Caller::Task.step(move || task.end_build(building, &guard, is_built)).await;
        let value = built.map_err(RunError::Work)?;
        Ok(ended?.then_some(value))
    }
}
