//! The wait for one lease, as a state machine that never sleeps itself.

use std::time::{Duration, Instant};

use super::Lease;
use super::claim::Claim;
use super::handle::Seat;
use super::orphans::{name_orphans, named_jobs};
use super::stopper::Stopper;
use crate::core::{
    Ask, LATER, Loss, MAX_PARTICIPANTS, Name, Now, Obstacle, Ring, Tie, Verdict, Vigil, find_cycle,
    format_duration,
};
use crate::error::{Error, ErrorKind, Result};
use crate::notice::NoticeKind;
use crate::store::{Doorbell, PATROL, Patience, Plan, Wire};
use crate::sys::Reaper;

/// How long a waiter may put off a look that is not for its own turn, or go without one while it
/// cannot watch someone.
pub(super) const SOON: Duration = Duration::from_millis(100);

/// How long a wait lasts before it is announced.
pub(super) const ANNOUNCE: Duration = Duration::from_secs(1);

/// When a wait began, and how long it may last.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub started: Instant,
    pub limit: Option<Duration>,
    /// The wait has been announced, or need not be.
    pub announced: bool,
}

impl Timing {
    pub fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.limit?)
    }

    pub fn is_over(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The next moment at which the waiter has something to say or must give up.
    pub fn next_event(&self) -> Option<Instant> {
        (!self.announced).then(|| self.started + ANNOUNCE).into_iter().chain(self.deadline()).min()
    }

    fn is_time_to_announce(&self) -> bool {
        !self.announced && self.started.elapsed() >= ANNOUNCE
    }

    pub fn announce(
        &mut self,
        lease: &Lease,
        what: impl std::fmt::Display,
        Obstacle(who): &Obstacle,
    ) {
        if self.is_time_to_announce() {
            self.announced = true;
            lease
                .store()
                .tell(NoticeKind::Waiting, format_args!("waiting for {what}, which is {who}"));
        }
    }

    /// The error for a caller that will not wait any longer for `what`.
    pub fn refusal(&self, what: impl std::fmt::Display, Obstacle(who): &Obstacle) -> Error {
        match self.limit {
            Some(limit) => Error::new(
                ErrorKind::TimedOut,
                format_args!("gave up after {}: {what} is {who}", format_duration(limit)),
            ),
            None => Error::new(ErrorKind::Busy, format_args!("busy: {what} is {who}")),
        }
    }
}

pub(super) struct Attempt {
    lease: Lease,
    /// Handed to the claim once there is one.
    seat: Option<Seat>,
    ask: Ask,
    next_look: Instant,
    pub wires: Vec<Wire>,
    stopper: Stopper,
    /// The fence of the last job that had ended when the caller joined the queue.
    queued_after: Option<u64>,
}

impl Attempt {
    pub fn new(lease: Lease, seat: Seat, ask: Ask, now: Instant) -> Self {
        Self {
            lease,
            seat: Some(seat),
            ask,
            next_look: now,
            wires: Vec::new(),
            stopper: Stopper::default(),
            queued_after: None,
        }
    }

