//! What a schedule needs of a lease that it does not hold.

use std::time::{Duration, Instant};

use super::handle::Lease;
use super::request::Request;
use super::timing::SOON;
use crate::core::Terms;
use crate::error::Result;
use crate::store::{LockWait, Plan};

impl Lease {
    /// Writes down the terms of a call that has not asked for the lease. Unless they must be `lasting`, they
    /// are only for reports and the next call tries again, so a store that is locked or read-only is no error.
    pub(crate) fn keep_terms(&self, terms: &Terms, lasting: bool) -> Result<()> {
        let lock_wait = if lasting { LockWait::Normal } else { LockWait::Interruptible };
        let kept = self.with_participant(|it| {
            it.update(&Plan { lock_wait, ..Plan::default() }, |change| {
                if lasting {
                    change.keep_lasting_terms(terms)
                } else {
                    change.keep_terms(terms)
                }
                Ok(())
            })
        });
        if lasting { kept } else { Ok(()) }
    }

    /// Writes down that work which had failed has been found done, if the store lets it.
    pub(crate) fn note_done(&self, is_scheduled: bool) {
        let plan = Plan { lock_wait: LockWait::Interruptible, ..Plan::default() };
        _ = self.with_participant(|it| {
            it.update(&plan, |change| {
                change.note_done(is_scheduled);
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
