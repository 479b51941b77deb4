//! Waiting under tokio. Only the sleeping differs from the blocking calls.

use std::time::Instant;

use super::acquisition::Acquisition;
use super::blocking::off_workers;
use super::caller::Caller;
use super::stall::Stall;
use super::{Guard, Request};
use crate::core::{Loss, Outcome};
use crate::error::{Error, Result, RunError};
use crate::os::{self, Inbox, Source};
use crate::path::sleep_until;
use crate::store::{LockWait, RECHECK};

async fn sleep_on(sources: Vec<Source<'_>>, until: Option<Instant>) -> Result<()> {
    os::wait_async(&sources, until).await.map_err(|cause| Error::os("wait for the lease", cause))
}

async fn sleep_in_line(acquisition: &mut Acquisition) {
    sleep_until(acquisition.wake_at(), move |waker| !acquisition.sleep_in_line(waker)).await
}

impl Request {
    /// [`Request::acquire`] for a tokio task. It joins the queue when first polled, parks no thread
    /// while it waits, and leaves the queue if it is dropped.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// let guard = lease.request().shared().acquire_async().await?;
    /// guard.release_async().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// As tokio does, if it has to wait outside a runtime that has I/O and time enabled.
    pub async fn acquire_async(self) -> Result<Guard> {
        let mut acquisition = Acquisition::new(self)?;
        loop {
            let may_block = acquisition.has_claims();
            let mut advanced =
                if may_block { Ok(None) } else { acquisition.advance(LockWait::NonBlocking) };
            if may_block || (advanced.is_ok() && acquisition.stall.is_some()) {
                let step = move || (acquisition.advance(LockWait::Interruptible), acquisition);
                (advanced, acquisition) = off_workers(step).await?;
            }
            if let Some(guard) = advanced? {
                return Ok(guard);
            }
            match acquisition.stall.as_ref().map(Stall::pause) {
                Some(pause) => tokio::time::sleep(pause).await,
                None if acquisition.is_in_line() => sleep_in_line(&mut acquisition).await,
                None => sleep_on(acquisition.sources().collect(), acquisition.wake_at()).await?,
            }
        }
    }

    /// [`Request::run`] for a tokio task. If the future is dropped while `work` runs, the run is
    /// recorded as `crashed`.
    pub async fn run_async<T, E>(
        self,
        work: impl AsyncFnOnce(&Guard) -> Result<T, E>,
    ) -> Result<T, RunError<E>> {
        let succeed = |guard: &Guard| guard.end(Outcome::Succeeded.into());
        self.acquire_async().await?.run(Caller::Task, work, succeed).await
    }
}

impl Guard {
    async fn on_a_thread<T: Send + 'static>(&self, step: fn(&Self) -> Result<T>) -> Result<T> {
        let view = self.view();
        off_workers(move || step(&view)).await?
    }

    /// [`Guard::renew`] for a tokio task.
    pub async fn renew_async(&self) -> Result<()> {
        self.on_a_thread(Self::renew).await
    }

    /// [`Guard::check`] for a tokio task.
    pub async fn check_async(&self) -> Result<()> {
        self.on_a_thread(Self::check).await
    }

    /// [`Guard::downgrade`] for a tokio task.
    pub async fn downgrade_async(&mut self) -> Result<()> {
        self.on_a_thread(|guard| guard.view().downgrade()).await
    }

    /// [`Guard::release`] for a tokio task.
    pub async fn release_async(self) -> Result<()> {
        off_workers(|| self.release()).await?
    }

    /// [`Guard::succeed`] for a tokio task.
    pub async fn succeed_async(self) -> Result<()> {
        off_workers(|| self.succeed()).await?
    }

    /// [`Guard::fail`] for a tokio task.
    pub async fn fail_async(self) -> Result<()> {
        off_workers(|| self.fail()).await?
    }

    /// Resolves when the lease is lost. It is [`Guard::wait_lost`] for a tokio task.
    pub async fn lost(&self) -> Result<Loss> {
        loop {
            let (loss, inboxes) = self.on_a_thread(|it| Ok((it.loss()?, it.inboxes()))).await?;
            if let Some(loss) = loss {
                return Ok(loss);
            }
            let inboxes = inboxes.iter().map(Inbox::duplicate).collect::<Result<Vec<_>, _>>();
            let inboxes = inboxes.map_err(|cause| Error::os("wait on the lease", cause))?;
            sleep_on(inboxes.iter().map(Inbox::source).collect(), Some(Instant::now() + RECHECK))
                .await?;
        }
    }
}
