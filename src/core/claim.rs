//! Asking for a lease.

use std::fmt::Write;
use std::time::Duration;

use super::change::SAMPLE;
use super::holder::Stop;
use super::queue::{Room, Standing, TURN, Vetting};
use super::{
    Change, Decision, Holder, Link, Loss, Mode, Name, Outcome, Purpose, Queued, Rank, Ring,
    RunEntry, Secs, Tie, Token, Waiter,
};

/// The most holders and waiters, together, that a lease takes.
pub(crate) const MAX_PARTICIPANTS: usize = 10_000;

/// The TTL of a claim whose request still waits for something else, so that a frozen waiter does
/// not keep what it has gathered.
pub(crate) const PROVISIONAL_TTL: Duration = Duration::from_secs(6);

/// The most holders that one waiter watches, and that a message names.
const WATCHED: usize = 16;
const NAMED: usize = 3;

/// A request for one lease.
#[derive(Clone, Debug)]
pub(crate) struct Ask {
    pub tie: Tie,
    pub pid: u32,
    pub mode: Mode,
    pub purpose: Purpose,
    pub rank: Rank,
    pub ttl: Option<Secs>,
    pub under: Vec<Link>,
    /// Whether to queue. A request that does not still stays for a stop that would let it in.
    pub waits: bool,
    /// When it joined the queue, once it has. It returns to that place if its entry is lost.
    pub queued: Option<i64>,
    pub waited: Duration,
    /// Present if the claim is to live by heartbeats.
    pub lease_timeout: Option<Secs>,
    pub provisional: bool,
    pub also: Vec<Name>,
    pub host: Option<String>,
    pub program: Option<String>,
    pub label: Option<String>,
}

