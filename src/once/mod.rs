//! Doing work only if it is still needed: look, take the lease, look again.

#[cfg(feature = "tokio")]
mod asynchronous;
mod due;
mod ensure;
mod precheck;
mod schedule;
mod task;

pub(crate) use ensure::PathTurn;
pub(crate) use precheck::Precheck;
pub(crate) use schedule::Condition;
pub use schedule::Schedule;
pub use task::Task;
pub(crate) use task::Tested;

use std::path::Path;

use crate::core::Every;
use crate::error::{Result, RunError};
use crate::lease::{Lease, Request};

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

    /// Makes sure that `path` exists, and is whole. Returns `None` if someone else made it.
    ///
    /// If it is made, and nobody else has the lease exclusively, this takes no lease, and writes only to
    /// clear an earlier failure. Otherwise one caller runs `build`
    /// while the rest wait. `build` makes a file or a folder at the temporary path that it is given,
    /// which is synced and renamed to `path` only if it succeeds. Short for [`Request::ensure`].
    ///
    /// With no schedule or key the lease is removed unless the build fails, and a watch may miss its runs.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// # let index = folder.path().join("index.json");
    /// lease.ensure(&index, |new| std::fs::write(new, "{}"))?;
    /// assert_eq!(std::fs::read_to_string(&index)?, "{}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn ensure<T, E>(
        &self,
        path: impl AsRef<Path>,
        build: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.request().ensure(path, build)
    }

    /// [`Lease::once`] for a tokio task.
    #[cfg(feature = "tokio")]
    pub async fn once_async<T, E>(
        &self,
        every: Every,
        work: impl AsyncFnOnce() -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.request().once().every(every).run_async(async |_| work().await).await
    }

    /// [`Lease::ensure`] for a tokio task. If the future is dropped while `build` runs, what it
    /// built is removed, at the latest as the runtime shuts down, and the next caller takes over. A
    /// `spawn_blocking` that `build` has started is not stopped, so call [`Lease::ensure`] inside one instead.
    #[cfg(feature = "tokio")]
    pub async fn ensure_async<T, E>(
        &self,
        path: impl AsRef<Path>,
        build: impl AsyncFnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.request().ensure_async(path, build).await
    }
}

impl Request {
    /// Work that runs whenever it is called, until [`Task::every`] or a test says otherwise.
    pub fn task(self) -> Task {
        Task::new(Precheck::new(self, false))
    }

    /// Work that one of many callers does for them all. With no schedule and no test, it is due once
    /// a boot. If it fails, those who waited for it get [`LeaderFailed`](crate::ErrorKind::LeaderFailed)
    /// rather than repeat it one by one. If its holder dies, the next takes over.
    pub fn once(self) -> Task {
        Task::new(Precheck::new(self, true))
    }

    /// [`Lease::ensure`] with this request's options, such as a timeout or a TTL.
    pub fn ensure<T, E>(
        self,
        path: impl AsRef<Path>,
        build: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.once().ensure(path, |new, _| build(new))
    }

    /// [`Request::ensure`] for a tokio task.
    #[cfg(feature = "tokio")]
    pub async fn ensure_async<T, E>(
        self,
        path: impl AsRef<Path>,
        build: impl AsyncFnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.once().ensure_async(path, async |new, _| build(new).await).await
    }
}
