//! Ending a wait from another thread.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::core::{Ring, Token};
use crate::store::Doorbell;
use crate::sys::lock;

/// Ends the waits of the requests that were given it through [`cancel_on`](super::Request::cancel_on).
///
/// A request that is already cancelled is never granted, and cancelling after the grant does not
/// take the lease away. It only ends a release that a stalled process is holding up.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
/// let _held = lease.acquire()?;
/// let cancel = tenure::Cancel::new();
/// let request = lease.request().cancel_on(&cancel);
/// let waiter = std::thread::spawn(|| request.acquire());
/// cancel.cancel();
/// assert_eq!(waiter.join().unwrap().unwrap_err().kind(), tenure::ErrorKind::Cancelled);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    cancelled: bool,
    sleepers: BTreeMap<Token, Doorbell>,
}

impl Cancel {
    /// One that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels present and future waits. It cannot be undone.
    pub fn cancel(&self) {
        let mut shared = lock(&self.0);
        shared.cancelled = true;
        shared.sleepers.values().for_each(|doorbell| doorbell.ring(Ring::Now));
    }

    /// Whether [`Cancel::cancel`] has been called on this or a clone.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    /// Has `doorbell` rung on cancellation, at once if that has happened, or with `None` stops that.
    pub(super) fn wake_through(&self, sleeper: Token, doorbell: Option<&Doorbell>) {
        let mut shared = lock(&self.0);
        match doorbell {
            Some(doorbell) if shared.cancelled => doorbell.ring(Ring::Now),
            Some(doorbell) => _ = shared.sleepers.insert(sleeper, doorbell.clone()),
            None => _ = shared.sleepers.remove(&sleeper),
        }
    }
}
