//! What a caller asks for.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cancel::Cancel;
use super::chain;
use super::guard::{Guard, check_ttl};
use super::handle::Lease;
use crate::core::{
    ClaimRef, ClaimRequest, Ephemeral, Holder, HolderInfo, HolderKind, Job, Mode, Name, Owner,
    Purpose, Rank, Record, Terms, Token,
};
use crate::error::{Error, ErrorKind, Result};
use crate::os;
use crate::path::{FileLock, OnWait, Patience, Target, Wait};
use crate::store::SOON;

/// The longest label or detached id, in bytes.
pub(super) const MAX_TEXT_BYTES: usize = 1024;

/// The most leases that one request takes.
const MAX_LEASES: usize = 64;

/// A request for a lease, made by [`Lease::request`].
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let store = tenure::Store::open(folder.path())?;
/// use std::time::Duration;
///
/// let lease = store.lease("index")?;
/// let reader = lease.request().shared().timeout(Duration::from_secs(5)).acquire()?;
/// let writer = lease.request().label("rebuild").try_acquire();
/// assert_eq!(writer.unwrap_err().kind(), tenure::ErrorKind::Busy);
/// reader.release()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is acquired"]
pub struct Request {
    pub(crate) lease: Lease,
    pub(crate) mode: Mode,
    pub(crate) purpose: Purpose,
    pub(super) wait: Wait,
    pub(super) steals: bool,
    pub(super) ttl: Option<Duration>,
    pub(crate) ephemeral: Ephemeral,
    pub(super) auto_renews: bool,
    priority: i32,
    label: Option<String>,
    pub(crate) also: Vec<String>,
    /// Further leases, to hold shared unless they are among those too.
    pub(crate) reads: Vec<String>,
    pub(crate) flock: Option<FileLock>,
    /// The path that its holder is to make. The grant waits until that can be begun.
    pub(crate) target: Option<Target>,
    pub(crate) cancel: Option<Cancel>,
    pub(super) under: Vec<ClaimRef>,
    pub(super) owner: Option<u32>,
    pub(super) holder: Kind,
    pub(crate) terms: Option<Terms>,
}

/// What will hold the lease.
#[derive(Clone, Debug)]
pub(super) enum Kind {
    Guard,
    Job(Supervision),
    Detached(String, Option<Owner>),
}

/// What a contender needs to know to stop a job.
#[derive(Clone, Debug)]
pub(crate) struct Supervision {
    pub has_failure_hook: bool,
    pub program: String,
    pub grace: Duration,
    pub signal: Option<u8>,
}

impl Request {
    pub(super) fn new(lease: Lease) -> Self {
        Self {
            lease,
            mode: Mode::Exclusive,
            purpose: Purpose::Plain,
            wait: Wait::default(),
            steals: false,
            ttl: None,
            ephemeral: Ephemeral::Never,
            auto_renews: false,

            priority: 0,
            label: None,
            also: Vec::new(),
            reads: Vec::new(),
            flock: None,
            target: None,
            cancel: None,
            under: Vec::new(),
            owner: None,
            holder: Kind::Guard,
            terms: None,
        }
    }

    /// Holds the lease together with other shared holders. Replaces [`Request::slots`].
    pub fn shared(self) -> Self {
        Self { mode: Mode::Shared, ..self }
    }

    /// Holds the lease as one of at most `slots`. Where callers differ, the smallest number counts.
    /// Replaces [`Request::shared`].
    pub fn slots(self, slots: NonZeroU32) -> Self {
        Self { mode: Mode::Slots(slots), ..self }
    }

    /// Waits for at most `limit`, then fails with [`TimedOut`](crate::ErrorKind::TimedOut). Zero is
    /// the same as [`Request::no_wait`].
    pub fn timeout(self, limit: Duration) -> Self {
        Self { wait: Wait { patience: Patience::up_to(limit), ..self.wait }, ..self }
    }

    /// Fails with [`Busy`](crate::ErrorKind::Busy) unless the lease can be granted without passing
    /// a waiter. If only a job past its TTL is in the way, it still sees that job stopped.
    pub fn no_wait(self) -> Self {
        self.timeout(Duration::ZERO)
    }

    /// Takes the lease from its holders, ahead of the queue. Jobs are stopped first, for at most the
    /// [timeout](Request::timeout) if there is one, and other holders are fenced. A steal must be
    /// exclusive, and cannot be a [try](Request::no_wait).
    pub fn steal(self) -> Self {
        Self { steals: true, ..self }
    }

