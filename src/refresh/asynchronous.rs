//! Refreshing under tokio. A rotation that has begun does not depend on the caller's future.

use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use super::closures::{judge_of, test_of, to_json, unless_rejected};
use super::{Freshness, RefreshError, SharedValue, Start};
use crate::error::{Error, Result};
use crate::lease::{Caller, off_workers};

impl SharedValue {
    /// [`SharedValue::get`] for a tokio task.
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
        mut is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> F + Send + 'static,
    ) -> Result<T, RefreshError<T, E>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
        E: Send + 'static,
        F: Future<Output = Result<T, E>>,
        U: Into<Freshness>,
    {
        let started =
            self.0.start(Caller::Task, &judge_of::<T>(), &mut test_of(&mut is_usable)).await;
        let rotated = match started {
            Ok(Start::Usable(value)) => return Ok(value),
            Ok(Start::Turn(turn)) => {
                to_its_end(|runtime| {
                    turn.rotate(|old| runtime.block_on(async { rotate(old).await }))
                })
                .await
            }
            Err(error) => Err(error.into()),
        };
        self.0.settle(Caller::Task, rotated, is_usable).await
    }

    /// [`SharedValue::replace`] for a tokio task. It runs `rotate` as [`SharedValue::get_async`] does.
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

    /// [`SharedValue::set`] for a tokio task.
    pub async fn set_async(&self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let bytes = to_json(&value)?;
        self.0.set(Caller::Task, bytes).await
    }

    /// [`SharedValue::remove`] for a tokio task.
    pub async fn remove_async(&self) -> Result<()> {
        self.0.remove(Caller::Task).await
    }

    /// [`SharedValue::update`] for a tokio task. It runs `edit` as [`SharedValue::get_async`] does `rotate`.
    pub async fn update_async<E: Send + 'static, F: Future<Output = Result<Vec<u8>, E>>>(
        &self,
        edit: impl FnOnce(Option<Vec<u8>>) -> F + Send + 'static,
    ) -> Result<Vec<u8>, RefreshError<Vec<u8>, E>> {
        let turn = self.0.turn_to_edit(Caller::Task).await?;
        to_its_end(|runtime| turn.edit(|old| runtime.block_on(async { edit(old).await }))).await
    }
}

/// Runs a rotation as a blocking task, since tokio never cancels one that has started, and waits for it
/// at shutdown.
async fn to_its_end<T: Send + 'static, E: Send + 'static>(
    rotation: impl FnOnce(&Runtime) -> Result<T, RefreshError<T, E>> + Send + 'static,
) -> Result<T, RefreshError<T, E>> {
    off_workers(|| rotation(own_runtime()?)).await?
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
