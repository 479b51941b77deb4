//! A whole request: its leases in order of name, then its `flock`. The blocking call and the async
//! one both drive this, and differ only in how they sleep.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::attempt::{Attempt, Timing};
use super::claim::Claim;
use super::flock::Flock;
use super::request::Wait;
use super::stall::{Limits, Stall};
use super::{Guard, Request};
use crate::core::{Ending, Name, PROVISIONAL_TTL, Purpose, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Doorbell, Patience, Plan};
use crate::sys::{self, Reaper};

/// How often claims that are waiting for the rest of their request are renewed.
const KEEP_ALIVE: Duration = PROVISIONAL_TTL.checked_div(3).expect("3 is not zero");

pub(super) struct Acquisition {
    request: Request,
    /// Every lease to take, in order. Empty for a request that is one lease and nothing more.
    names: Vec<Name>,
    /// The id that a request for several things holds them all under.
    token: Token,
    timing: Timing,
    stage: Stage,
    claims: Vec<Claim>,
    renew_at: Option<Instant>,
    /// Present while the last try found a record locked.
    pub stall: Option<Stall>,
}

enum Stage {
    Between,
    Lease(Box<Attempt>),
    Flock(Flock),
}

impl Acquisition {
    pub fn new(request: Request) -> Result<Self> {
        let mut names = request.check()?;
        if !names.is_empty() || request.flock.is_some() {
            names.push(request.lease.key().clone());
            names.sort();
        }
        let limit = if let Wait::For(limit) = request.wait { Some(limit) } else { None };
        let announced = !request.lease.store().is_observed() || !request.waits();
        let timing = Timing { started: Instant::now(), limit, announced };
        Ok(Self {
            request,
            names,
            token: Token::nil(),
            timing,
            stage: Stage::Between,
            claims: Vec::new(),
            renew_at: None,
            stall: None,
        })
    }

    pub fn wait(mut self) -> Result<Guard> {
        loop {
            if let Some(guard) = self.advance(self.patience())? {
                return Ok(guard);
            }
            if self.stall.is_none() {
                sys::wait(self.descriptors(), self.wake_at())
                    .map_err(|cause| Error::os("wait for the lease", cause))?;
            }
        }
    }

    /// How long a thread may block on a locked record without missing its deadline or cancellation.
    pub fn patience(&self) -> Patience {
        let horizon = Instant::now() + Patience::Bounded.stall();
        let is_pressed = self.request.cancel.is_some()
            || self.timing.deadline().is_some_and(|deadline| deadline < horizon);
        if is_pressed && self.request.waits() { Patience::Short } else { Patience::Bounded }
    }

    /// The same for a task, which blocks only to learn who has stalled.
    #[cfg(feature = "tokio")]
    pub fn patience_of_task(&self) -> Patience {
        let is_due = |stall: &Stall| stall.is_due(&self.request, &self.timing);
        if self.stall.as_ref().is_some_and(is_due) { Patience::Short } else { Patience::Brief }
    }

