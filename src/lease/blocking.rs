//! Handing a lease's steps from a tokio task to a thread that may block. That includes dropping a guard, which
//! may have to wait for a server or for a process that has stalled.

use std::sync::{Condvar, Mutex};

use tokio::runtime::Handle;

use super::chain::ThreadClaims;
use crate::core::Name;
use crate::error::Result;
use crate::os;
use crate::path::{allow_blocking, unblock};
use crate::store::LockWait;

/// The leases that have been handed off and not yet let go, each with the pid that did it.
static PENDING: Mutex<Vec<(u32, Name)>> = Mutex::new(Vec::new());
static SETTLED: Condvar = Condvar::new();

/// Has `step`, which lets go of the lease `name`, run on a blocking thread. A runtime that shuts
/// down waits for it.
pub(super) fn hand_off(runtime: &Handle, name: &Name, step: impl FnOnce() + Send + 'static) {
    let key = (os::pid(), name.clone());
    os::lock(&PENDING).push(key.clone());
    let release = PendingRelease { key, step: Some(Box::new(step)) };
    runtime.spawn_blocking(move || drop(release));
}

/// Its work is in its `drop`, since tokio drops a task that has not begun when it shuts down.
struct PendingRelease {
    key: (u32, Name),
    step: Option<Box<dyn FnOnce() + Send>>,
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        if let Some(step) = self.step.take() {
            allow_blocking(step);
        }
        let mut pending = os::lock(&PENDING);
        if let Some(place) = pending.iter().position(|key| *key == self.key) {
            pending.swap_remove(place);
        }
        SETTLED.notify_all();
    }
}

/// Waits a while for what was handed off, so that a caller does not find its own dropped guard in
/// its way. Returns false if it cannot wait at all, and should have.
pub(super) fn await_releases(name: &Name, lock_wait: LockWait) -> bool {
    let is_pending = |pending: &mut Vec<(u32, Name)>| {
        pending.iter().any(|(pid, other)| other == name && *pid == os::pid())
    };
    let mut pending = os::lock(&PENDING);
    if lock_wait == LockWait::NonBlocking {
        return !is_pending(&mut pending);
    }
    drop(SETTLED.wait_timeout_while(pending, LockWait::Normal.stall(), is_pending));
    true
}

/// Starts a step that may wait on a disk or a server, while other tasks go on. It runs under the
/// caller's claims, and to its end even if the future is dropped.
pub(crate) fn off_workers<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let claims = ThreadClaims::here();
    unblock(move || ThreadClaims::enter(&claims).during(step))
}
