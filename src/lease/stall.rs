//! Waiting behind a process that has stalled while it has a lease's record locked: to be granted the
//! lease, or to record a result.

use std::time::{Duration, Instant};

use super::cancel::Cancel;
use super::handle::Lease;
use super::request::Request;
use super::timing::{ANNOUNCE, Timing};
use crate::error::{Error, ErrorKind, Result};
use crate::notice::NoticeKind;
use crate::os;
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

    /// Fails unless the request may go on waiting. `stalled` names the process.
    pub fn endure(&mut self, stalled: Error, request: &Request, timing: &mut Timing) -> Result<()> {
        if !request.waits() {
            let is_over = self.since.elapsed() >= LockWait::Normal.stall();
            return if is_over { Err(stalled) } else { Ok(()) };
        }
        timing.was_held_back = true;
        let (lease, blockers) =
            (&request.lease, Blockers::described(format!("held up: {stalled}")));
        if timing.wait.is_over() {
            return Err(timing.wait.refusal(lease.valid_name(), blockers));
        }
        if !self.is_named && self.since.elapsed() >= ANNOUNCE {
            (self.is_named, timing.announced) = (true, false);
            timing.announce(lease, lease.valid_name(), &blockers);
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

/// What ends a holder's wait to record its result, apart from a signal: the limits of its request.
#[derive(Clone, Default)]
pub(super) struct ReleaseLimits {
    pub timeout: Option<Duration>,
    pub cancel: Option<Cancel>,
}

impl ReleaseLimits {
    /// Calls `record` until it ends in anything but a stall, or there is reason to give up. A value
    /// cannot be obtained again, so with `has_value` the only reason is a signal that comes meanwhile.
    pub fn persist<T>(
        &self,
        lease: &Lease,
        has_value: bool,
        mut record: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let (started, mut is_named) = (Instant::now(), false);
        let signals = if has_value { os::requests_to_end() } else { 0 };
        loop {
            let stalled = match record() {
                Err(error) if error.kind() == ErrorKind::Stalled => error,
                other => return other,
            };
            if os::requests_to_end() > signals || (!has_value && self.are_past(started)) {
                return Err(stalled);
            }
            if !std::mem::replace(&mut is_named, true) {
                let (store, name) = (lease.store(), lease.valid_name());
                store.tell(
                    NoticeKind::Waiting,
                    format_args!("waiting to release {name}: {stalled}"),
                );
            }
        }
    }

    /// A result is given some time, however short the request's timeout.
    fn are_past(&self, started: Instant) -> bool {
        let timeout = self.timeout.map(|timeout| timeout.max(LockWait::Normal.stall()));
        timeout.is_some_and(|timeout| started.elapsed() >= timeout)
            || self.cancel.as_ref().is_some_and(Cancel::is_cancelled)
    }
}
