//! One transaction on a record: what goes in, what comes out, and the upkeep that all share.
//!
//! A store makes a [`Change`], its caller applies an operation such as [`Change::claim`] or
//! [`Change::release`], and the store then writes the record and carries out the [`Effects`].

use super::decision::Decision;
use super::holder::{Holder, Token, verdict_on};
use super::record::Record;
use super::stopping::{KILL_TIME, Loss};
use super::wait_plan::Obstacle;
use super::waiter::Waiter;
use crate::core::time::{Now, Secs, UNKNOWN_BOOT};
use crate::core::work::run::{Ending, Outcome, RunEntry};

/// What a store knows of a participant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Liveness {
    Alive,
    /// It may be at work, so it is treated as alive.
    Unknown,
    Dead,
}

/// Answers the core's questions about who is alive.
pub(crate) trait Peers {
    /// Asked only of holders that have a process.
    fn holder(&mut self, holder: &Holder) -> Liveness;
    fn waiter(&mut self, waiter: &Waiter) -> Liveness;
    /// Whether a waiter is known to be suspended. It is a hint that exclusion never rests on.
    fn is_frozen(&mut self, waiter: &Waiter) -> bool;
    /// Whether a waiter may not have heard its call, and is not yet late for the look that it has promised.
    fn is_polling(&mut self, waiter: &Waiter) -> bool;
    /// Whether the supervisor of a job that is not dead may be able to act.
    fn is_supervised(&mut self, _: &Holder) -> bool {
        true
    }
    /// Whether anyone holds the lease, going by something other than the record.
    fn anyone_at_work(&mut self) -> bool;
    /// Whether the caller can be sure that it was not evicted before the record was lost.
    fn may_restore(&mut self) -> bool;
}

/// A message to a participant's inbox, in rising urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wake {
    /// Look at the record shortly: what you should be watching has changed.
    Soon,
    /// Look now.
    Now,
    /// Your claim has been taken from you, or will be once your job has stopped.
    Evicted,
}

#[allow(dead_code, reason = "not every system sends one as a byte")]
impl Wake {
    pub fn to_byte(self) -> u8 {
        match self {
            Self::Soon => b'.',
            Self::Now => b'!',
            Self::Evicted => b'x',
        }
    }

    pub fn from_byte(byte: u8) -> Self {
        [Self::Soon, Self::Evicted].into_iter().find(|it| it.to_byte() == byte).unwrap_or(Self::Now)
    }
}

/// What the caller of a change is to the lease afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Participation {
    Outside,
    Waiter,
    /// It has just been granted a claim that lasts as long as its process.
    Holder {
        /// It holds the lease alone, and has no job.
        is_sole_guard: bool,
    },
}

/// What the store must carry out along with the new record.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub wakes: Vec<(Token, Wake)>,
    /// Runs to add to the history.
    pub finished: Vec<RunEntry>,
    /// Participants found dead, whose traces can go.
    pub dead: Vec<Token>,
    /// The caller's participation, unless the operation leaves it as it was.
    pub participation: Option<Participation>,
    /// The caller's claim passed the fence check, so what it asked to write may be written.
    pub may_write: bool,
    /// The caller has taken or changed a detached claim, which must outlast a power cut.
    pub sync: bool,
    /// The account has gained what must outlast a power cut, so its ledger is to be written.
    pub syncs_account: bool,
    /// The lease is to be erased, unless the store has more of it than a record and a history.
    pub is_spent: bool,
}

impl Effects {
    /// Whether the caller has become, or has ceased to be, a holder that lives by its process.
    pub fn holding(&self) -> Option<bool> {
        self.participation
            .map(|participation| matches!(participation, Participation::Holder { .. }))
    }
}

/// A record being changed by the participant `me`. Nothing outside the core can write to it.
pub(crate) struct Change<'a> {
    pub(super) record: &'a mut Record,
    pub(super) now: Now,
    pub(super) peers: &'a mut dyn Peers,
    pub(in crate::core) effects: Effects,
    pub(super) me: Token,
    /// Something has changed that the waiters at the front should see.
    pub(super) has_news: bool,
    /// How long a new holder counts as alive after a heartbeat, if it is to send them.
    pub(in crate::core) lease_timeout: Option<Secs>,
}

