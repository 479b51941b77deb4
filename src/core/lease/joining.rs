//! The holders that work on a sweep's cycle: one that has the lease alone, or any number of
//! [`Mode::Worker`]s. Who has which item is on the [`Board`](crate::core::Board).

use super::change::{Change, Wake};
use super::holder::Holder;
use super::holding::Claimant;
use super::stopping::Loss;
use crate::core::mode::Mode;
use crate::core::work::run::SweepState;

impl Change<'_> {
    /// The fences of the holders that are not in a hook, oldest first, if the caller's claim may still act. With the record
    /// lost there is no telling whose items are free, so that ends the claim.
    pub fn workers(&mut self, claimant: Claimant<'_>) -> Result<Vec<u64>, Loss> {
        self.verify(claimant)?;
        if self.record.is_incomplete {
            return Err(Loss::Gone);
        }
        Ok(self.record.holders.iter().filter(|it| !it.is_in_hook()).map(|it| it.fence).collect())
    }

    /// Does for the other workers what a waiter would: drops the dead, and has those that are past
    /// their TTL stopped. Returns those that are left.
    pub fn check_on_workers(&mut self, claimant: Claimant<'_>) -> Result<Vec<Holder>, Loss> {
        let (own, now) = (self.verify(claimant)?.fence, self.now);
        self.reap();
        self.order_stop(Loss::Expired, |holder| holder.fence != own && holder.is_expired(&now));
        if self.has_news {
            self.call_next();
        }
        Ok(self.record.holders.iter().filter(|holder| holder.fence != own).cloned().collect())
    }

    /// Has the other workers look at the journal.
    pub fn wake_workers(&mut self) {
        for index in 0..self.record.holders.len() {
            if self.record.holders[index].mode == Mode::Worker {
                self.wake_holder(index, Wake::Now);
            }
        }
    }

    fn has_workers(&self) -> bool {
        self.record.holders.iter().any(|holder| holder.mode == Mode::Worker && !holder.is_in_hook())
    }

    /// Follows the removal of a holder. Any items that it had are free for the workers that remain.
    pub(super) fn leave_sweep(&mut self) {
        let goes_on = self.has_workers();
        match self.record.sweep.as_mut() {
            Some(sweep) if sweep.state != SweepState::Running => {}
            Some(sweep) if !goes_on => sweep.state = SweepState::Interrupted,
            _ => self.wake_workers(),
        }
    }

    /// A cycle completes or fails for all its workers, but is paused or interrupted only by the last.
    pub(super) fn explain_leaving(&mut self, state: SweepState) {
        let is_verdict = matches!(state, SweepState::Completed | SweepState::Failed);
        let sweep = self.record.sweep.as_mut();
        if let Some(sweep) = sweep.filter(|it| is_verdict || it.state == SweepState::Interrupted) {
            sweep.state = state;
        }
    }
}
