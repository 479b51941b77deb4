//! Asking for a lease.

use std::time::Duration;

use super::change::{Participation, Wake};
use super::record::MAX_PARTICIPANTS;
use crate::core::mode::{Room, Seat};
use crate::core::work::account::Followed;
use crate::core::{
    Change, ClaimRef, Decision, Ephemeral, Holder, HolderKind, Loss, Mode, Name, Obstacle, Outcome,
    Purpose, Queued, Rank, RunEntry, Secs, Terms, WaitPlan, Waiter,
};

/// The TTL of a claim whose request still waits for something else, so that a frozen waiter does
/// not keep what it has gathered.
pub(crate) const PROVISIONAL_TTL: Duration = Duration::from_secs(6);

/// A request for one lease.
#[derive(Clone, Debug)]
pub(crate) struct ClaimRequest {
    pub kind: HolderKind,
    pub pid: u32,
    pub mode: Mode,
    pub purpose: Purpose,
    pub rank: Rank,
    pub ttl: Option<Secs>,
    pub under: Vec<ClaimRef>,
    /// Whether to queue. A request that does not still stays for a stop that would let it in.
    pub waits: bool,
    /// When it joined the queue, once it has. It returns to that place if its entry is lost.
    pub queued: Option<i64>,
    pub waited: Duration,
    pub provisional: bool,
    pub ephemeral: Ephemeral,
    pub also: Vec<Name>,
    pub host: Option<String>,
    pub program: Option<String>,
    pub label: Option<String>,
    /// How the lease's work is being called for, if this request is for that.
    pub terms: Option<Terms>,
}

impl ClaimRequest {
    fn seat(&self) -> Seat {
        Seat(self.mode, self.purpose)
    }
}

#[derive(Debug)]
pub(crate) enum Answer {
    Granted(Box<Grant>),
    /// The caller is in the queue.
    Wait(WaitPlan),
    /// The caller is not in the queue, and has been counted as turned away.
    Busy(Obstacle),
    /// A later steal has taken the caller's place.
    Superseded,
    /// The caller would steal from a job that it is part of.
    OwnJob,
    /// The lease has [`MAX_PARTICIPANTS`] already.
    Full,
}

#[derive(Debug)]
pub(crate) struct Grant {
    pub holder: Holder,
    /// The caller held the lease already, under this id.
    pub proceeded: bool,
    /// The last run of the lease's own work.
    pub previous: Option<RunEntry>,
}

