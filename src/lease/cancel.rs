//! Ending a wait from another thread.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::task::{self, Waker};

use crate::core::{Token, Wake};
use crate::os::{Inbox, lock};

/// Ends the waits of the requests that were given it through [`cancel_on`](super::Request::cancel_on).
///
/// A request that is already cancelled is never granted, and cancelling after the grant does not
/// take the lease away. It only ends a release that a stalled process is holding up, and has a
/// [`Sweep`](crate::Sweep) start no more items.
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
    sleepers: BTreeMap<Token, Waker>,
    children: Vec<Weak<Mutex<Shared>>>,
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
        shared.sleepers.values().for_each(Waker::wake_by_ref);
        shared.children.iter().filter_map(Weak::upgrade).for_each(|child| Self(child).cancel());
    }

    /// One that is cancelled when this is, and can also be cancelled alone.
    #[cfg(feature = "tokio")]
    pub(crate) fn child(&self) -> Self {
        let mut shared = lock(&self.0);
        let child =
            Arc::new(Mutex::new(Shared { cancelled: shared.cancelled, ..Shared::default() }));
        shared.children.retain(|child| child.strong_count() > 0);
        shared.children.push(Arc::downgrade(&child));
        Self(child)
    }

    /// Whether [`Cancel::cancel`] has been called on this or a clone.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    /// Has `waker` woken on cancellation, or at once if that has happened. `None` undoes it.
    pub(super) fn wake_through(&self, sleeper: Token, waker: Option<Waker>) {
        let mut shared = lock(&self.0);
        match waker {
            Some(waker) if shared.cancelled => waker.wake(),
            Some(waker) => _ = shared.sleepers.insert(sleeper, waker),
            None => _ = shared.sleepers.remove(&sleeper),
        }
    }
}

/// Wakes whoever sleeps on `inbox`.
pub(super) fn ringing(inbox: &Inbox) -> Waker {
    struct Ring(Inbox);
    impl task::Wake for Ring {
        fn wake(self: Arc<Self>) {
            self.0.wake(Wake::Now);
        }
    }
    Arc::new(Ring(inbox.clone())).into()
}
