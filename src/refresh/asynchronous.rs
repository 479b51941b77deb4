//! Refreshing under tokio. A rotation that has begun does not depend on the caller's future.

use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use super::start::Wait;
use super::typed::{Typed, unless_rejected};
use super::{Freshness, Judge, Refresh, RefreshError, Start, Turn};
use crate::error::{Error, Result};
use crate::lease::{Guard, Lease, off_workers};

impl Refresh {
    /// [`Refresh::get`] for a tokio task.
    ///
    /// Once `rotate` has been called, it and the save run to their end even if this future is
    /// dropped, as by a timeout, and dropping the caller's runtime waits for them. So give `rotate`
    /// a time limit of its own.
    ///
    /// `rotate` runs on a runtime of the library's, which outlives the caller's. A connection that
    /// the caller's runtime opened dies with that runtime, so give `rotate` an HTTP client that
    /// nothing else uses.
    pub async fn get_async<T, E, F, U>(
        &self,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> F + Send + 'static,
    ) -> Result<T, RefreshError<T, E>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        E: Send + 'static,
        F: Future<Output = Result<T, E>>,
        U: Into<Freshness>,
    {
        let mut judge = Typed::new(is_usable);
        let rotated = match self.start_async(&mut judge).await {
            Ok(Start::Usable(value)) => return Ok(value),
            Ok(Start::Turn(turn)) => turn.rotate_async(rotate).await,
            Err(error) => Err(error.into()),
        };
        Lease::off_executor(|| self.conclude(judge, rotated))
    }

    /// [`Refresh::replace`] for a tokio task. It runs `rotate` as [`Refresh::get_async`] does.
    pub async fn replace_async<T, E, F, U>(
        &self,
        rejected: &T,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> F + Send + 'static,
    ) -> Result<T, RefreshError<T, E>>
    where
        T: Serialize + DeserializeOwned + PartialEq + Send + 'static,
        E: Send + 'static,
        F: Future<Output = Result<T, E>>,
        U: Into<Freshness>,
    {
        self.get_async(unless_rejected(rejected, is_usable), rotate).await
    }

    async fn start_async<J: Judge>(&self, judge: &mut J) -> Result<Start<J::Value>> {
        loop {
            if let Some(value) = Lease::off_executor(|| self.look_first(judge))? {
                return Ok(Start::Usable(value));
            }
            let mut wait = Wait::new(self, judge)?;
            let precheck = wait.precheck.clone();
            let entry = precheck.enter_async(|guard: Option<&Guard>| wait.look(guard)).await?;
            if let Some(start) = wait.finish(entry) {
                return Ok(start);
            }
        }
    }
}

impl Turn {
    /// [`Turn::rotate`] as a blocking task, since tokio never cancels one that has started, and
    /// waits for it at shutdown.
    async fn rotate_async<T, E, F>(
        self,
        rotate: impl FnOnce(Option<T>) -> F + Send + 'static,
    ) -> Result<T, RefreshError<T, E>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        E: Send + 'static,
        F: Future<Output = Result<T, E>>,
    {
        let runtime = own_runtime().inspect_err(|_| self.guard.withdraw())?;
        let rotation = move || self.rotate(|old| runtime.block_on(async { rotate(old).await }));
        off_workers(rotation).await?
    }
}

/// Drives the sockets and timers of rotations, as the caller's runtime stops doing when `main`
/// returns. It is never shut down, because a client may keep a connection that a rotation opened.
fn own_runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if RUNTIME.get().is_none() {
        let built = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("tenure-refresh")
            .enable_all()
            .build();
        if let Err(spare) = RUNTIME.set(built.map_err(|cause| Error::os("start a runtime", cause))?)
        {
            spare.shutdown_background();
        }
    }
    Ok(RUNTIME.wait())
}
