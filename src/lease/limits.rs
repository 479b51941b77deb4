//! How long a holder waits to record its result behind a process that has stalled.

use std::time::{Duration, Instant};

use super::cancel::Cancel;
use super::handle::Lease;
use crate::error::{ErrorKind, Result};
use crate::notice::NoticeKind;
use crate::os;
use crate::store::LockWait;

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
        let timeout = self.timeout.map(|timeout| timeout.max(LockWait::Normal.stall()));
        timeout.is_some_and(|timeout| started.elapsed() >= timeout)
            || self.cancel.as_ref().is_some_and(Cancel::is_cancelled)
    }
}