impl Change<'_> {
    /// Grants the request, queues it or turns it away. Asking again is how a waiter looks.
    pub fn claim(&mut self, request: &ClaimRequest) -> Answer {
        self.reap();
        // Waiters with different terms would otherwise undo each other's at every look.
        if let Some(terms) = request.terms.as_ref()
            && request.queued.is_none()
        {
            self.keep_terms(terms);
        }
        if let Some(answer) = self.own_claim(request).and_then(|own| self.claim_again(own, request))
        {
            return answer;
        }
        let is_own_job = |holder: &Holder| {
            holder.job().is_some_and(|job| request.under.iter().any(|link| link.id == job.id))
        };
        if request.rank == Rank::Steal && self.record.holders.iter().any(is_own_job) {
            return Answer::OwnJob;
        }
        let is_barred = self.record.disabled().is_some() && request.purpose != Purpose::Evicts;
        if request.rank == Rank::Steal && is_barred {
            self.leave(true);
            return Answer::Busy(self.obstacle(0));
        }
        let is_new = self.place_of(self.me).is_none();
        let Some(place) = self.enqueue(request) else { return Answer::Full };
        match self.record.waiters[place].rank {
            Rank::Superseded => {
                self.leave(true);
                return Answer::Superseded;
            }
            Rank::Steal => self.order_stop(Loss::Stolen, |holder| !holder.is_in_hook()),
            Rank::Priority(_) => {}
        }
        let (me, now) = (self.me, self.now);
        let (reached, is_admitted) = self.walk(|waiter| waiter.id == me);
        let place = self.place_of(me).unwrap_or_default();
        if is_admitted {
            self.record.waiters.remove(place);
            return self.grant(request);
        }
        let is_first = place == reached;
        self.order_stop(Loss::Expired, |holder| holder.job().is_some() && holder.is_expired(&now));
        if request.waits || (is_first && !is_barred && self.stops_would_admit(place)) {
            if is_new {
                // The waiter behind must watch this one, or nobody would notice its death.
                self.alert(place + 1);
            }
            self.effects.participation = Some(Participation::Waiter);
            return Answer::Wait(self.plan(request.queued.is_none()));
        }
        let obstacle = self.obstacle(place);
        self.record.waiters.remove(place);
        self.leave(true);
        Answer::Busy(obstacle)
    }

    /// The claim that the caller has already, if any. A process finds one of its own only when a
    /// store repeats a transaction that had gone through. A detached id never matches a process's.
    fn own_claim(&self, request: &ClaimRequest) -> Option<usize> {
        let detached = matches!(request.kind, HolderKind::Detached { .. });
        // The death of a second owner must not end the claim of one that lives.
        let has_another_owner = |holder: &Holder| {
            matches!(request.kind, HolderKind::Detached { owner: Some(owner), .. }
                if holder.owner().is_some_and(|present| present != owner))
        };
        self.record.holders.iter().position(|holder| {
            holder.token().is_none() == detached
                && !has_another_owner(holder)
                && holder.decide(&request.kind.id(), &self.now) == Decision::Mine
        })
    }

    /// Settles a request from an id that holds the lease already, unless it must queue or steal.
    ///
    /// Another mode is a new grant, which needs room beside the other holders. It passes the queue,
    /// since those in it may be waiting for the claim that it replaces.
    fn claim_again(&mut self, own: usize, request: &ClaimRequest) -> Option<Answer> {
        let holders = &self.record.holders;
        if holders[own].mode == request.mode {
            return Some(self.proceed(own, request));
        }
        let others = || {
            let others = holders.iter().filter(|holder| holder.fence != holders[own].fence);
            others.filter(|holder| !holder.is_displaceable(&self.now))
        };
        if Room::holding(others().map(Holder::seat)).admits(request.seat())
            && !self.record.is_incomplete
        {
            self.remove_holder(own, Outcome::Released.into());
            self.record.waiters.retain(|waiter| waiter.id != self.me);
            return Some(self.grant(request));
        }
        // Two holders that each wait for the other to leave would wait for good.
        let waits_too = |holder: &Holder| {
            let mut waiters = self.record.waiters.iter();
            waiters.any(|waiter| waiter.alias.as_deref() == Some(&holder.kind.id()))
        };
        let is_stuck =
            request.rank != Rank::Steal && request.queued.is_none() && others().any(waits_too);
        is_stuck.then(|| {
            self.leave(true);
            Answer::Busy(self.obstacle(0))
        })
    }

    fn proceed(&mut self, index: usize, request: &ClaimRequest) -> Answer {
        let holder = &mut self.record.holders[index];
        (holder.renewed, holder.ttl) = (Some(self.now.steady), request.ttl);
        if holder.token().is_none() {
            holder.kind = request.kind.clone();
        }
        let holder = holder.clone();
        self.has_news = true;
        self.leave(false);
        self.granted(holder, true)
    }

    /// Finds or makes the caller's place in the queue, unless the lease is full.
    fn enqueue(&mut self, request: &ClaimRequest) -> Option<usize> {
        if let Some(place) = self.place_of(self.me) {
            let waiter = &mut *self.record.waiters[place];
            (waiter.turn, waiter.alerted) = (None, false);
            return Some(place);
        }
        let is_full = |change: &Self| {
            change.record.holders.len() + change.record.waiters.len() >= MAX_PARTICIPANTS
        };
        if is_full(self) {
            self.drop_dead();
            if is_full(self) {
                return None;
            }
        }
        if request.rank == Rank::Steal {
            for rival in self.record.waiters.iter_mut().filter(|waiter| waiter.rank == Rank::Steal)
            {
                rival.rank = Rank::Superseded;
                self.effects.wakes.push((rival.id, Wake::Now));
            }
        }
        // A holder that waits to change its mode goes first, where it hears of every release.
        let rank = self
            .own_claim(request)
            .map_or(request.rank, |_| request.rank.max(Rank::Priority(i32::MAX)));
        // One that has waited elsewhere goes where it would be had it joined then.
        let (now, waited) = (self.now.wall.as_microsecond(), request.waited.as_micros() as i64);
        let arrived = request.queued.or((waited > 0).then(|| now - waited));
        let is_behind = |other: &Queued| {
            other.rank < rank
                || (other.rank == rank && arrived.is_some_and(|since| other.since > since))
        };
        let last_ahead = self.record.waiters.iter().rposition(|other| !is_behind(other));
        let place = last_ahead.map_or(0, |place| place + 1);
        let waiter = Waiter {
            id: self.me,
            pid: request.pid,
            since: arrived.unwrap_or(now),
            mode: request.mode,
            purpose: request.purpose,
            rank,
            alias: if let HolderKind::Detached { id, .. } = &request.kind {
                Some(id.clone())
            } else {
                None
            },
            under: request.under.clone(),
            turn: None,
            alerted: false,
        };
        self.record.waiters.insert(place, waiter.into());
        Some(place)
    }

    fn stops_would_admit(&self, place: usize) -> bool {
        let (holders, waiters) = (&self.record.holders, &self.record.waiters);
        let steals = waiters[place].rank == Rank::Steal;
        let staying = holders
            .iter()
            .filter(|holder| !(steals && holder.is_in_hook()))
            .filter(|holder| holder.stop().is_none() && !holder.is_expired(&self.now));
        let ahead = waiters[..place].iter().filter(|waiter| !waiter.is_passed_over(&self.now));
        let called = ahead.map(|waiter| waiter.seat());
        !self.record.is_incomplete
            && Room::holding(staying.map(Holder::seat).chain(called)).admits(waiters[place].seat())
    }

    fn grant(&mut self, request: &ClaimRequest) -> Answer {
        // An expired claim stays renewable until someone needs its room.
        while !Room::holding(self.record.holders.iter().map(Holder::seat)).admits(request.seat())
            && let Some(index) =
                self.record.holders.iter().position(|holder| holder.is_displaceable(&self.now))
        {
            self.evict(index, Loss::Expired);
        }
        let is_detached = matches!(request.kind, HolderKind::Detached { .. });
        let lease_timeout = self.lease_timeout.filter(|_| !is_detached);
        let holder = Holder {
            kind: request.kind.clone(),
            fence: self.record.next_fence(self.now.wall),
            mode: request.mode,
            slot: matches!(request.mode, Mode::Slots(_)).then(|| self.free_slot()),
            purpose: request.purpose,
            since: self.now.wall,
            granted: self.now.steady.micros,
            waited: request.waited.into(),
            ttl: if request.provisional { Some(PROVISIONAL_TTL.into()) } else { request.ttl },
            renewed: Some(self.now.steady),
            heartbeat: lease_timeout.map(|_| self.now.steady),
            lease_timeout,
            provisional: request.provisional,
            also: request.also.clone(),
            followed: Followed::new(),
            host: request.host.clone(),
            program: request.program.clone(),
            label: request.label.clone(),
        };
        self.record.holders.push(holder.clone());
        if request.purpose != Purpose::Evicts {
            self.record.ephemeral = request.ephemeral;
        }
        if !request.provisional {
            self.record.busy_skips = 0;
        }
        self.has_news = true;
        self.call_next();
        self.granted(holder, false)
    }

    fn free_slot(&self) -> u32 {
        let mut taken: Vec<_> = self.record.holders.iter().filter_map(|it| it.slot).collect();
        taken.sort_unstable();
        taken.into_iter().fold(0, |free, slot| free + u32::from(slot == free))
    }

    fn granted(&mut self, holder: Holder, proceeded: bool) -> Answer {
        let is_sole_guard = holder.mode == Mode::Exclusive && holder.job().is_none();
        let participation = holder
            .token()
            .map_or(Participation::Outside, |_| Participation::Holder { is_sole_guard });
        self.effects.participation = Some(participation);
        self.effects.sync = holder.token().is_none();
        Answer::Granted(Box::new(Grant {
            holder,
            proceeded,
            previous: self.record.account.last_run().cloned(),
        }))
    }
}
