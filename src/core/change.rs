//! One transaction on a record: what goes in, what comes out, and the upkeep that all share.

use super::holder::verdict_on;
use super::queue::Vetting;
use super::{
    Decision, Heartbeat, Holder, Loss, Now, Outcome, Record, RunEntry, SweepState, Token, Waiter,
};

/// How many holders are asked after by a change that does not depend on the answers. That keeps the
/// dead few, and a waiter finds them for itself.
pub(super) const SAMPLE: usize = 16;

/// What a store knows of a participant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    Alive,
    /// It may be at work, so it is treated as alive.
    Unknown,
    Dead,
}

/// Answers the core's questions about the world. It is asked only what a decision needs, because
/// an answer may cost a system call.
pub(crate) trait Witness {
    /// Asked only of holders that have a process.
    fn holder(&mut self, holder: &Holder) -> Liveness;
    /// A holder's last heartbeat, if that is kept outside the record.
    fn heartbeat(&mut self, _holder: &Holder) -> Option<Heartbeat> {
        None
    }
    fn waiter(&mut self, waiter: &Waiter) -> Liveness;
    /// Whether a waiter is known to be suspended. It is a hint that exclusion never rests on.
    fn is_frozen(&mut self, waiter: &Waiter) -> bool;
    /// Whether a waiter cannot be rung, and is not yet late for the look that it has promised.
    fn is_polling(&mut self, _waiter: &Waiter) -> bool {
        false
    }
    /// Whether a ring costs less than the write by which a waiter says that it has heard one.
    fn are_rings_cheap(&self) -> bool {
        false
    }
    /// Whether a live job has lost its supervisor.
    fn is_orphaned(&mut self, holder: &Holder) -> bool;
    /// Whether anyone holds the lease, going by something other than the record.
    fn anyone_at_work(&mut self) -> bool;
}

/// A message to a participant's doorbell, in rising urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ring {
    /// Your turn has come, behind others. Look within [`LATER`](super::LATER) unless rung again.
    Later,
    /// Look again shortly: what you should be watching has changed.
    Soon,
    /// Look now.
    Now,
    /// Your claim has been taken from you.
    Evicted,
}

/// What the store must carry out along with the new record.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub rings: Vec<(Token, Ring)>,
    /// Runs to add to the history.
    pub finished: Vec<RunEntry>,
    /// Participants found dead, whose traces can go.
    pub dead: Vec<Token>,
    /// Lookouts that were taken on trust. See [`Effects::needs_recall`].
    pub unvetted: Vec<Waiter>,
    /// Whether the caller has become, or has ceased to be, an attached holder.
    pub holding: Option<bool>,
    /// The caller's claim passed the fence check, so what it asked to write may be written.
    pub may_write: bool,
    /// The caller has taken or changed a detached claim, which must outlast a power cut.
    pub sync: bool,
}

impl Effects {
    /// Whether [`Change::recall`] must follow. It can wait until the rings have gone out.
    pub fn needs_recall(&self, witness: &mut dyn Witness) -> bool {
        let is_unfit =
            |waiter| witness.waiter(waiter) == Liveness::Dead || witness.is_frozen(waiter);
        self.unvetted.iter().any(is_unfit)
    }
}

/// A record being changed by the participant `me`.
pub(crate) struct Change<'a> {
    pub record: &'a mut Record,
    pub now: Now,
    pub witness: &'a mut dyn Witness,
    pub effects: Effects,
    pub(super) me: Token,
    /// Something has changed that the waiters at the front should see.
    pub(super) stirred: bool,
    pub(super) vetting: Vetting,
}

impl<'a> Change<'a> {
    pub fn new(record: &'a mut Record, now: Now, witness: &'a mut dyn Witness, me: Token) -> Self {
        for holder in &mut record.holders {
            if let Some(Heartbeat { received, timeout }) = witness.heartbeat(holder) {
                (holder.heartbeat, holder.lease_timeout) = (Some(received), Some(timeout.into()));
            }
        }
        let (effects, vetting) = (Effects::default(), Vetting::Now);
        Self { record, now, witness, effects, me, stirred: false, vetting }
    }

