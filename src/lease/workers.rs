//! Keeping what may block off tokio's workers.

use super::chain::ThreadClaims;
use super::parting;
use crate::error::Result;
use crate::path::unblock;

/// Starts a step that may wait on a disk or a server, while other tasks go on. It runs under the
/// caller's claims, and to its end even if the future is dropped.
pub(crate) fn off_workers<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (claims, step) = (ThreadClaims::here(), MayBlock::new(step));
    unblock(move || {
        ThreadClaims::enter(&claims).during(|| parting::blocking(|| step.into_inner()()))
    })
}

/// Something that may block when it is dropped. A runtime that has shut down drops a new step while it
/// has its threads locked, so a guard in the step must not ask for another.
pub(crate) struct MayBlock<T>(Option<T>);

impl<T> MayBlock<T> {
    pub fn new(owned: T) -> Self {
        Self(Some(owned))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("only this and dropping take it")
    }
}

impl<T> Drop for MayBlock<T> {
    fn drop(&mut self) {
        parting::blocking(|| self.0 = None);
    }
}