    pub fn doorbell(&self) -> Option<&Doorbell> {
        self.seat.as_ref()?.session.doorbell()
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    /// Takes in whatever woke the caller.
    pub fn listen(&mut self) {
        let mut news = self.doorbell().and_then(Doorbell::answer);
        self.wires
            .retain(|wire| wire.tripped().inspect(|ring| news = news.max(Some(*ring))).is_none());
        match news {
            Some(Ring::Later) => self.look_within(LATER),
            Some(Ring::Soon) => self.look_within(SOON),
            Some(Ring::Now | Ring::Evicted) => self.look_within(Duration::ZERO),
            None => {}
        }
    }

    fn look_within(&mut self, delay: Duration) {
        self.next_look = self.next_look.min(Instant::now() + delay);
    }

    /// Asks the core. `None` means that the caller is in the queue.
    pub fn look(&mut self, timing: &mut Timing, patience: Patience) -> Result<Option<Claim>> {
        let Some(seat) = &mut self.seat else { return Ok(None) };
        let is_first = self.ask.queued.is_none();
        let is_last = !is_first && timing.is_over();
        if !is_first {
            self.ask.waited = timing.started.elapsed();
        }
        // Other threads may have started children since the request was made.
        if let Tie::Job(job) = &mut self.ask.tie {
            job.spared = Reaper::descendants();
        }
        let (mut verdict, now, to_warn, jobs) =
            seat.session.update(&Plan { attend: true, patience, writes: &[] }, |change| {
                let to_warn = self.stopper.write_down(change);
                let verdict = match change.claim(&self.ask) {
                    Verdict::Wait(vigil) if is_last => {
                        change.leave(true);
                        Verdict::Busy(vigil.obstacle)
                    }
                    verdict => verdict,
                };
                if is_first && matches!(verdict, Verdict::Wait(_)) {
                    let last_job = change.record.jobs.last_run.as_ref();
                    self.queued_after = Some(last_job.map_or(0, |run| run.fence));
                }
                let is_told = match verdict {
                    Verdict::Busy(_) => true,
                    Verdict::Wait(_) => timing.is_time_to_announce(),
                    _ => false,
                };
                let jobs = if is_told { named_jobs(&change.record.holders) } else { Vec::new() };
                Ok((verdict, change.now, to_warn, jobs))
            })?;
        self.lease.report_repair(seat);
        self.stopper.warn(&self.lease, &mut *seat.session, &to_warn, &now);
        if let Verdict::Busy(obstacle) | Verdict::Wait(Vigil { obstacle, .. }) = &mut verdict {
            name_orphans(&mut *seat.session, obstacle, &jobs, &now);
        }
        self.wires.clear();
        self.ask.queued = None;
        let name = self.lease.key();
        match verdict {
            Verdict::Wait(vigil) => self.keep(&vigil, now, timing, is_first).map(|()| None),
            Verdict::Granted(grant) => Ok(self
                .seat
                .take()
                .map(|seat| Claim::new(self.lease.clone(), seat, *grant, self.queued_after))),
            Verdict::Busy(obstacle) => Err(timing.refusal(name, &obstacle)),
            Verdict::Outbid => Err(Error::new(
                ErrorKind::Lost(Loss::Stolen),
                format_args!("{name} went to a later thief"),
            )),
            Verdict::OwnJob => Err(Error::new(
                ErrorKind::Deadlock,
                format_args!(
                    "deadlock: this is part of the job that holds {name}, so it cannot evict it"
                ),
            )),
            Verdict::Full => Err(Error::invalid(format_args!(
                "{name} is at its limit of {MAX_PARTICIPANTS} holders and waiters; try again when some have gone"
            ))),
        }
    }

    /// Gets ready to sleep.
    fn keep(&mut self, vigil: &Vigil, now: Now, timing: &mut Timing, is_first: bool) -> Result<()> {
        self.ask.queued = Some(vigil.since);
        if is_first {
            self.lease.explain(format_args!("queued; it is {}", vigil.obstacle.0));
            if vigil.entangled && self.ask.waits {
                self.refuse_cycle()?;
            }
        }
        timing.announce(&self.lease, self.lease.key(), &vigil.obstacle);
        self.next_look = Instant::now() + PATROL;
        // A TTL has run out only once it is strictly past.
        self.look_within(vigil.within.map_or(PATROL, |left| left + Duration::from_micros(1)));
        self.see_to_stops(vigil, now, timing)?;
        let Some(seat) = &mut self.seat else { return Ok(()) };
        let watch = seat.session.watch(&vigil.holders, &vigil.waiters);
        self.wires.extend(watch.wires);
        if watch.stale {
            self.look_within(Duration::ZERO);
        } else if watch.blind || vigil.blind {
            self.look_within(SOON);
        }
        Ok(())
    }

    fn see_to_stops(&mut self, vigil: &Vigil, now: Now, timing: &Timing) -> Result<()> {
        for holder in &vigil.stopping {
            let Some(seat) = &mut self.seat else { break };
            let chase = self.stopper.chase(&self.lease, &mut *seat.session, holder, &now);
            self.wires.extend(chase.wires);
            self.look_within(chase.within);
            if let Some(survivor) = chase.hopeless.filter(|_| !self.ask.waits) {
                self.leave(true);
                let why = format!("{}; its job could not be stopped: {survivor}", vigil.obstacle.0);
                return Err(timing.refusal(self.lease.key(), &Obstacle(why)));
            }
        }
        Ok(())
    }

    /// Called once in the queue, so that of two who close a cycle together at least one sees it.
    fn refuse_cycle(&self) -> Result<()> {
        let load = |name: &Name| {
            self.lease.store().lease_named(name.clone()).visit(|session| session.inspect(true)).ok()
        };
        let find = || {
            find_cycle(self.lease.key(), self.seat.as_ref()?.token, |name| Some(load(name)?.record))
        };
        // The records are not read at one instant, so waits that never overlapped can look like a cycle.
        let Some(cycle) = find().and_then(|_| find()) else { return Ok(()) };
        let path: Vec<_> = cycle.iter().map(Name::to_string).collect();
        let message = format!(
            "deadlock: waiting for {} would close the cycle {}, where each lease's holder waits for the next; \
             ask for the leases together, or outside one another",
            self.lease.key(),
            path.join(" -> ")
        );
        Err(Error::new(ErrorKind::Deadlock, message))
    }

    /// Leaves the queue. If that fails, dropping the seat says the same, as a death.
    fn leave(&mut self, skipped: bool) {
        let Some(mut seat) = self.seat.take().filter(Seat::is_ours) else { return };
        let mut leave = || {
            seat.session.update(&Plan { patience: Patience::Short, ..Plan::default() }, |change| {
                change.leave(skipped);
                Ok(())
            })
        };
        if self.ask.queued.is_none() || leave().is_ok() {
            self.lease.return_seat(seat);
        }
    }

    /// Gives up without another word to a store that has just failed.
    pub fn abandon(&mut self) {
        self.seat = None;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.leave(false);
    }
}
