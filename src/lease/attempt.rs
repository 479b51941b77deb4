//! The wait for one lease, as a state machine that never sleeps itself.

use std::time::{Duration, Instant};

#[cfg(feature = "tokio")]
use super::blocking;
use super::claim::OwnClaim;
use super::handle::Lease;
use super::orphans::{name_orphans, named_jobs};
use super::participant::Participant;
use super::stopping::Stopping;
use super::timing::Timing;
use crate::core::{
    Answer, Change, ClaimRequest, HolderInfo, HolderKind, Loss, MAX_PARTICIPANTS, Name, Now,
    WaitPlan, find_cycle, just_after,
};
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::os::{self, Inbox};
use crate::path::Blockers;
use crate::store::{LockWait, Plan, RECHECK, SOON, Wakeups};

pub(super) struct Attempt {
    lease: Lease,
    /// Handed to the claim once there is one.
    participant: Option<Participant>,
    request: ClaimRequest,
    pub wakeups: Wakeups,
    stopping: Stopping,
    /// It has told of a job that could not be stopped.
    has_warned: bool,
    /// The fence of the last job that had ended when the caller joined the queue.
    queued_after: Option<u64>,
}

impl Attempt {
    pub fn new(lease: Lease, participant: Participant, request: ClaimRequest) -> Self {
        Self {
            lease,
            participant: Some(participant),
            request,
            wakeups: Wakeups::after(Duration::ZERO),
            stopping: Stopping::default(),
            has_warned: false,
            queued_after: None,
        }
    }

    pub fn inbox(&self) -> Option<&Inbox> {
        self.participant.as_ref()?.session.inbox()
    }

    /// Takes in whatever woke the caller.
    pub fn listen(&mut self) {
        self.wakeups.listen(self.inbox().and_then(Inbox::take));
    }

    /// Asks the core. `None` means that the caller is in the queue.
    pub fn try_claim(
        &mut self,
        timing: &mut Timing,
        lock_wait: LockWait,
    ) -> Result<Option<OwnClaim>> {
        let Some(participant) = &mut self.participant else { return Ok(None) };
        let is_first = self.request.queued.is_none();
        let is_last = !is_first && timing.wait.is_over();
        #[cfg(feature = "tokio")]
        if is_first
            && !self.request.waits
            && !blocking::await_releases(self.lease.valid_name(), lock_wait)
        {
            return Err(Error::new(ErrorKind::Stalled, "a release takes time"));
        }
        let held_back = timing.place.as_ref().filter(|_| is_first && timing.was_held_back);
        let held_back = held_back.map(|place| (place, Instant::now()));
        if !is_first {
            self.request.waited = timing.started.elapsed();
        }
        // Other threads may have started children since the request was made.
        if let HolderKind::Job(job) = &mut self.request.kind {
            job.spared = os::descendants();
        }
        let mut older = None;
        let looked = participant.update_any_format(
            &Plan { joins: true, lock_wait, ..Plan::default() },
            |change| {
                older = None;
                if let Err(obstacle) = change.check_format() {
                    let blockers = older.insert(Blockers { obstacle, holders: change.holders() });
                    return Err(timing.wait.refusal(self.lease.valid_name(), blockers.clone()));
                }
                let to_terminate = self.stopping.write_down(change);
                if let Some((place, asked)) = held_back {
                    self.request.waited = place.age(timing.started, asked, change.now().wall);
                }
                let answer = match change.claim(&self.request) {
                    Answer::Wait(plan) if is_last => {
                        change.leave(true);
                        Answer::Busy(plan.obstacle)
                    }
                    answer => answer,
                };
                if is_first && timing.was_held_back {
                    // This errs towards a longer wait, where its place in the queue errs towards a shorter.
                    self.queued_after = Some(last_job_before(change, timing.started.elapsed()));
                } else if is_first && matches!(answer, Answer::Wait(_)) {
                    self.queued_after = Some(last_job_before(change, Duration::ZERO));
                }
                let is_told = match answer {
                    Answer::Busy(_) => true,
                    Answer::Wait(_) => timing.is_time_to_announce(),
                    _ => false,
                };
                let jobs = if is_told { named_jobs(&change.record().holders) } else { Vec::new() };
                let is_listed = match answer {
                    Answer::Wait(_) => timing.wants_holders() || !self.request.waits,
                    _ => is_told,
                };
                let holders = if is_listed { change.holders() } else { Vec::new() };
                Ok((answer, change.now(), to_terminate, jobs, holders))
            },
        );
        if let Some(blockers) = older
            && self.request.waits
            && !timing.wait.is_over()
        {
            // There is no queue to join until the record can be written.
            timing.announce(&self.lease, self.lease.valid_name(), &blockers);
            self.wakeups = Wakeups::after(SOON);
            return Ok(None);
        }
        let (mut answer, now, to_terminate, jobs, holders) = looked?;
        self.stopping.committed(&to_terminate, &now);
        if let Answer::Busy(obstacle) | Answer::Wait(WaitPlan { obstacle, .. }) = &mut answer {
            name_orphans(&mut *participant.session, obstacle, &jobs, &now);
        }
        self.wakeups.deaths.clear();
        self.request.queued = None;
        let name = self.lease.valid_name();
        match answer {
            Answer::Wait(plan) => {
                self.prepare_to_sleep(&plan, holders, now, timing, is_first).map(|()| None)
            }
            Answer::Granted(grant) => Ok(self.participant.take().map(|participant| {
                OwnClaim::new(self.lease.clone(), participant, *grant, self.queued_after)
            })),
            Answer::Busy(obstacle) => {
                Err(timing.wait.refusal(name, Blockers { obstacle, holders }))
            }
            Answer::Superseded => Err(Error::new(
                ErrorKind::Lost(Loss::Stolen),
                format_args!("{name} went to a later thief"),
            )),
            Answer::OwnJob => Err(Error::new(
                ErrorKind::Deadlock,
                format_args!(
                    "deadlock: this is part of the job that holds {name}, so it cannot evict it"
                ),
            )),
            Answer::Full => Err(Error::invalid(format_args!(
                "{name} is at its limit of {MAX_PARTICIPANTS} holders and waiters; try again when some have gone"
            ))),
        }
    }

