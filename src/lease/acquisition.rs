//! A whole request: its leases in order of name, then its `flock`, then its path. The blocking call and the async
//! one both drive this, and differ only in how they sleep.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::caller::Caller;
use super::cancel::ringing;
use super::chain;
use super::claim::OwnClaim;
use super::file_wait::FileWait;
use super::guard::Guard;
use super::line::{GIVE_WAY, Place};
use super::participant::Participant;
use super::request::Request;
use super::stall::{ReleaseLimits, Stall};
use super::timing::Timing;
use crate::core::{Ending, Mode, Name, Note, Outcome, PROVISIONAL_TTL, Purpose, Rank, Seat, Token};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::os::{self, Inbox, LockFile, Source};
use crate::path::{Blockers, FileLock, Start, Step, Wait, unparking};
use crate::store::{LockWait, Plan, RECHECK};

impl Request {
    /// Takes the lease.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy), [`TimedOut`](crate::ErrorKind::TimedOut),
    /// [`Cancelled`](crate::ErrorKind::Cancelled) and [`Deadlock`](crate::ErrorKind::Deadlock) mean
    /// that it was not granted. A steal that a later one overtakes gets
    /// [`Lost`](crate::ErrorKind::Lost).
    pub fn acquire(self) -> Result<Guard> {
        Acquisition::new(self)?.wait()
    }

    /// Takes the lease if it is free. Short for [`Request::no_wait`] then [`Request::acquire`].
    pub fn try_acquire(self) -> Result<Guard> {
        self.no_wait().acquire()
    }

    /// Holds the lease while `work` runs, and records whether it succeeded, failed or panicked.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// let fence = lease.request().run(|guard| Ok::<_, std::io::Error>(guard.fence()))?;
    /// assert!(lease.acquire()?.fence() > fence);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run<T, E>(self, work: impl FnOnce(&Guard) -> Result<T, E>) -> Result<T, RunError<E>> {
        let succeed = |guard: &Guard| guard.end(Outcome::Succeeded.into());
        Caller::block_on(self.acquire()?.run(Caller::Thread, async |guard| work(guard), succeed))
    }
}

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
    claims: Vec<OwnClaim>,
    flock: Option<LockFile>,
    renew_at: Option<Instant>,
    /// Present while the last try found a record locked.
    pub stall: Option<Stall>,
}

enum Stage {
    /// Behind other requests of this process.
    Line {
        /// Set once it is at the front.
        gives_way_until: Option<Instant>,
    },
    /// Waiting for nothing: the next lease, the `flock` or the path is yet to be asked for.
    Between,
    Lease(Box<Attempt>),
    Flock(FileWait, FileLock),
    Path(FileWait),
}

impl Acquisition {
    pub fn new(mut request: Request) -> Result<Self> {
        request.under.splice(..0, chain::current());
        let mut names = request.check()?;
        if !names.is_empty() || request.flock.is_some() || request.target.is_some() {
            names.push(request.lease.valid_name().clone());
            names.sort_unstable();
        }

        let announced = !request.lease.store().is_observed() || !request.waits();
        let take =
            || Place::take(request.lease.store().backend.waiter_cost(), || request.kind_of_wait());
        let place = request.may_stand_in_line().then(take);
        let (token, stage) = match place {
            Some(Place::InLine { ticket, .. }) => {
                (Token::from_u128(ticket.into()), Stage::Line { gives_way_until: None })
            }
            _ => (Token::nil(), Stage::Between),
        };
        let started = Instant::now();
        let wait = Wait { started: Some(started), ..request.wait.clone() };
        let timing = Timing { started, wait, announced, place, was_held_back: false };
        Ok(Self {
            request,
            names,
            token,
            timing,
            stage,
            claims: Vec::new(),
            flock: None,
            renew_at: None,
            stall: None,
        })
    }

