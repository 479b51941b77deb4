//! Keeping what may block off tokio's workers.

use super::chain::{self, ThreadClaims};
use crate::error::{Error, ErrorKind, Result};

/// Runs a step that may wait on a disk or a server, while other tasks go on. It runs under the
/// caller's claims, and to its end even if this future is dropped.
pub(crate) async fn off_workers<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let claims = chain::held_here();
    let step = move || ThreadClaims::enter(&claims).during(step);
    tokio::task::spawn_blocking(step).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Cancelled, "the runtime has shut down"),
    })
}
