//! The rules for hooks: one runs under the lease, and each run is reported to one at most.

use super::change::Change;
use super::holder::{Holder, Purpose};
use super::holding::Key;
use super::loss::Loss;
use super::run::{Outcome, Unreported};
use super::time::Secs;

/// The most runs that wait for a hook. The oldest are dropped.
const MAX_UNREPORTED: usize = 16;

impl Holder {
    /// Whether it is a job whose work is over, and whose hook is running.
    pub(super) fn is_in_hook(&self) -> bool {
        self.job().is_some_and(|job| job.is_in_hook)
    }
}

impl Change<'_> {
    /// Notes the end of `holder`'s run. Only its own supervisor gives an `exit_code`.
    pub(super) fn track_reports(
        &mut self,
        holder: &Holder,
        outcome: Outcome,
        exit_code: Option<u32>,
    ) {
        if holder.job().is_none() || holder.purpose == Purpose::Also {
            return;
        }
        let is_unreported = match outcome {
            Outcome::Crashed => true,
            Outcome::Expired | Outcome::Stolen => exit_code.is_none() && !holder.is_in_hook(),
            _ => false,
        };
        let unreported = &mut self.record.unreported;
        if is_unreported {
            unreported.drain(..unreported.len().saturating_sub(MAX_UNREPORTED - 1));
            let (fence, ended_after) = (holder.fence, self.record.fence);
            unreported.push(Unreported { fence, outcome, ended_after });
        } else {
            // This job had its chance to report them, and the news would now be stale.
            unreported.retain(|run| run.ended_after >= holder.fence);
        }
    }

    /// Hands the caller the runs that no hook has been told of. Nobody else will get them.
    pub fn take_unreported(&mut self, key: Key<'_>) -> Result<Vec<Unreported>, Loss> {
        self.verify(key)?;
        Ok(std::mem::take(&mut self.record.unreported))
    }

    /// Keeps the lease for the hook of a job whose work is over, for at most `limit`. An order to
    /// stop has been carried out by then, so it is lifted and its reason is returned.
    pub fn begin_hook(
        &mut self,
        key: Key<'_>,
        limit: Secs,
    ) -> Result<(Holder, Option<Loss>), Loss> {
        let index = self.find(key)?;
        let stop = self.record.holders[index].job_mut().and_then(|job| {
            job.is_in_hook = true;
            job.stop.take()
        });
        Ok((self.renew(key, Some(limit))?, stop.map(|stop| stop.reason)))
    }
}