    pub fn wait(mut self) -> Result<Guard> {
        loop {
            if let Some(guard) = self.advance(self.lock_wait())? {
                return Ok(guard);
            }
            if self.is_in_line() {
                if self.sleep_in_line(&unparking()) {
                    let left =
                        self.wake_at().map(|at| at.saturating_duration_since(Instant::now()));
                    std::thread::park_timeout(left.unwrap_or(RECHECK));
                }
            } else if self.stall.is_none() {
                os::wait(self.sources(), self.wake_at())
                    .map_err(|cause| Error::os("wait for the lease", cause))?;
            }
        }
    }

    /// Whether it has gathered leases, which the next step may have to renew.
    #[cfg(feature = "tokio")]
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    pub fn is_in_line(&self) -> bool {
        matches!(self.stage, Stage::Line { .. })
    }

    /// Has `waker` woken when there is reason to advance. Returns false if there is already.
    pub fn sleep_in_line(&self, waker: &Waker) -> bool {
        let Timing { place, wait, .. } = &self.timing;
        let cancel = self.request.cancel.as_ref();
        if let Some(cancel) = cancel {
            cancel.wake_through(self.token, Some(waker.clone()));
        }
        let gives_way = matches!(self.stage, Stage::Line { gives_way_until: Some(_) });
        place.as_ref().is_some_and(|place| place.sleep(waker, gives_way, wait.on_wait.is_some()))
            && !cancel.is_some_and(|cancel| cancel.is_cancelled())
    }

    /// Leaves the line if it is the request's turn, and returns whether it has.
    fn move_up(&mut self) -> Result<bool> {
        let (timing, lease) = (&mut self.timing, &self.request.lease);
        let Stage::Line { gives_way_until } = &mut self.stage else { return Ok(true) };
        let now = Instant::now();
        let stays = |place: &&Place| {
            !place.is_at_front()
                || (place.could_overtake() && now < *gives_way_until.get_or_insert(now + GIVE_WAY))
        };
        let Some(place) = timing.place.as_ref().filter(stays) else {
            if let Some(place) = &timing.place {
                place.pass_over_earlier();
            }
            self.reset();
            return Ok(true);
        };
        let blockers = place.blockers();
        timing.was_held_back = true;
        let is_known = blockers.is_some();
        let unknown = || Blockers::described("wanted by many others in this process".into()).into();
        let blockers = blockers.unwrap_or_else(unknown);
        if timing.wait.is_over() {
            return Err(timing.wait.refusal(lease.valid_name(), (*blockers).clone()));
        } else if is_known || timing.is_time_to_announce() {
            timing.tell_caller(lease, lease.valid_name(), &blockers);
        }
        Ok(false)
    }

    /// How long a thread may block on a locked record without missing its deadline or cancellation.
    pub fn lock_wait(&self) -> LockWait {
        let horizon = Instant::now() + LockWait::Normal.stall();
        let is_pressed = self.request.cancel.is_some()
            || self.timing.wait.deadline().is_some_and(|deadline| deadline < horizon);
        if is_pressed && self.request.waits() { LockWait::Interruptible } else { LockWait::Normal }
    }

