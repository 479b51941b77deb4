//! A lease that is held.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::flock::Locked;
use super::{Lease, Run};
use crate::core::{Change, Ending, Link, Loss, Outcome};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::store::{Doorbell, PATROL, Write};
use crate::sys;

/// Holds a lease until it is released or dropped, or its process dies.
///
/// A guard cannot stop the code that holds it. If it has a TTL or the lease may be stolen, pass
/// [`Guard::fence`] to whatever the lease protects, and have that refuse a smaller fence than it
/// has seen.
///
/// Dropping a guard records `released`, or `crashed` during a panic. A copy in a forked child
/// releases nothing, though until that child execs or exits, the kernel takes it for the holder.
#[must_use = "the lease is released when the guard is dropped"]
pub struct Guard {
    lease: Lease,
    fence: u64,
    held: Box<Mutex<Held>>,
    /// What dropping it records.
    unfinished: Outcome,
}

pub(crate) struct Held {
    pub main: Claim,
    others: Vec<Claim>,
    flock: Option<Locked>,
}

impl Held {
    pub fn claims(&mut self) -> impl Iterator<Item = &mut Claim> {
        std::iter::once(&mut self.main).chain(&mut self.others)
    }

    pub fn doorbells(&mut self) -> Vec<Doorbell> {
        self.claims().filter_map(|claim| claim.doorbell().cloned()).collect()
    }

    /// Descriptors that keep the lease held for as long as a job has them.
    pub fn lend(&mut self) -> Result<Vec<OwnedFd>> {
        let flock = self.flock.as_ref().map(|flock| flock.as_fd().try_clone_to_owned()).transpose();
        let mut lent =
            Vec::from_iter(flock.map_err(|cause| Error::os("hand the lock to the job", cause))?);
        for claim in self.claims() {
            lent.extend(claim.session()?.lend()?);
        }
        Ok(lent)
    }

    /// Ends every claim. If `writes` fail it ends without them, as a failure if a value was among them.
    fn end(
        &mut self,
        ending: Ending,
        writes: &[Write<'_>],
        edit: impl Fn(&mut Change<'_>),
    ) -> Result<()> {
        let mut result = self.main.end(ending, writes, edit);
        if result.is_err() && !writes.is_empty() {
            let saves_value = writes.iter().any(|write| matches!(write, Write::Value(..)));
            _ = self.main.end(
                if saves_value { Outcome::Failed.into() } else { ending },
                &[],
                |_| {},
            );
        }
        for claim in &mut self.others {
            result = result.and(claim.end(ending, &[], |_| {}));
        }
        self.claims().for_each(Claim::forsake);
        self.flock = None;
        result
    }
}

impl Guard {
    pub(super) fn new(main: Claim, others: Vec<Claim>, flock: Option<Locked>) -> Self {
        let (lease, fence) = (main.lease.clone(), main.holder.fence);
        Self {
            lease,
            fence,
            held: Mutex::new(Held { main, others, flock }).into(),
            unfinished: Outcome::Released,
        }
    }

    /// The lease that this holds.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// A number below 2^53 that is larger than that of every earlier grant of this lease.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// The holder's id in the lease's status. Later guards from the same [`Lease`] may have it too.
    pub fn id(&self) -> String {
        self.held().main.holder.tie.id().into_owned()
    }

    /// The last run before this grant. If it failed or was cut short, it may have left work half done.
    pub fn previous(&self) -> Option<Run> {
        self.held().main.previous.clone().map(Run::from)
    }

    /// Restarts the TTL.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if someone has taken the lease. Being past the TTL is no error
    /// until someone has.
    pub fn renew(&self) -> Result<()> {
        self.held().claims().try_for_each(|claim| claim.renew(None))
    }

    /// Restarts the TTL with a new length, as [`Guard::renew`] does with the old one.
    pub fn renew_for(&self, ttl: Duration) -> Result<()> {
        super::request::check_ttl(Some(ttl))?;
        self.held().claims().try_for_each(|claim| claim.renew(Some(ttl)))
    }

    /// Checks that the lease is still held, without restarting the TTL.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if it is not.
    pub fn check(&self) -> Result<()> {
        self.held().claims().try_for_each(Claim::verify)
    }

    /// Sleeps until the lease is lost, or for at most `limit`. Other threads can use the guard
    /// meanwhile.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("leader")?;
    /// let old = lease.acquire()?;
    /// let _new = lease.request().steal().acquire()?;
    /// assert_eq!(old.wait_lost(std::time::Duration::MAX)?, Some(tenure::Loss::Stolen));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_lost(&self, limit: Duration) -> Result<Option<Loss>> {
        let started = Instant::now();
        loop {
            let (loss, left) = (self.loss()?, limit.saturating_sub(started.elapsed()));
            if loss.is_some() || left.is_zero() {
                return Ok(loss);
            }
            let doorbells = self.held().doorbells();
            let slept = sys::wait(
                doorbells.iter().map(AsFd::as_fd),
                Some(Instant::now() + left.min(PATROL)),
            );
            slept.map_err(|cause| Error::os("wait on the lease", cause))?;
        }
    }

    /// Answers the doorbells and looks. On a loss it rings them again, for any other thread asleep.
    pub(super) fn loss(&self) -> Result<Option<Loss>> {
        self.held().claims().for_each(|claim| _ = claim.listen());
        match self.check().map_err(|error| (error.kind(), error)) {
            Ok(()) => Ok(None),
            Err((ErrorKind::Lost(loss), _)) => {
                self.held()
                    .doorbells()
                    .iter()
                    .for_each(|doorbell| doorbell.ring(crate::core::Ring::Now));
                Ok(Some(loss))
            }
            Err((_, error)) => Err(error),
        }
    }

    /// Releases the lease with no result: the run is recorded as `released`, which is neither a
    /// success nor a failure.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if someone had taken the lease, so that the work may have
    /// overlapped theirs. After any error the lease is not held.
    pub fn release(self) -> Result<()> {
        self.end(Outcome::Released.into(), &[])
    }

    /// Releases the lease and records a success, for [`Status::is_fresh`](crate::Status::is_fresh).
    /// Only a [`Task`](crate::Task) that has a schedule satisfies a schedule.
    pub fn succeed(self) -> Result<()> {
        self.end(Outcome::Succeeded.into(), &[])
    }

    /// Releases the lease and records a failure.
    pub fn fail(self) -> Result<()> {
        self.end(Outcome::Failed.into(), &[])
    }

    pub(crate) fn held(&self) -> MutexGuard<'_, Held> {
        sys::lock(&self.held)
    }

