//! The order to stop a job, and who carries it out.
//!
//! Expiry, a steal and a forced release all write the same order in the record. The job's supervisor
//! gets a head start, and after that any contender may act on it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::change::{Change, Wake};
use super::holder::{Heartbeat, Holder, Process, StopOrder};
use crate::core::time::Now;
use crate::core::work::run::Outcome;

/// How long a supervisor has to start stopping its own job before a contender steps in.
const HEAD_START: Duration = Duration::from_millis(100);

/// How long killed processes get to go before they count as survivors.
pub(super) const KILL_TIME: Duration = Duration::from_secs(2);

/// The most processes of a stopping job that are added to its claim.
const NOTED_SURVIVORS: usize = 256;

/// What a contender should do now about a job under orders to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopStep {
    /// Leave it to its supervisor.
    Defer,
    Terminate,
    /// It has had TERM; see whether it has gone.
    Await,
    Kill,
    /// It has outlived KILL.
    GiveUp,
}

impl Holder {
    /// The time until this job, which is under orders to stop, is due for KILL.
    pub fn grace_left(&self, now: &Now) -> Duration {
        match self.stop_step(now) {
            Some((StopStep::Terminate | StopStep::Await, Some(left))) => left,
            _ => Duration::ZERO,
        }
    }

    /// The step of this job's stop that is due, and the time until the next.
    pub fn stop_step(&self, now: &Now) -> Option<(StopStep, Option<Duration>)> {
        let (job, stop) = (self.job()?, self.stop()?);
        let kill_at = job.grace.get().max(HEAD_START);
        // A job on another host may hear of the order only at its next heartbeat.
        let delay = self.lease_timeout.map_or(Duration::ZERO, |it| Heartbeat::interval(it.get()));
        let steps = [
            (StopStep::Defer, HEAD_START),
            (if stop.has_had_term { StopStep::Await } else { StopStep::Terminate }, kill_at),
            (StopStep::Kill, kill_at + KILL_TIME + delay),
        ];
        let due = steps
            .into_iter()
            .find_map(|(step, until)| Some((step, Some(now.left(stop.since, until)?))));
        Some(due.unwrap_or((StopStep::GiveUp, None)))
    }
}

impl Change<'_> {
    /// Orders the chosen jobs to stop, and evicts the chosen holders that cannot be stopped.
    pub(super) fn order_stop(&mut self, reason: Loss, chosen: impl Fn(&Holder) -> bool) {
        for index in (0..self.record.holders.len()).rev() {
            let holder = &mut self.record.holders[index];
            if !chosen(holder) || holder.stop().is_some() {
                continue;
            }
            let Some(job) = holder.job_mut() else {
                self.evict(index, reason);
                continue;
            };
            job.stop = Some(StopOrder { reason, since: self.now.steady, has_had_term: false });
            self.wake_holder(index, Wake::Evicted);
            self.has_news = true;
        }
    }

    /// Makes the caller the one who sends TERM to the stopping job with this fence, unless someone
    /// else is, and then returns its claim. The `survivors` are written down, because TERM may end
    /// the parent that alone ties one of them to the job.
    pub fn take_on_term(&mut self, fence: u64, survivors: &[Process]) -> Option<Holder> {
        let holder = self.record.holders.iter_mut().find(|holder| holder.fence == fence)?;
        let job = holder.job_mut()?;
        job.stop.as_mut().filter(|stop| !stop.has_had_term)?.has_had_term = true;
        let unknown = survivors.iter().filter(|survivor| !job.commands.contains(survivor));
        let unknown: Vec<_> = unknown.take(NOTED_SURVIVORS).collect();
        job.commands.extend(unknown);
        Some(holder.clone())
    }

    /// Leaves the sending of TERM to someone else, because the caller's reached nobody.
    pub fn give_back_term(&mut self, fence: u64) {
        let holder = self.record.holders.iter_mut().find(|holder| holder.fence == fence);
        if let Some(stop) = holder.and_then(Holder::job_mut).and_then(|job| job.stop.as_mut()) {
            stop.has_had_term = false;
        }
    }

    /// Ends the claim of a job that was under orders to stop and has been seen to be gone.
    pub fn note_stopped(&mut self, fence: u64) {
        let mut holders = self.record.holders.iter().enumerate();
        if let Some((index, holder)) = holders.find(|(_, holder)| holder.fence == fence)
            && let Some(stop) = holder.stop()
        {
            self.evict(index, stop.reason);
        }
    }
}

/// Why a lease is no longer its holder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Loss {
    /// Its TTL ran out.
    Expired,
    /// Someone stole it, or released it by force.
    Stolen,
    /// A store that hosts share went too long without its heartbeat.
    Silent,
    /// The store has no such claim: it was released already, never granted, or its record is gone.
    Gone,
}

impl Loss {
    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::Expired => "its TTL ran out",
            Self::Stolen => "it was stolen or released by force",
            Self::Silent => "its heartbeat did not reach the store in time",
            Self::Gone => "the store has no such claim",
        }
    }
}

impl From<Loss> for Outcome {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Expired | Loss::Silent => Self::Expired,
            Loss::Stolen => Self::Stolen,
            Loss::Gone => Self::Crashed,
        }
    }
}