    /// What to sleep on before the next [`Acquisition::advance`].
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        let attempt = if let Stage::Lease(attempt) = &self.stage { Some(attempt) } else { None };
        let deaths = attempt.into_iter().flat_map(|attempt| attempt.wakeups.sources());
        self.inbox().map(Inbox::source).into_iter().chain(deaths)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let look = match &self.stage {
            Stage::Line { gives_way_until } => *gives_way_until,
            Stage::Lease(attempt) => attempt.wakeups.due,
            Stage::Flock(wait, _) | Stage::Path(wait) => wait.next_look,
            Stage::Between => None,
        };
        [look, self.timing.next_event(), self.renew_at].into_iter().flatten().min()
    }

    fn inbox(&self) -> Option<&Inbox> {
        match &self.stage {
            Stage::Line { .. } | Stage::Between => None,
            Stage::Lease(attempt) => attempt.inbox(),
            Stage::Flock(wait, _) | Stage::Path(wait) => wait.inbox.as_ref(),
        }
    }

    /// Does all that can be done without sleeping. If that leaves a [`Acquisition::stall`], nothing
    /// will wake the caller, which must simply call again.
    pub fn advance(&mut self, lock_wait: LockWait) -> Result<Option<Guard>> {
        let (started, stall) = (Instant::now(), self.stall.take());
        let guard = match self.step(lock_wait) {
            Err(error) if error.kind() == ErrorKind::Stalled => {
                let stall = self.stall.insert(stall.unwrap_or(Stall::since(started)));
                if lock_wait != LockWait::NonBlocking {
                    stall.endure(error, &self.request, &mut self.timing)?;
                }
                None
            }
            // What was gathered lapsed while this process was frozen, or was stolen.
            Err(error) if matches!(error.kind(), ErrorKind::Lost(_)) && self.request.waits() => {
                self.reset();
                self.advance(lock_wait)?
            }
            Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::TimedOut) => {
                // The leases that were free have turned a caller away too, as their status must show.
                for claim in &mut self.claims {
                    _ = claim.end(Ending::Unused, &[], Some(Note::TurnedAway));
                }
                return Err(error);
            }
            stepped => stepped?,
        };
        if let Some(cancel) = &self.request.cancel {
            cancel.wake_through(self.token, self.inbox().map(ringing));
        }
        Ok(guard)
    }

    fn step(&mut self, lock_wait: LockWait) -> Result<Option<Guard>> {
        match &mut self.stage {
            Stage::Line { .. } | Stage::Between => {}
            Stage::Lease(attempt) => attempt.listen(),
            Stage::Flock(wait, _) | Stage::Path(wait) => _ = wait.inbox.as_ref().map(Inbox::take),
        }
        loop {
            self.request.check_not_cancelled()?;
            let now = Instant::now();
            if self.renew_at.is_some_and(|due| now >= due) {
                self.claims.iter_mut().try_for_each(|claim| claim.renew(None))?;
                self.renew_at = Some(now + KEEP_ALIVE);
            }
            match &mut self.stage {
                Stage::Line { .. } => {
                    if !self.move_up()? {
                        return Ok(None);
                    }
                }
                Stage::Between if self.claims.len() < self.names.len().max(1) => {
                    self.stage = Stage::Lease(self.next_attempt().into())
                }
                Stage::Between => match self.request.flock.clone().filter(|_| self.flock.is_none())
                {
                    Some(lock) => {
                        let lock =
                            if self.request.mode == Mode::Exclusive { lock } else { lock.shared() };
                        self.stage = Stage::Flock(FileWait::default(), lock)
                    }
                    None if self.request.target.is_some() => {
                        self.stage = Stage::Path(FileWait::default())
                    }
                    None => return self.complete(None, lock_wait),
                },
                Stage::Lease(attempt)
                    if !attempt.wakeups.is_due()
                        && self.timing.next_event().is_none_or(|event| now < event) =>
                {
                    return Ok(None);
                }
                Stage::Lease(attempt) => {
                    let looked = attempt.try_claim(&mut self.timing, lock_wait);
                    if looked.as_ref().is_err_and(|error| error.kind() == ErrorKind::Io) {
                        attempt.abandon();
                    }
                    if let Some(mut claim) = looked? {
                        claim.limits = ReleaseLimits {
                            timeout: self.request.wait.patience.limit(),
                            cancel: self.request.cancel.clone(),
                        };
                        self.claims.push(claim);
                        self.renew_at =
                            self.renew_at.or((!self.names.is_empty()).then(|| now + KEEP_ALIVE));
                        self.stage = Stage::Between;
                    }
                }
                Stage::Flock(wait, lock) => {
                    self.flock =
                        wait.advance(&self.request, &mut self.timing, |it| lock.step(it))?;
                    if self.flock.is_none() {
                        return Ok(None);
                    }
                    self.stage = Stage::Between;
                }
                Stage::Path(wait) => {
                    let own = self
                        .claims
                        .iter()
                        .find(|it| it.lease.valid_name() == self.request.lease.valid_name());
                    let target = self.request.target.as_ref().zip(own);
                    let Some(target) =
                        target.map(|(it, own)| it.under(own.holder.fence, self.request.ttl))
                    else {
                        return self.complete(None, lock_wait);
                    };
                    // A path that cannot be built is a failure of the run, which must therefore begin.
                    let start =
                        wait.advance(&self.request, &mut self.timing, |handed| {
                            match target.start(handed) {
                                Ok(step) => Ok(step.map(Ok)),
                                Err(error) if error.kind() == ErrorKind::Deadlock => Err(error),
                                Err(error) => Ok(Step::Done(Err(error))),
                            }
                        })?;
                    return start.map_or(Ok(None), |start| self.complete(Some(start), lock_wait));
                }
            }
        }
    }

    fn next_attempt(&mut self) -> Attempt {
        let request = &self.request;
        let Some(name) = self.names.get(self.claims.len()) else {
            let participant = request.lease.take_participant();
            self.token = participant.token;
            let wanted = request.for_core(participant.token, participant.pid);
            return Attempt::new(request.lease.clone(), participant, wanted);
        };
        if self.claims.is_empty() {
            self.token = request.lease.store().backend.new_token();
        }
        let lease = request.lease.store().lease_named(name.clone());
        let participant = Participant::new(lease.store(), name, self.token);
        let mut wanted = request.for_core(participant.token, participant.pid);
        wanted.provisional = true;
        if name != request.lease.valid_name() {
            (wanted.purpose, wanted.terms) = (Purpose::Also, None);
        }
        if name != request.lease.valid_name() && !request.also.iter().any(|it| it == name.as_str())
        {
            (Seat(wanted.mode, wanted.purpose), wanted.rank) = (Seat::FOLLOWER, Rank::default());
        }
        wanted.also = self.names.iter().filter(|other| *other != name).cloned().collect();
        wanted.under.extend(self.claims.iter().map(OwnClaim::to_ref));
        Attempt::new(lease, participant, wanted)
    }

    /// Makes a guard of what was gathered, or starts again if a lease has been disabled meanwhile.
    fn complete(
        &mut self,
        start: Option<Result<Start>>,
        lock_wait: LockWait,
    ) -> Result<Option<Guard>> {
        let (ttl, started) = (self.request.ttl.map(Into::into), self.timing.started);
        for claim in self.claims.iter_mut().filter(|claim| claim.holder.provisional) {
            // Other threads may have started children while the rest was waited for.
            let spared = claim.holder.job().map(|_| os::descendants()).unwrap_or_default();
            let begun = claim.act(&Plan::default(), |change, claimant| {
                change.begin(claimant, ttl, started.elapsed(), &spared)
            })?;
            let Some(holder) = begun else {
                drop(start);
                self.reset();
                return self.step(lock_wait);
            };
            claim.holder = holder;
        }
        self.stage = Stage::Between;
        let mut claims = std::mem::take(&mut self.claims);
        let main = claims.remove(
            self.names.iter().position(|name| name == self.request.lease.valid_name()).unwrap_or(0),
        );
        let guard = Guard::new(main, claims, self.flock.take(), self.request.auto_renews)?;
        guard.claims().start = start;
        Ok(Some(guard))
    }

    fn reset(&mut self) {
        if let Some(cancel) = &self.request.cancel {
            cancel.wake_through(self.token, None);
        }
        (self.stage, self.renew_at, self.flock) = (Stage::Between, None, None);
        self.claims.clear();
    }
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        self.reset();
    }
}
