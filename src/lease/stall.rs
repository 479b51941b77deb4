//! Waiting behind a process that has stalled while it has a lease's record locked.

#[cfg(feature = "tokio")]
use std::time::Duration;
use std::time::Instant;

use super::request::Request;
use super::timing::{ANNOUNCE, Timing};
use crate::error::{Error, Result};
use crate::path::Blockers;
use crate::store::LockWait;

/// A request's time behind a locked record.
pub(super) struct Stall {
    since: Instant,
    /// The caller has been told who has stalled.
    is_named: bool,
}

impl Stall {
    pub fn since(since: Instant) -> Self {
        Self { since, is_named: false }
    }

    /// Whether there is something to say, or an error to give, if the record is still locked.
    fn is_due(&self, request: &Request, timing: &Timing) -> bool {
        match request.waits() {
            true => timing.is_over() || (!self.is_named && self.since.elapsed() >= ANNOUNCE),
            false => self.since.elapsed() >= LockWait::Normal.stall(),
        }
    }

    /// Fails unless the request may go on waiting. `stalled` names the process.
    pub fn endure(&mut self, stalled: Error, request: &Request, timing: &mut Timing) -> Result<()> {
        if !request.waits() {
            return if self.is_due(request, timing) { Err(stalled) } else { Ok(()) };
        }
        let (lease, blockers) =
            (&request.lease, Blockers::described(format!("held up: {stalled}")));
        if timing.is_over() {
            return Err(timing.refusal(lease.key(), blockers));
        }
        if self.is_due(request, timing) {
            (self.is_named, timing.announced) = (true, false);
            timing.announce(lease, lease.key(), &blockers);
        }
        Ok(())
    }

    /// How long a task sleeps before it tries again. The pauses grow, so that a crowd does not starve
    /// the one that it waits for.
    #[cfg(feature = "tokio")]
    pub fn pause(&self) -> Duration {
        crate::path::pause_after(self.since.elapsed())
    }
}
