//! Waiting under tokio. Only the sleeping differs from the blocking calls.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

use super::acquisition::Acquisition;
use super::stall::Stall;
use super::{Guard, Lease, Request};
use crate::core::Loss;
use crate::error::{Error, Result};
use crate::store::{Doorbell, PATROL, Patience};
use crate::sys;

async fn sleep_on(fds: Vec<BorrowedFd<'_>>, until: Option<Instant>) -> Result<()> {
    sys::wait_async(&fds, until).await.map_err(|cause| Error::os("wait for the lease", cause))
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
        let is_remote = self.lease.store().backend.is_remote();
        let mut acquisition = Acquisition::new(self)?;
        loop {
            let patience =
                if is_remote { acquisition.patience() } else { acquisition.patience_of_task() };
            let advanced = match patience {
                Patience::Brief => acquisition.advance(patience),
                _ => Lease::off_executor(|| acquisition.advance(patience)),
            };
            if let Some(guard) = advanced? {
                return Ok(guard);
            }
            match acquisition.stall.as_ref().map(Stall::pause) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => {
                    sleep_on(acquisition.descriptors().collect(), acquisition.wake_at()).await?
                }
            }
        }
    }
}

impl Guard {
    /// Resolves when the lease is lost. It is [`Guard::wait_lost`] for a tokio task.
    pub async fn lost(&self) -> Result<Loss> {
        // Copies, because tokio registers a descriptor once and several tasks may wait here.
        let copy = |doorbell: &Doorbell| doorbell.as_fd().try_clone_to_owned();
        let copies = self.held().doorbells().iter().map(copy).collect::<Result<Vec<_>, _>>();
        let copies = copies.map_err(|cause| Error::os("wait on the lease", cause))?;
        loop {
            if let Some(loss) = Lease::off_executor(|| self.loss())? {
                return Ok(loss);
            }
            sleep_on(copies.iter().map(AsFd::as_fd).collect(), Some(Instant::now() + PATROL))
                .await?;
        }
    }
}