#[cfg(any(test, fuzzing))]
impl Ask {
    /// A request for an exclusive guard that waits.
    pub fn plain(id: Token, pid: u32) -> Self {
        Self {
            tie: Tie::Guard { id, pid },
            pid,
            mode: Mode::Exclusive,
            purpose: Purpose::Plain,
            rank: Rank::default(),
            ttl: None,
            under: Vec::new(),
            waits: true,
            queued: None,
            waited: Duration::ZERO,
            lease_timeout: None,
            provisional: false,
            also: Vec::new(),
            host: None,
            program: None,
            label: None,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Verdict {
    Granted(Box<Grant>),
    /// The caller is in the queue.
    Wait(Vigil),
    /// The caller is not in the queue, and has been counted as turned away.
    Busy(Obstacle),
    /// A later thief has taken the caller's place.
    Outbid,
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
    pub previous: Option<RunEntry>,
    /// The last run of the lease's own work.
    pub last_job: Option<RunEntry>,
}

/// What a waiter must watch and do until it looks again.
#[derive(Debug)]
pub(crate) struct Vigil {
    pub since: i64,
    /// Look again when any of these dies.
    pub holders: Vec<Holder>,
    pub waiters: Vec<Token>,
    /// Look again after this long at the latest.
    pub within: Option<Duration>,
    /// Some who stand in the way cannot be watched, so look again from time to time.
    pub blind: bool,
    /// Jobs under orders to stop, which the caller must see to.
    pub stopping: Vec<Holder>,
    /// This wait is new and holds up some claim, so it may close a cycle.
    pub entangled: bool,
    pub obstacle: Obstacle,
}

/// Who is in the way, in words that follow the lease's name.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle(pub String);

impl Change<'_> {
    /// Grants the request, queues it or turns it away. Asking again is how a waiter looks.
    pub fn claim(&mut self, ask: &Ask) -> Verdict {
        // Those who share need not know who is dead, unless it comes to a refusal or an eviction.
        let hurry = ask.mode != Mode::Exclusive
            && !self.record.holders.iter().any(|holder| holder.is_displaceable(&self.now));
        self.reap_among(if hurry { SAMPLE } else { usize::MAX });
        if let Some(verdict) = self.own_claim(ask).and_then(|own| self.claim_again(own, ask)) {
            return verdict;
        }
        let is_own_job = |holder: &Holder| {
            holder.job().is_some_and(|job| ask.under.iter().any(|link| link.id == job.id))
        };
        if ask.rank == Rank::Thief && self.record.holders.iter().any(is_own_job) {
            return Verdict::OwnJob;
        }
        let entry = self.place_of(self.me).map(|place| &self.record.waiters[place]);
        let is_new = entry.is_none();
        let was_called = entry.is_some_and(|entry| entry.was_just_called(&self.now));
        let Some(place) = self.enqueue(ask) else { return Verdict::Full };
        match self.record.waiters[place].rank {
            Rank::Outbid => {
                self.leave(true);
                return Verdict::Outbid;
            }
            Rank::Thief => self.depose(Loss::Stolen, |_| true),
            Rank::Priority(_) => {}
        }
        let mut standing = self.standing(hurry);
        if hurry && matches!(standing, Standing::Blocked { .. }) {
            self.reap();
            standing = self.standing(false);
        }
        let (place, is_first) = match standing {
            Standing::Admitted(place) => {
                self.record.waiters.remove(place);
                if was_called && ask.mode == Mode::Exclusive {
                    self.vetting = Vetting::ByCaller;
                }
                return self.grant(ask);
            }
            Standing::Blocked { place, is_first } => (place, is_first),
        };
        let now = self.now;
        self.depose(Loss::Expired, |holder| holder.job().is_some() && holder.is_expired(&now));
        if ask.waits || (is_first && self.stops_would_admit(ask.mode)) {
            if is_new {
                // The waiter behind must watch this one, or nobody would notice its death.
                self.alert(place + 1);
            }
            return Verdict::Wait(self.vigil(ask));
        }
        let obstacle = self.obstacle(place);
        self.record.waiters.remove(place);
        self.leave(true);
        Verdict::Busy(obstacle)
    }

    /// Row 3. An attached claim meets itself only when a store retries a transaction whose first
    /// try had gone through, and no detached id can pass for an attached claim.
    fn own_claim(&self, ask: &Ask) -> Option<usize> {
        let detached = matches!(ask.tie, Tie::Detached { .. });
        self.record.holders.iter().position(|holder| {
            holder.token().is_none() == detached
                && holder.decide(&ask.tie.id(), &self.now) == Decision::Mine
        })
    }

    /// Settles a request from an id that holds the lease already, unless it must queue or steal.
    ///
    /// Another mode is a new grant, which needs room beside the other holders. It passes the queue,
    /// since those in it may be waiting for the claim that it replaces.
    fn claim_again(&mut self, own: usize, ask: &Ask) -> Option<Verdict> {
        let holders = &self.record.holders;
        if holders[own].mode == ask.mode {
            return Some(self.proceed(own, ask));
        }
        let others = || {
            let others = holders.iter().filter(|holder| holder.fence != holders[own].fence);
            others.filter(|holder| !holder.is_displaceable(&self.now))
        };
        if Room::holding(others().map(|holder| holder.mode)).admits(ask.mode)
            && !self.record.unlisted
        {
            self.remove_holder(own, Some((Outcome::Released, None)));
            self.record.waiters.retain(|waiter| waiter.id != self.me);
            return Some(self.grant(ask));
        }
        // Two holders that each wait for the other to leave would wait for good.
        let waits_too = |holder: &Holder| {
            let mut waiters = self.record.waiters.iter();
            waiters.any(|waiter| waiter.alias.as_deref() == Some(&holder.tie.id()))
        };
        let is_stuck = ask.rank != Rank::Thief && ask.queued.is_none() && others().any(waits_too);
        is_stuck.then(|| {
            self.leave(true);
            Verdict::Busy(self.obstacle(0))
        })
    }

    fn proceed(&mut self, index: usize, ask: &Ask) -> Verdict {
        let holder = &mut self.record.holders[index];
        (holder.renewed, holder.ttl) = (Some(self.now.steady), ask.ttl);
        if holder.token().is_none() {
            holder.tie = ask.tie.clone();
        }
        let holder = holder.clone();
        self.stirred = true;
        self.leave(false);
        self.granted(holder, true)
    }

    /// Finds or makes the caller's place in the queue, unless the lease is full.
    fn enqueue(&mut self, ask: &Ask) -> Option<usize> {
        if let Some(place) = self.place_of(self.me) {
            let waiter = &mut *self.record.waiters[place];
            (waiter.turn, waiter.deferred, waiter.alerted) = (None, false, false);
            return Some(place);
        }
        let is_full = |change: &Self| {
            change.record.holders.len() + change.record.waiters.len() >= MAX_PARTICIPANTS
        };
        if is_full(self) {
            self.survey();
            if is_full(self) {
                return None;
            }
        }
        if ask.rank == Rank::Thief {
            for rival in self.record.waiters.iter_mut().filter(|waiter| waiter.rank == Rank::Thief)
            {
                rival.rank = Rank::Outbid;
                self.effects.rings.push((rival.id, Ring::Now));
            }
        }
        // A holder that waits to change its mode goes first, where it hears of every release.
        let rank = self.own_claim(ask).map_or(ask.rank, |_| ask.rank.max(Rank::Priority(i32::MAX)));
        let is_behind = |other: &Queued| {
            other.rank < rank
                || (other.rank == rank && ask.queued.is_some_and(|since| other.since > since))
        };
        let place =
            self.record.waiters.iter().position(is_behind).unwrap_or(self.record.waiters.len());
        let waiter = Waiter {
            id: self.me,
            pid: ask.pid,
            since: ask.queued.unwrap_or_else(|| self.now.wall.as_microsecond()),
            mode: ask.mode,
            rank,
            alias: if let Tie::Detached { id, .. } = &ask.tie { Some(id.clone()) } else { None },
            under: ask.under.clone(),
            turn: None,
            deferred: false,
            alerted: false,
        };
        self.record.waiters.insert(place, waiter.into());
        Some(place)
    }

    /// Orders the chosen jobs to stop, and evicts the chosen holders that cannot be stopped.
    pub(super) fn depose(&mut self, reason: Loss, chosen: impl Fn(&Holder) -> bool) {
        for index in (0..self.record.holders.len()).rev() {
            let holder = &mut self.record.holders[index];
            if !chosen(holder) || holder.stop().is_some() {
                continue;
            }
            let Some(job) = holder.job_mut() else {
                self.evict(index, reason);
                continue;
            };
            job.stop = Some(Stop { reason, since: self.now.steady, warned: false });
            self.ring_holder(index, Ring::Evicted);
            self.stirred = true;
        }
    }

    fn stops_would_admit(&self, mode: Mode) -> bool {
        let holders = &self.record.holders;
        let staying = holders
            .iter()
            .filter(|holder| holder.stop().is_none() && !holder.is_expired(&self.now));
        let called = self.record.waiters.iter().take_while(|waiter| waiter.id != self.me);
        let called =
            called.filter(|waiter| !waiter.is_passed_over(&self.now)).map(|waiter| waiter.mode);
        !self.record.unlisted
            && Room::holding(staying.map(|holder| holder.mode).chain(called)).admits(mode)
    }

    fn grant(&mut self, ask: &Ask) -> Verdict {
        // An expired claim stays renewable until someone needs its room.
        while !Room::holding(self.record.holders.iter().map(|holder| holder.mode)).admits(ask.mode)
            && let Some(index) =
                self.record.holders.iter().position(|holder| holder.is_displaceable(&self.now))
        {
            self.evict(index, Loss::Expired);
        }
        let holder = Holder {
            tie: ask.tie.clone(),
            fence: self.record.next_fence(self.now.wall),
            mode: ask.mode,
            purpose: ask.purpose,
            since: self.now.wall,
            waited: ask.waited.into(),
            ttl: if ask.provisional { Some(PROVISIONAL_TTL.into()) } else { ask.ttl },
            renewed: Some(self.now.steady),
            heartbeat: ask.lease_timeout.map(|_| self.now.steady),
            lease_timeout: ask.lease_timeout,
            provisional: ask.provisional,
            also: ask.also.clone(),
            host: ask.host.clone(),
            program: ask.program.clone(),
            label: ask.label.clone(),
        };
        self.record.holders.push(holder.clone());
        if !ask.provisional {
            self.record.busy_skips = 0;
        }
        self.stirred = true;
        self.call_next_after(Some(ask.mode));
        self.granted(holder, false)
    }

    fn granted(&mut self, holder: Holder, proceeded: bool) -> Verdict {
        self.effects.holding = holder.token().map(|_| true);
        self.effects.sync = holder.token().is_none();
        Verdict::Granted(Box::new(Grant {
            holder,
            proceeded,
            previous: self.record.last_run().cloned(),
            last_job: self.record.jobs.last_run.clone(),
        }))
    }

    fn vigil(&mut self, ask: &Ask) -> Vigil {
        while let Some(ahead) = self.place_of(self.me).and_then(|place| place.checked_sub(1))
            && self.drop_if_dead(ahead)
        {}
        let behind_lookouts = self.call_next();
        let place = self.place_of(self.me).unwrap_or_default();
        let (record, now) = (&*self.record, &self.now);
        let (me, ahead) = (&record.waiters[place], &record.waiters[..place]);
        let mut vigil = Vigil {
            since: me.since,
            holders: Vec::new(),
            waiters: ahead.last().map(|waiter| waiter.id).into_iter().collect(),
            within: None,
            blind: false,
            stopping: Vec::new(),
            entangled: ask.queued.is_none()
                && record.waiters[place..].iter().any(|waiter| !waiter.under.is_empty()),
            obstacle: self.obstacle(place),
        };
        if place < behind_lookouts {
            let attached = record.holders.iter().filter(|holder| holder.pid().is_some());
            vigil.holders = attached.clone().take(WATCHED).cloned().collect();
            // An exclusive waiter needs them all gone, so it loses nothing by watching only some.
            vigil.blind =
                record.unlisted || (me.mode != Mode::Exclusive && attached.count() > WATCHED);
            vigil.stopping =
                record.holders.iter().filter(|holder| holder.stop().is_some()).cloned().collect();
            let turns = ahead.iter().filter_map(|waiter| now.left(waiter.turn?, TURN));
            vigil.within = record
                .holders
                .iter()
                .filter_map(|holder| holder.next_deadline(now))
                .chain(turns)
                .min();
        }
        vigil
    }

    /// Who keeps the lease from a caller with `ahead` waiters before it.
    pub fn obstacle(&self, ahead: usize) -> Obstacle {
        let holders = &self.record.holders;
        let named: Vec<_> = holders
            .iter()
            .take(NAMED)
            .map(|holder| holder.describe(&self.now).to_string())
            .collect();
        let mut text = match self.record.waiters[..ahead].first() {
            _ if !named.is_empty() => format!("held by {}", named.join(", ")),
            _ if self.record.unlisted => {
                "held by a process that is still at work, whose record was lost".into()
            }
            Some(next) => format!("being handed to a waiter (pid {})", next.pid),
            None => "being handed over".into(),
        };
        if holders.len() > NAMED {
            _ = write!(text, " and {} more", holders.len() - NAMED);
        }
        if ahead > 0 {
            _ = write!(text, ", with {ahead} waiting");
        }
        Obstacle(text)
    }
}
