//! Refreshing under tokio. A rotation that has begun does not depend on the caller's future.

use std::marker::PhantomData;
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use super::start::Wait;
use super::typed::{Typed, parse, unless_rejected};
use super::{Fault, Freshness, Refresh, RefreshError, Start, Turn, Validator};
use crate::error::{Error, Result};
use crate::lease::{Guard, consulting, off_workers};
use crate::once::Entry;
use crate::store::Stored;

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
        let mut validator = Typed::new(is_usable);
        let rotated = match self.start_async(&mut validator).await {
            Ok(Start::Usable(value)) => return Ok(value),
            Ok(Start::Turn(turn)) => turn.rotate_async(rotate).await,
            Err(error) => Err(error.into()),
        };
        match rotated {
            Ok(new) => Ok(self.arrived(new, &mut validator.test)),
            Err(failure) => {
                let (refresh, test) = (self.clone(), failure.test_for(validator.test));
                with_remote_validator(test, move |validator| refresh.recover(validator, failure))
                    .await?
            }
        }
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

    async fn start_async<T: DeserializeOwned + Send + 'static, U: Into<Freshness>>(
        &self,
        validator: &mut Typed<T, impl FnMut(&T) -> U>,
    ) -> Result<Start<T>> {
        self.check()?;
        loop {
            let refresh = self.clone();
            let stored = off_workers(move || refresh.read(None)).await??;
            if let Some(value) = self.usable_at_first(validator, stored) {
                return Ok(Start::Usable(value));
            }
            let refresh = self.clone();
            let mut wait = off_workers(move || Wait::new(&refresh)).await??;
            let precheck = wait.precheck.clone();
            let approached = precheck.approach(|_: Option<&Guard>| Ok(None::<()>)).await?;
            let Entry::Turn(guard) = approached else { continue };
            let look_again = with_remote_validator(&mut validator.test, move |validator| {
                let entry =
                    precheck.look_again(guard, |it: Option<&Guard>| wait.look(validator, it));
                entry.map(|entry| wait.finish(validator, entry))
            });
            if let Some(start) = look_again.await?? {
                return Ok(start);
            }
        }
    }
}

/// A validator on a blocking thread, which has the caller's task apply the caller's test.
struct Remote<'a, T>(&'a dyn Fn(Stored) -> Option<Freshness>, PhantomData<T>);

async fn with_remote_validator<T: DeserializeOwned, U: Into<Freshness>, R: Send + 'static>(
    mut test: impl FnMut(&T) -> U,
    step: impl FnOnce(&mut Remote<'_, T>) -> R + Send + 'static,
) -> Result<R> {
    let answer = |stored: Stored| {
        std::future::ready(parse(&stored).map_or(Freshness::Expired, |value| test(&value).into()))
    };
    consulting(|ask| step(&mut Remote(ask, PhantomData)), answer).await
}

impl<T: DeserializeOwned> Remote<'_, T> {
    fn on(&self, stored: &Stored) -> impl Validator<Value = T> {
        let copy = || Stored { bytes: stored.bytes.clone(), ..*stored };
        Typed::new(move |_: &T| self.0(copy()).unwrap_or(Freshness::Expired))
    }
}

impl<T: DeserializeOwned> Validator for Remote<'_, T> {
    type Value = T;

    fn usable(&mut self, stored: &Stored, is_ours: bool) -> Result<Option<T>, Fault> {
        self.on(stored).usable(stored, is_ours)
    }

    fn unexpired(&mut self, stored: &Stored) -> Option<T> {
        self.on(stored).unexpired(stored)
    }

    fn is_whole(&self, draft: &Stored, old: Option<&Stored>, has_receipt: bool) -> bool {
        self.on(draft).is_whole(draft, old, has_receipt)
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
        let runtime = own_runtime()?;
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