impl<'a> Change<'a> {
    pub fn new(record: &'a mut Record, now: Now, peers: &'a mut dyn Peers, me: Token) -> Self {
        let effects = Effects::default();
        Self { record, now, peers, effects, me, has_news: false, lease_timeout: None }
    }

    pub fn record(&self) -> &Record {
        self.record
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn into_effects(self) -> Effects {
        Effects { is_spent: self.is_spent(), ..self.effects }
    }

    /// Drops dead holders and a disable that is over, and repairs times that would never expire.
    pub(super) fn reap(&mut self) {
        let mut index = 0;
        while let Some(holder) = self.record.holders.get_mut(index) {
            repair_stamps(holder, &self.now);
            let is_silent = holder.last_heartbeat().is_some_and(|it| it.has_expired(&self.now));
            let is_anothers = holder.pid().is_some() && holder.token() != Some(self.me);
            if is_anothers && (is_silent || self.peers.holder(holder) == Liveness::Dead) {
                let outcome = holder.stop().map_or(Outcome::Crashed, |stop| stop.reason.into());
                self.effects.dead.extend(holder.token());
                self.remove_holder(index, outcome.into());
            } else {
                index += 1;
            }
        }
        self.lift_past_holds();
        if self.record.is_incomplete && !self.peers.anyone_at_work() {
            self.record.is_incomplete = false;
            self.has_news = true;
        }
    }

    /// Drops everyone who is dead, waiters too.
    pub fn drop_dead(&mut self) {
        self.reap();
        for index in (0..self.record.waiters.len()).rev() {
            self.drop_if_dead(index);
        }
    }

    /// Fails while the record must stay as an older release wrote it, so that a holder under that release can
    /// record its result. One that is past its TTL is stopped as any other is, once its own supervisor has had
    /// the time to do that.
    pub fn check_format(&mut self) -> Result<(), Obstacle> {
        if !self.record.is_older {
            return Ok(());
        }
        self.reap();
        let is_at_work = |holder: &Holder| {
            if let Some(job) = holder.job()
                && self.peers.is_supervised(holder)
            {
                let stop_time = job.grace.get().saturating_add(KILL_TIME);
                let ttl = holder.ttl.map(|ttl| ttl.get().saturating_add(stop_time).into());
                return !Holder { ttl, ..holder.clone() }.is_expired(&self.now);
            }
            holder.token().is_some() && !holder.is_expired(&self.now)
        };
        if self.record.is_incomplete || self.record.holders.iter().any(is_at_work) {
            return Err(Obstacle(self.obstacle(0).0 + ", under an older release"));
        }
        self.record.is_older = false;
        Ok(())
    }

    /// Ends a claim with no success.
    pub(super) fn remove_holder(&mut self, index: usize, ending: Ending) {
        let holder = self.record.holders.remove(index);
        self.has_news = true;
        self.leave_sweep();
        if ending != Ending::Unused {
            self.record_ending(&holder, ending, UNKNOWN_BOOT, false);
        }
    }

    /// Takes the lease from a holder that may still be alive, and tells it.
    pub(super) fn evict(&mut self, index: usize, reason: Loss) {
        self.wake_holder(index, Wake::Evicted);
        self.remove_holder(index, Outcome::from(reason).into());
    }

    pub(super) fn wake_holder(&mut self, index: usize, wake: Wake) {
        let token = self.record.holders[index].token().filter(|token| *token != self.me);
        self.effects.wakes.extend(token.map(|token| (token, wake)));
    }

    /// Returns whether the waiter at `index` was dead.
    pub(super) fn drop_if_dead(&mut self, index: usize) -> bool {
        let waiter = &self.record.waiters[index];
        let dead = waiter.id != self.me && self.peers.waiter(waiter) == Liveness::Dead;
        if dead {
            self.effects.dead.push(self.record.waiters.remove(index).id);
            self.has_news = true;
        }
        dead
    }
}

/// Restarts each of a holder's times that is missing, from another clock or from the future.
fn repair_stamps(holder: &mut Holder, now: &Now) {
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
}