    /// What to sleep on before the next [`Acquisition::advance`].
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let wires = if let Stage::Lease(attempt) = &self.stage { &attempt.wires[..] } else { &[] };
        self.doorbell().map(AsFd::as_fd).into_iter().chain(wires.iter().map(AsFd::as_fd))
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let look =
            if let Stage::Lease(attempt) = &self.stage { Some(attempt.next_look()) } else { None };
        [look, self.timing.next_event(), self.renew_at].into_iter().flatten().min()
    }

    fn doorbell(&self) -> Option<&Doorbell> {
        match &self.stage {
            Stage::Between => None,
            Stage::Lease(attempt) => attempt.doorbell(),
            Stage::Flock(flock) => flock.doorbell(),
        }
    }

    /// Does all that can be done without sleeping. If that leaves a [`Acquisition::stall`], nothing
    /// will wake the caller, which must simply call again.
    pub fn advance(&mut self, patience: Patience) -> Result<Option<Guard>> {
        let (started, stall) = (Instant::now(), self.stall.take());
        let guard = match self.step(patience) {
            Err(error) if error.kind() == ErrorKind::Stalled => {
                let stall = self.stall.insert(stall.unwrap_or(Stall::since(started)));
                if patience != Patience::Brief {
                    stall.endure(error, &self.request, &mut self.timing)?;
                }
                None
            }
            // What was gathered lapsed while this process was frozen, or was stolen.
            Err(error) if matches!(error.kind(), ErrorKind::Lost(_)) && self.request.waits() => {
                self.reset();
                self.advance(patience)?
            }
            Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::TimedOut) => {
                // The leases that were free have turned a caller away too, as their status must show.
                for claim in &mut self.claims {
                    _ = claim.end(Ending::Unused, &[], |change| change.leave(true));
                }
                return Err(error);
            }
            stepped => stepped?,
        };
        if let Some(cancel) = &self.request.cancel {
            cancel.wake_through(self.token, self.doorbell());
        }
        Ok(guard)
    }

    fn step(&mut self, patience: Patience) -> Result<Option<Guard>> {
        match &mut self.stage {
            Stage::Between => {}
            Stage::Lease(attempt) => attempt.listen(),
            Stage::Flock(flock) => _ = flock.doorbell().map(Doorbell::answer),
        }
        loop {
            if self.request.cancel.as_ref().is_some_and(|cancel| cancel.is_cancelled()) {
                let name = self.request.lease.key();
                return Err(Error::new(
                    ErrorKind::Cancelled,
                    format_args!("the request for {name} was cancelled"),
                ));
            }
            let now = Instant::now();
            if self.renew_at.is_some_and(|due| now >= due) {
                self.claims.iter_mut().try_for_each(|claim| claim.renew(None))?;
                self.renew_at = Some(now + KEEP_ALIVE);
            }
            match &mut self.stage {
                Stage::Between if self.claims.len() < self.names.len().max(1) => {
                    self.stage = Stage::Lease(self.next_attempt(now).into())
                }
                Stage::Between => match &self.request.flock {
                    Some(path) => self.stage = Stage::Flock(Flock::open(path, self.request.mode)?),
                    None => return self.complete(None).map(Some),
                },
                Stage::Lease(attempt)
                    if now < attempt.next_look()
                        && self.timing.next_event().is_none_or(|event| now < event) =>
                {
                    return Ok(None);
                }
                Stage::Lease(attempt) => {
                    let looked = attempt.look(&mut self.timing, patience);
                    if looked.as_ref().is_err_and(|error| error.kind() == ErrorKind::Io) {
                        attempt.abandon();
                    }
                    if let Some(mut claim) = looked? {
                        claim.limits = Limits {
                            timeout: self.timing.limit,
                            cancel: self.request.cancel.clone(),
                        };
                        self.claims.push(claim);
                        self.renew_at =
                            self.renew_at.or((!self.names.is_empty()).then(|| now + KEEP_ALIVE));
                        self.stage = Stage::Between;
                    }
                }
                Stage::Flock(flock) => {
                    let lock = flock.take(&self.request, &mut self.timing)?;
                    return lock.map(|lock| self.complete(Some(lock))).transpose();
                }
            }
        }
    }

    fn next_attempt(&mut self, now: Instant) -> Attempt {
        let request = &self.request;
        let Some(name) = self.names.get(self.claims.len()) else {
            let seat = request.lease.take_seat();
            self.token = seat.token;
            let ask = request.ask(seat.token, seat.pid);
            return Attempt::new(request.lease.clone(), seat, ask, now);
        };
        if self.claims.is_empty() {
            self.token = request.lease.store().backend.new_token();
        }
        let lease = request.lease.store().lease_named(name.clone());
        let seat = lease.new_seat(self.token);
        let mut ask = request.ask(seat.token, seat.pid);
        ask.provisional = true;
        if name != request.lease.key() {
            ask.purpose = Purpose::Also;
        }
        ask.also = self.names.iter().filter(|other| *other != name).cloned().collect();
        ask.under.extend(self.claims.iter().map(Claim::link));
        Attempt::new(lease, seat, ask, now)
    }

    fn complete(&mut self, flock: Option<super::flock::Locked>) -> Result<Guard> {
        let (ttl, started) = (self.request.ttl.map(Into::into), self.timing.started);
        for claim in self.claims.iter_mut().filter(|claim| claim.holder.provisional) {
            // Other threads may have started children while the rest was waited for.
            let spared = claim.holder.job().map(|_| Reaper::descendants());
            claim.holder = claim.act(&Plan::default(), |change, key| {
                if let Some((job, spared)) = change.verify(key)?.job_mut().zip(spared.as_ref()) {
                    job.spared.clone_from(spared);
                }
                change.begin(key, ttl, started.elapsed())
            })?;
        }
        self.stage = Stage::Between;
        let mut claims = std::mem::take(&mut self.claims);
        let main = claims.remove(
            self.names.iter().position(|name| name == self.request.lease.key()).unwrap_or(0),
        );
        Ok(Guard::new(main, claims, flock))
    }

    fn reset(&mut self) {
        if let Some(cancel) = &self.request.cancel {
            cancel.wake_through(self.token, None);
        }
        (self.stage, self.renew_at) = (Stage::Between, None);
        self.claims.clear();
    }
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        self.reset();
    }
}