    pub(crate) fn links(&self) -> Vec<Link> {
        self.held().claims().map(|claim| claim.link()).collect()
    }

    /// For a holder that ends its claim itself: if the guard is dropped instead, the work was cut short.
    pub(crate) fn expecting_an_ending(mut self) -> Self {
        self.unfinished = Outcome::Crashed;
        self
    }

    /// Ends a claim under which nothing was done, so that nothing is lost if this fails.
    pub(crate) fn withdraw(&self) {
        _ = self.end(Ending::Unused, &[]);
    }

    pub(crate) fn end(&self, ending: Ending, writes: &[Write<'_>]) -> Result<()> {
        self.end_with(ending, writes, |_| {})
    }

    /// Ends the claim, and if it still stood carries out `writes` and `edit` in the same transaction.
    pub(crate) fn end_with(
        &self,
        ending: Ending,
        writes: &[Write<'_>],
        edit: impl Fn(&mut Change<'_>),
    ) -> Result<()> {
        self.held().end(ending, writes, edit)
    }

    /// Ends the claim after a closure: through `succeed`, or as a failure.
    pub(crate) fn conclude<T, E>(
        self,
        result: Result<T, E>,
        succeed: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<T, RunError<E>> {
        match result {
            Ok(value) => Ok(succeed(&self).map(|()| value)?),
            Err(error) => {
                _ = self.fail();
                Err(RunError::Work(error))
            }
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let outcome = if std::thread::panicking() { Outcome::Crashed } else { self.unfinished };
        // A task must not wait for a process that has stalled, which only a folder can make it do.
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() && !self.lease.store().backend.is_remote()
        {
            self.held().claims().for_each(|claim| claim.end_or_hand_off(outcome.into()));
        }
        _ = self.end(outcome.into(), &[]);
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("lease", &self.lease)
            .field("fence", &self.fence)
            .finish_non_exhaustive()
    }
}
