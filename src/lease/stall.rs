//! Waiting behind a process that has stalled while it has a lease's record locked.

use std::time::{Duration, Instant};

use super::attempt::{ANNOUNCE, Timing};
use super::{Cancel, Lease, Request};
use crate::core::Obstacle;
use crate::error::{Error, ErrorKind, Result};
use crate::notice::NoticeKind;
use crate::store::Patience;
use crate::sys::Signals;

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
    pub fn is_due(&self, request: &Request, timing: &Timing) -> bool {
        match request.waits() {
            true => timing.is_over() || (!self.is_named && self.since.elapsed() >= ANNOUNCE),
            false => self.since.elapsed() >= Patience::Bounded.stall(),
        }
    }

    /// Fails unless the request may go on waiting. `stalled` names the process.
    pub fn endure(&mut self, stalled: Error, request: &Request, timing: &mut Timing) -> Result<()> {
        if !request.waits() {
            return Err(stalled);
        }
        let (lease, obstacle) = (&request.lease, Obstacle(format!("held up: {stalled}")));
        if timing.is_over() {
            return Err(timing.refusal(lease.key(), &obstacle));
        }
        if self.is_due(request, timing) {
            (self.is_named, timing.announced) = (true, false);
            timing.announce(lease, lease.key(), &obstacle);
        }
        Ok(())
    }

    /// How long a task sleeps before it tries again. The pauses grow, so that a crowd does not starve
    /// the one that it waits for.
    #[cfg(feature = "tokio")]
    pub fn pause(&self) -> Duration {
        (self.since.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(250))
    }
}

/// What ends a holder's wait to record its result, apart from a signal: the limits of its request.
#[derive(Clone, Default)]
pub(super) struct Limits {
    pub timeout: Option<Duration>,
    pub cancel: Option<Cancel>,
}

impl Limits {
    /// Calls `record` until it ends in anything but a stall, or there is reason to give up. A value
    /// cannot be obtained again, so with `has_value` the only reason is a signal that comes meanwhile.
    pub fn persist<T>(
        &self,
        lease: &Lease,
        has_value: bool,
        mut record: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let (started, mut is_named) = (Instant::now(), false);
        let signals = if has_value { Signals::requests_to_end() } else { 0 };
        loop {
            let stalled = match record() {
                Err(error) if error.kind() == ErrorKind::Stalled => error,
                other => return other,
            };
            if Signals::requests_to_end() > signals || (!has_value && self.are_past(started)) {
                return Err(stalled);
            }
            if !std::mem::replace(&mut is_named, true) {
                let (store, name) = (lease.store(), lease.key());
                store.tell(
                    NoticeKind::Waiting,
                    format_args!("waiting to release {name}: {stalled}"),
                );
            }
        }
    }

    /// A result is given some time, however short the request's timeout.
    fn are_past(&self, started: Instant) -> bool {
        let timeout = self.timeout.map(|timeout| timeout.max(Patience::Bounded.stall()));
        timeout.is_some_and(|timeout| started.elapsed() >= timeout)
            || self.cancel.as_ref().is_some_and(Cancel::is_cancelled)
    }
}