    /// Lets a contender take the lease once `ttl` passes with no [`Guard::renew`].
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Removes the lease, with its history, when the last holder or waiter has left. Use it when
    /// there is a name for each key, so that the store does not grow. Later fences still rise.
    ///
    /// It cannot go with a schedule, a test, a refresh or a sweep, which need the lease to remember.
    /// A lease that remembers something already is left in place.
    pub fn ephemeral(self) -> Self {
        Self { ephemeral: Ephemeral::Always, ..self }
    }

    /// Has a thread renew the guard for as long as it is held. The [TTL](Request::ttl) then runs out
    /// only if the whole process is frozen or cut off, and no longer if just your code hangs.
    pub fn auto_renew(self) -> Self {
        Self { auto_renews: true, ..self }
    }

    /// Calls `on_wait` once, with the holders, as soon as the request finds that it must wait. There
    /// may be none, as when the lease is being handed to another waiter.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// let request = lease.request().on_wait(|holders| {
    ///     let pids: Vec<_> = holders.iter().filter_map(|holder| holder.pid).collect();
    ///     eprintln!("Blocking waiting for the index, held by {pids:?}");
    /// });
    /// request.acquire()?.release()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_wait(self, on_wait: impl Fn(&[HolderInfo]) + Send + Sync + 'static) -> Self {
        Self { wait: Wait { on_wait: Some(OnWait(Arc::new(on_wait))), ..self.wait }, ..self }
    }

    /// A higher priority is served first, and equals in arrival order. It never evicts a holder.
    /// The default is 0.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Text of up to 1,024 bytes to show in the status and the history.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Holds another lease of the same store too, on the same terms. Leases are taken in order of
    /// name, so requests cannot deadlock whatever order they list them in.
    pub fn also(mut self, name: impl Into<String>) -> Self {
        self.also.push(name.into());
        self
    }

    /// Also holds a plain `flock` on `file`, which is created if need be, so that programs which
    /// use that and this request exclude each other. It is shared unless the request is exclusive.
    pub fn flock(self, file: impl Into<PathBuf>) -> Self {
        Self { flock: Some(FileLock::at(file.into())), ..self }
    }

    /// Lets `cancel` end the wait with [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancel_on(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    /// Declares that `guard` will not be released until this request ends, so that a wait which
    /// could never end fails with [`Deadlock`](crate::ErrorKind::Deadlock).
    ///
    /// A guard can move between threads, so this is not assumed. It is known without saying inside
    /// a closure that runs under a lease, and inside a job.
    pub fn under(mut self, guard: &Guard) -> Self {
        self.under.extend(guard.claim_refs());
        self
    }

    pub(crate) fn supervise(&mut self, supervision: Supervision) {
        self.holder = Kind::Job(supervision);
    }

    pub(super) fn waits(&self) -> bool {
        self.wait.patience != Patience::None && !self.steals
    }

    /// A detached request may be for a claim that its id has already, which is no wait at all.
    pub(super) fn may_stand_in_line(&self) -> bool {
        self.waits() && matches!(self.holder, Kind::Guard)
    }

    /// The same for requests that are served in order of arrival, and would close the same cycles.
    pub(super) fn kind_of_wait(&self) -> String {
        let Self { lease, also, reads, flock, priority, under, .. } = self;
        let flock = flock.as_ref().map(FileLock::path);
        format!(
            "{:?}",
            (lease.store().address(), lease.name(), also, reads, flock, priority, under)
        )
    }

    /// Whether someone has the lease exclusively, and is not a job or a closure that the caller is part of.
    pub(crate) fn is_held_by_another(&self, record: &Record) -> Result<bool> {
        let is_anothers = |holder: &Holder| {
            let is_it = |own: &ClaimRef| own.is(self.lease.valid_name(), holder);
            holder.mode == Mode::Exclusive
                && !holder.provisional
                && !self.under.iter().chain(&chain::current()).any(is_it)
        };
        let is_held =
            |record: &Record| record.is_incomplete || record.holders.iter().any(is_anothers);
        // Asking who is alive is slow, so that is done only if it matters.
        Ok(is_held(record) && is_held(&self.lease.read(|it| it.living())?.record))
    }

    /// The sleeps that make up a pause before this request. They end early if it is cancelled.
    pub(crate) fn naps(&self, pause: Duration) -> impl Iterator<Item = Duration> + use<> {
        let (cancel, started) = (self.cancel.clone(), Instant::now());
        std::iter::from_fn(move || {
            let left = pause.checked_sub(started.elapsed())?;
            cancel.as_ref().map_or(Some(left), |it| (!it.is_cancelled()).then(|| left.min(SOON)))
        })
    }

    pub(super) fn check_not_cancelled(&self) -> Result<()> {
        if self.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            let fault = format!("the request for {} was cancelled", self.lease.valid_name());
            return Err(Error::new(ErrorKind::Cancelled, fault));
        }
        Ok(())
    }

    /// Refuses a shared request for work that only one may do.
    pub(crate) fn check_exclusive(&self, work: &str) -> Result<()> {
        match self.mode {
            Mode::Exclusive => Ok(()),
            _ => Err(Error::invalid(format_args!(
                "{work} needs the lease to itself, so it cannot be shared or have slots"
            ))),
        }
    }

    /// Refuses an ephemeral request for something that the lease would have to remember.
    pub(crate) fn check_lasting(&self, what: &str) -> Result<()> {
        if self.ephemeral == Ephemeral::Always {
            let fault =
                format!("an ephemeral lease is removed after use, so it cannot keep {what}");
            return Err(Error::invalid(fault));
        }
        Ok(())
    }

    /// Checks the options against each other, and returns the names of the other leases.
    pub(crate) fn check(&self) -> Result<Vec<Name>> {
        check_ttl(self.ttl)?;
        let fault: String = if self.steals && self.mode != Mode::Exclusive {
            "a steal takes the whole lease, so it cannot be shared or have slots".into()
        } else if self.steals && self.wait.patience == Patience::None {
            "a steal waits for the holders to be stopped, so it cannot be a try".into()
        } else if self.auto_renews && (self.ttl.is_none() || !matches!(self.holder, Kind::Guard)) {
            "only a guard that has a TTL can renew itself".into()
        } else if self.owner.is_some() {
            "only a detached claim has an owner; a guard or a job ends with its own process".into()
        } else if self.label.as_ref().is_some_and(|label| label.len() > MAX_TEXT_BYTES) {
            format!("the label is over the limit of {MAX_TEXT_BYTES} bytes; shorten it")
        } else if self.also.len() + self.reads.len() >= MAX_LEASES {
            format!("one request holds at most {MAX_LEASES} leases; use one lease for the group")
        } else {
            let mut others = self
                .also
                .iter()
                .chain(&self.reads)
                .map(|name| Name::new(name))
                .collect::<Result<Vec<_>>>()?;
            others.retain(|name| name != self.lease.valid_name());
            others.sort_unstable();
            others.dedup();
            return Ok(others);
        };
        Err(Error::invalid(fault))
    }

    /// This request as the core takes it, from the participant `id` in process `pid`.
    pub(super) fn for_core(&self, id: Token, pid: u32) -> ClaimRequest {
        let own_name = || os::program().map(str::to_owned);
        let (kind, program) = match &self.holder {
            Kind::Guard => (HolderKind::Guard { id, pid, place: os::place() }, own_name()),
            Kind::Detached(id, owner) => {
                (HolderKind::Detached { id: id.clone(), owner: *owner }, None)
            }
            Kind::Job(Supervision { program, grace, signal, has_failure_hook }) => {
                let job = Job {
                    id,
                    pid,
                    grace: (*grace).into(),
                    signal: *signal,
                    place: os::place(),
                    spared: Vec::new(),
                    commands: Vec::new(),
                    stop: None,
                    has_failure_hook: *has_failure_hook,
                    is_in_hook: false,
                };
                (HolderKind::Job(job), Some(program.clone()))
            }
        };
        ClaimRequest {
            kind,
            pid,
            mode: self.mode,
            purpose: self.purpose,
            rank: if self.steals { Rank::Steal } else { Rank::Priority(self.priority) },
            ttl: self.ttl.map(Into::into),
            under: self.under.clone(),
            waits: self.waits(),
            queued: None,
            waited: Duration::ZERO,
            provisional: false,
            ephemeral: self.ephemeral,
            also: Vec::new(),
            host: Some(os::host().to_owned()),
            program,
            label: self.label.clone(),
            terms: self.terms.clone(),
        }
    }
}
