//! Keeping what may block off the threads that run tokio's tasks.

use std::cell::Cell;

use tokio::runtime::Handle;

use crate::error::{Error, ErrorKind, Result};

thread_local! {
    /// This thread belongs to a runtime, but is in a step that may block.
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// The runtime, if this thread may be one of its workers.
pub(crate) fn async_runtime() -> Option<Handle> {
    if MAY_BLOCK.get() { None } else { Handle::try_current().ok() }
}

/// Runs `step` as a thread outside any runtime would.
pub(crate) fn allow_blocking<T>(step: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_BLOCK.set(self.0);
        }
    }
    let _restore = Restore(MAY_BLOCK.replace(true));
    step()
}

/// Starts a step that may block, which runs to its end even if the future is dropped.
pub(crate) fn unblock<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T>> {
    // A runtime that has shut down drops a new step while it has its threads locked, so nothing in the
    // step may then ask for a thread.
    let step = DropOffWorkers { owned: Some(step), is_off_workers: true };
    let running = tokio::task::spawn_blocking(move || allow_blocking(step.into_inner()));
    async {
        running.await.map_err(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Error::new(ErrorKind::Cancelled, "the runtime has shut down"),
        })
    }
}

/// Holds what may block when it is dropped, such as a guard or a large tree, and drops it on a thread that
/// may block. A runtime that shuts down waits for that.
pub(crate) struct DropOffWorkers<T: Send + 'static> {
    owned: Option<T>,
    /// Whichever thread drops it may block.
    is_off_workers: bool,
}

impl<T: Send + 'static> DropOffWorkers<T> {
    pub fn new(owned: T) -> Self {
        Self { owned: Some(owned), is_off_workers: false }
    }

    pub fn into_inner(mut self) -> T {
        self.owned.take().expect("only this and dropping take it")
    }
}

impl<T: Send + 'static> Drop for DropOffWorkers<T> {
    fn drop(&mut self) {
        let Some(owned) = self.owned.take() else { return };
        match async_runtime() {
            Some(runtime) if !self.is_off_workers => {
                let moved = Self { owned: Some(owned), is_off_workers: true };
                runtime.spawn_blocking(move || drop(moved));
            }
            _ => allow_blocking(|| drop(owned)),
        }
    }
}
