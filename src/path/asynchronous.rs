//! Locks and cache entries under tokio. They take the blocking calls' steps, each on a thread that may block.

use std::path::Path;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::build::Start;
use super::cache::{CacheEntry, CacheGuard};
use super::lock::{FileGuard, FileLock};
use super::sleeper::Sleeper;
use super::wait::{Step, Wait};
use crate::core::WorkId;
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::os::LockFile;

/// Each step opens a file, so a crowd of tasks that are woken together must not all take one at once.
static STEPS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(64);

/// Starts a step that may block, which runs to its end even if the future is dropped.
pub(crate) fn unblock<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let running = tokio::task::spawn_blocking(step);
    async {
        running.await.map_err(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Error::new(ErrorKind::Cancelled, "the runtime has shut down"),
        })
    }
}

/// Sleeps until `is_woken`, which is given the way to wake the task, or until the `deadline`.
pub(crate) async fn sleep_until(
    deadline: Option<Instant>,
    mut is_woken: impl FnMut(&Waker) -> bool,
) {
    let woken = std::future::poll_fn(|context| match is_woken(context.waker()) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    });
    match deadline {
        Some(deadline) => _ = tokio::time::timeout_at(deadline.into(), woken).await,
        None => woken.await,
    }
}

/// Has what a dropped future owns dropped on a thread that may block, since that may remove a large
/// tree. A runtime that shuts down waits for it.
pub(crate) struct DropOffWorkers<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropOffWorkers<T> {
    pub fn new(owned: T) -> Self {
        Self(Some(owned))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("only this and dropping take it")
    }
}

impl<T: Send + 'static> Drop for DropOffWorkers<T> {
    fn drop(&mut self) {
        if let (Some(owned), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || drop(owned));
        }
    }
}

impl Wait {
    /// [`Wait::until`] for a tokio task.
    async fn until_async<T: Send + 'static>(
        mut self,
        step: impl Fn(Option<LockFile>) -> Result<Step<T>> + Clone + Send + 'static,
    ) -> Result<T> {
        let sleeper = Sleeper::default();
        loop {
            let permit = STEPS.acquire().await;
            let (step, handed) = (step.clone(), sleeper.take());
            let blocked = match unblock(move || step(handed)).await?? {
                Step::Done(done) => return Ok(done),
                Step::Blocked(blocked) => blocked,
            };
            let wake_at = self.wake_at(&blocked)?;
            if let Some(file) = blocked.lock {
                sleeper.wake_when_free(file)?;
            }
            drop(permit);
            sleep_until(wake_at, |waker| sleeper.set_waker(waker.clone())).await;
        }
    }
}

impl FileLock {
    /// [`FileLock::acquire`] for a tokio task. Dropping the future gives the wait up.
    pub fn acquire_async(&self) -> impl Future<Output = Result<FileGuard>> + use<> {
        let (lock, wait) = (self.clone(), self.wait.clone());
        async move {
            wait.until_async(move |handed| lock.step_making_folders(handed)).await.map(FileGuard)
        }
    }
}

impl CacheEntry {
    /// [`CacheEntry::ensure`] for a tokio task. If the future is dropped while `build` runs, the next
    /// caller takes over, and what was built is gone by the time that the runtime has shut down.
    ///
    /// A `spawn_blocking` that `build` has started is not stopped by that. For work that blocks, call
    /// [`CacheEntry::ensure`] inside the `spawn_blocking`.
    pub fn ensure_async<T, E, F: AsyncFnOnce(&Path) -> Result<T, E>>(
        &self,
        build: F,
    ) -> impl Future<Output = Result<CacheGuard, RunError<E>>> + use<T, E, F> {
        self.clone().build_async(build)
    }

    async fn build_async<T, E>(
        self,
        build: impl AsyncFnOnce(&Path) -> Result<T, E>,
    ) -> Result<CacheGuard, RunError<E>> {
        self.target.key.iter().try_for_each(WorkId::check)?;
        let target = self.target.clone();
        let mut building =
            match self.wait.clone().until_async(move |handed| target.start(handed)).await? {
                Start::Made(in_use) => return Ok(self.guard(in_use)),
                Start::Build(building) => building,
            };
        let mut building = unblock(move || building.begin().map(|()| building)).await??;
        building.may_be_outlived = true;
        let (path, kept) = (building.path().to_owned(), DropOffWorkers::new(building));
        let built = build(&path).await.map(drop);
        let mut building = kept.into_inner();
        building.may_be_outlived = false;
        if let Err(error) = built {
            _ = unblock(move || drop(building)).await;
            return Err(RunError::Work(error));
        }
        Ok(unblock(move || self.finish(*building)).await??)
    }
}
