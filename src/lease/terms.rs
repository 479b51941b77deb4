//! What a schedule needs of a lease that it does not hold.

use std::time::{Duration, Instant};

use super::handle::Lease;
use super::request::Request;
use super::timing::SOON;
use crate::core::Terms;
use crate::store::{LockWait, Plan};

impl Lease {
    /// Writes down the terms of a call that takes no lease. They are only for reports and the next
    /// call tries again, so a store that is locked or read-only is no error.
    pub(crate) fn keep_terms(&self, terms: &Terms) {
        let plan = Plan { lock_wait: LockWait::Interruptible, ..Plan::default() };
        _ = self.with_participant(|it| {
            it.update(&plan, |change| {
                change.keep_terms(terms);
                Ok(())
            })
        });
    }
}

impl Request {
    /// The sleeps that make up a pause before this request. They end early if it is cancelled.
    pub(crate) fn naps(&self, pause: Duration) -> impl Iterator<Item = Duration> + use<> {
        let (cancel, started) = (self.cancel.clone(), Instant::now());
        std::iter::from_fn(move || {
            let left = pause.checked_sub(started.elapsed())?;
            cancel.as_ref().map_or(Some(left), |it| (!it.is_cancelled()).then(|| left.min(SOON)))
        })
    }
}
