//! The rules for hooks: one runs under the lease once its run is recorded, and a failure stays owed to a
//! failure hook until one has finished.

use uuid::Uuid;

use crate::core::work::account::{Owed, push_within};
use crate::core::{Change, Claimant, Ending, Holder, Loss, Note, Outcome, RunEntry, Secs};

/// The most runs that wait for a hook. The oldest are dropped.
const MAX_OWED: usize = 16;

impl Change<'_> {
    /// Call it before `run` is added to the account. `stays` if its job goes on to run its own hook.
    pub(super) fn owe_hook(&mut self, holder: &Holder, run: &RunEntry, stays: bool) {
        let Some(job) = holder.job() else { return };
        let is_owed = match run.outcome {
            outcome if outcome.is_success() || outcome == Outcome::Paused => false,
            _ if !holder.purpose.is_own() => false,
            _ if stays => job.has_failure_hook,
            // Only a job's own supervisor gives an exit code.
            Outcome::Crashed | Outcome::Expired | Outcome::Stolen => {
                (run.outcome == Outcome::Crashed || run.exit_code.is_none())
                    && (holder.seat().does_the_work() || job.has_failure_hook)
            }
            _ => false,
        };
        if is_owed {
            let account = self.account();
            let owed = Owed {
                fence: run.fence,
                outcome: run.outcome,
                exit_code: run.exit_code,
                previous: account.last_run().map(|run| run.outcome),
                had_hook: job.has_failure_hook,
                taken_by: stays.then_some(holder.fence),
            };
            push_within(&mut account.owed, owed, MAX_OWED);
        }
    }

    /// Strikes off the run with the fence `told`, of which the caller's hook has been told, and hands
    /// it the next that no other holder has taken.
    pub fn take_owed(
        &mut self,
        claimant: Claimant<'_>,
        told: Option<u64>,
    ) -> Result<Option<Owed>, Loss> {
        let own = self.verify(claimant)?.fence;
        if self.record.account.owed.is_empty() {
            return Ok(None);
        }
        let others: Vec<_> =
            self.record.holders.iter().map(|it| it.fence).filter(|it| *it != own).collect();
        // The ledger may have it as owed.
        self.effects.syncs_account |= told.is_some() && self.record.account.is_scheduled;
        let all = &mut self.account().owed;
        all.retain(|owed| Some(owed.fence) != told);
        let next =
            all.iter_mut().find(|owed| !owed.taken_by.is_some_and(|it| others.contains(&it)));
        Ok(next.map(|owed| {
            owed.taken_by = Some(own);
            *owed
        }))
    }

    /// Records a job's run as [`Change::release`] would, but keeps the lease for at most `limit`. An order to
    /// stop has been carried out by then, so it is lifted and its reason is returned.
    pub fn report(
        &mut self,
        claimant: Claimant<'_>,
        (ending, note): (Ending, Option<Note>),
        boot: Uuid,
        limit: Secs,
    ) -> Result<(Holder, Option<Loss>), Loss> {
        self.reap();
        let index = self.find(claimant)?;
        let loss = self.record_own_ending(index, ending, boot, true);
        if let Some(job) = self.record.holders[index].job_mut() {
            (job.is_in_hook, job.stop) = (true, None);
        }
        self.leave_sweep();
        if loss.is_none() {
            self.allow_writes(note);
        }
        Ok((self.renew(claimant, Some(limit))?, loss))
    }
}