    fn prepare_to_sleep(
        &mut self,
        plan: &WaitPlan,
        holders: Vec<HolderInfo>,
        now: Now,
        timing: &mut Timing,
        is_first: bool,
    ) -> Result<()> {
        self.request.queued = Some(plan.since);
        if is_first {
            self.lease.explain(format_args!("queued; it is {}", plan.obstacle.0));
            if plan.may_deadlock && self.request.waits {
                self.refuse_cycle()?;
            }
        }
        let blockers = Blockers { obstacle: plan.obstacle.clone(), holders };
        timing.announce(&self.lease, self.lease.valid_name(), &blockers);
        self.wakeups = Wakeups::after(if plan.blind { SOON } else { RECHECK });
        self.wakeups.within(plan.within.map_or(RECHECK, just_after));
        self.see_to_stops(plan, blockers, now, timing)?;
        let Some(participant) = &mut self.participant else { return Ok(()) };
        self.wakeups.add(participant.session.watch(&plan.holders, &plan.waiters));
        Ok(())
    }

    fn see_to_stops(
        &mut self,
        plan: &WaitPlan,
        mut blockers: Blockers,
        now: Now,
        timing: &Timing,
    ) -> Result<()> {
        for holder in &plan.stopping {
            let Some(participant) = &mut self.participant else { break };
            let session = &mut *participant.session;
            let left = self.stopping.advance(&self.lease, session, holder, &now, &mut self.wakeups);
            let Some(survivor) = left else { continue };
            if !self.request.waits {
                self.leave(true);
                blockers.obstacle.0 += &format!("; its job could not be stopped: {survivor}");
                return Err(timing
                    .wait
                    .refusal(self.lease.valid_name(), blockers)
                    .with_hint(Hint::Unstoppable));
            } else if !std::mem::replace(&mut self.has_warned, true) {
                self.lease.warn(format_args!(
                    "the job of {} could not be stopped: {survivor}",
                    self.lease.valid_name()
                ));
            }
        }
        Ok(())
    }

    /// Called once in the queue, so that of two who close a cycle together at least one sees it.
    fn refuse_cycle(&self) -> Result<()> {
        let load =
            |name: &Name| self.lease.store().lease_named(name.clone()).read(|it| it.living()).ok();
        let find = || {
            find_cycle(self.lease.valid_name(), self.participant.as_ref()?.token, |name| {
                Some(load(name)?.record)
            })
        };
        // The records are not read at one instant, so waits that never overlapped can look like a cycle.
        let Some(cycle) = find().and_then(|_| find()) else { return Ok(()) };
        let path: Vec<_> = cycle.iter().map(Name::to_string).collect();
        let message = format!(
            "deadlock: waiting for {} would close the cycle {}, where each lease's holder waits for the next; \
             request the leases together, or outside one another",
            self.lease.valid_name(),
            path.join(" -> ")
        );
        Err(Error::new(ErrorKind::Deadlock, message))
    }

    /// Leaves the queue. If that fails, dropping the participant says the same, as a death.
    fn leave(&mut self, skipped: bool) {
        let Some(participant) = self.participant.take().filter(Participant::is_ours) else {
            return;
        };
        if self.request.queued.is_none() {
            return self.lease.return_participant(participant);
        }
        #[cfg(feature = "tokio")]
        if let Some(runtime) = crate::path::async_runtime() {
            if let Some(rest) =
                leave_queue(&self.lease, participant, LockWait::NonBlocking, skipped)
            {
                let lease = self.lease.clone();
                let leave =
                    move || drop(leave_queue(&lease, rest, LockWait::Interruptible, skipped));
                blocking::hand_off(&runtime, self.lease.valid_name(), leave);
            }
            return;
        }
        leave_queue(&self.lease, participant, LockWait::Interruptible, skipped);
    }

    /// Gives up without another word to a store that has just failed.
    pub fn abandon(&mut self) {
        self.participant = None;
    }
}

/// The fence of the last job that had ended `ago`, or a number that is as good for comparing.
fn last_job_before(change: &Change<'_>, ago: Duration) -> u64 {
    change.record().account.last_run().map_or(0, |run| {
        let is_later = change.now().wall.duration_since(run.finished).unsigned_abs() < ago;
        run.fence.saturating_sub(is_later.into())
    })
}

/// Takes a participant out of the queue. If that fails, it is handed back.
fn leave_queue(
    lease: &Lease,
    mut participant: Participant,
    lock_wait: LockWait,
    skipped: bool,
) -> Option<Participant> {
    let left = participant.update(&Plan { lock_wait, ..Plan::default() }, |change| {
        change.leave(skipped);
        Ok(())
    });
    if left.is_err() {
        return Some(participant);
    }
    lease.return_participant(participant);
    None
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.leave(false);
    }
}