    /// Drops dead holders, and repairs timestamps that would otherwise never expire.
    pub fn reap(&mut self) {
        self.reap_among(usize::MAX);
    }

    /// [`Change::reap`], asking after at most `most` holders, and others the next time.
    pub(super) fn reap_among(&mut self, most: usize) {
        let count = self.record.holders.len();
        let mut chosen = (self.now.steady.micros as u16 as usize..).map(|turn| turn % count < most);
        let mut index = 0;
        while let Some(holder) = self.record.holders.get_mut(index) {
            let now = &self.now;
            let stop = holder.job_mut().and_then(|job| job.stop.as_mut());
            if let Some(stop) = stop.filter(|stop| now.since(stop.since).is_none()) {
                stop.since = now.steady;
            }
            let is_sound = |stamp| verdict_on(stamp, None, now) == Decision::Held;
            if !is_sound(holder.renewed) {
                holder.renewed = Some(now.steady);
            }
            if holder.heartbeat.is_some() && !is_sound(holder.heartbeat) {
                holder.heartbeat = Some(now.steady);
            }
            let silent = holder.last_heartbeat().is_some_and(|last| last.has_expired(now));
            let is_asked = chosen.next() == Some(true);
            match holder.token().filter(|token| *token != self.me) {
                Some(token)
                    if silent || (is_asked && self.witness.holder(holder) == Liveness::Dead) =>
                {
                    let outcome = holder.stop().map_or(Outcome::Crashed, |stop| stop.reason.into());
                    self.effects.dead.push(token);
                    self.remove_holder(index, Some((outcome, None)));
                }
                None if holder.owner().is_some()
                    && self.witness.holder(holder) == Liveness::Dead =>
                {
                    self.remove_holder(index, Some((Outcome::Crashed, None)));
                }
                _ => index += 1,
            }
        }
        if self.record.unlisted && !self.witness.anyone_at_work() {
            self.record.unlisted = false;
            self.stirred = true;
        }
    }

    /// Drops everyone who is dead, for a report on the lease.
    pub fn survey(&mut self) {
        self.reap();
        self.record.unwritten.clone_from(&self.effects.finished);
        for index in (0..self.record.waiters.len()).rev() {
            self.drop_if_dead(index);
        }
    }

    /// Ends a claim, recording its run if it has an outcome and work had begun.
    pub(super) fn remove_holder(&mut self, index: usize, result: Option<(Outcome, Option<u8>)>) {
        let holder = self.record.holders.remove(index);
        self.stirred = true;
        if let Some(sweep) =
            self.record.sweep.as_mut().filter(|sweep| sweep.state == SweepState::Running)
        {
            sweep.state = SweepState::Interrupted;
        }
        if let Some((outcome, exit_code)) = result.filter(|_| !holder.provisional) {
            let run = RunEntry::of(holder.clone(), outcome, exit_code, self.now.wall);
            self.record.runs = self.record.runs.wrapping_add(1);
            if holder.does_the_work() && outcome != Outcome::Released {
                self.record.count(&holder, |results| results.last_run = Some(run.clone()));
                self.record.last_hold = None;
            } else {
                self.record.last_hold = Some(run.clone());
            }
            self.effects.finished.push(run);
        }
    }

    /// Takes the lease from a holder that may still be alive, and tells it.
    pub(super) fn evict(&mut self, index: usize, reason: Loss) {
        self.ring_holder(index, Ring::Evicted);
        self.remove_holder(index, Some((reason.into(), None)));
    }

    pub(super) fn ring_holder(&mut self, index: usize, ring: Ring) {
        let token = self.record.holders[index].token().filter(|token| *token != self.me);
        self.effects.rings.extend(token.map(|token| (token, ring)));
    }

    /// Returns whether the waiter at `index` was dead.
    pub(super) fn drop_if_dead(&mut self, index: usize) -> bool {
        let waiter = &self.record.waiters[index];
        let dead = waiter.id != self.me && self.witness.waiter(waiter) == Liveness::Dead;
        if dead {
            self.effects.dead.push(self.record.waiters.remove(index).id);
            self.stirred = true;
        }
        dead
    }
}
