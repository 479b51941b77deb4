//! Locks and cache entries under tokio. They take the blocking calls' steps, each on a thread that may block.

use std::path::Path;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::blocking::{DropOffWorkers, unblock};
use super::build::{Build, Start};
use super::cache::{CacheEntry, CacheGuard};
use super::lock::{FileGuard, FileLock};
use super::sleeper::Sleeper;
use super::wait::{Step, Wait};
use crate::core::WorkId;
use crate::error::{Result, RunError};
use crate::os::LockFile;

/// Each step opens a file, so a crowd of tasks that are woken together must not all take one at once.
static STEPS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(64);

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

impl Build {
    /// [`Build::run`] for a tokio task. If the future is dropped, so is the build, and after it `kept`.
    pub(crate) async fn run_async<T, K: Send + 'static>(
        mut self: Box<Self>,
        kept: K,
        work: impl AsyncFnOnce(&Path) -> T,
    ) -> (T, Box<Self>, K) {
        self.may_be_outlived = true;
        let (path, both) = (self.path().to_owned(), DropOffWorkers::new((self, kept)));
        let built = work(&path).await;
        let (mut build, kept) = both.into_inner();
        build.may_be_outlived = false;
        (built, build, kept)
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
        let building = unblock(move || building.begin().map(|()| building)).await??;
        let (built, building, ()) =
            building.run_async((), async |path| build(path).await.map(drop)).await;
        if let Err(error) = built {
            _ = unblock(move || drop(building)).await;
            return Err(RunError::Work(error));
        }
        Ok(unblock(move || self.finish(*building)).await??)
    }
}
