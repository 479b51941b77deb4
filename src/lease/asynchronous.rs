//! Waiting under tokio. Only the sleeping differs from the blocking calls.

use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::acquisition::Acquisition;
use super::stall::Stall;
use super::{Guard, Lease, Request};
use crate::core::Loss;
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Inbox, Source};
use crate::store::{LockWait, RECHECK};

async fn sleep_on(sources: Vec<Source<'_>>, until: Option<Instant>) -> Result<()> {
    os::wait_async(&sources, until).await.map_err(|cause| Error::os("wait for the lease", cause))
}

/// Runs a step that may block, while other tasks go on. It runs to its end even if this is dropped.
async fn on_a_thread<T: Send + 'static>(step: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(step).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Cancelled, "the runtime has shut down"),
    })
}

impl Lease {
    /// Runs a step that may wait on a disk or a server, letting other tasks move to another thread.
    pub(crate) fn off_executor<T>(step: impl FnOnce() -> T) -> T {
        match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(step),
            _ => step(),
        }
    }

    /// Waits for the lease. Short for [`Request::acquire_async`].
    pub async fn acquire_async(&self) -> Result<Guard> {
        self.request().acquire_async().await
    }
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
    /// guard.release()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// As tokio does, if it has to wait outside a runtime that has I/O and time enabled.
    pub async fn acquire_async(self) -> Result<Guard> {
        let mut acquisition = Acquisition::new(self)?;
        loop {
            let mut advanced = acquisition.advance(LockWait::Brief);
            if advanced.is_ok() && acquisition.stall.is_some() {
                let step = move || (acquisition.advance(LockWait::Short), acquisition);
                (advanced, acquisition) = on_a_thread(step).await?;
            }
            if let Some(guard) = advanced? {
                return Ok(guard);
            }
            match acquisition.stall.as_ref().map(Stall::pause) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => sleep_on(acquisition.sources().collect(), acquisition.wake_at()).await?,
            }
        }
    }
}

impl Guard {
    /// Resolves when the lease is lost. It is [`Guard::wait_lost`] for a tokio task.
    pub async fn lost(&self) -> Result<Loss> {
        loop {
            if let Some(loss) = Lease::off_executor(|| self.loss())? {
                return Ok(loss);
            }
            let inboxes =
                self.inboxes().iter().map(Inbox::duplicate).collect::<Result<Vec<_>, _>>();
            let inboxes = inboxes.map_err(|cause| Error::os("wait on the lease", cause))?;
            sleep_on(inboxes.iter().map(Inbox::source).collect(), Some(Instant::now() + RECHECK))
                .await?;
        }
    }
}
