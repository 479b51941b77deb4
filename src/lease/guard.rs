//! A lease that is held.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

#[cfg(feature = "tokio")]
use super::blocking;
use super::caller::Caller;
use super::chain::ThreadClaims;
use super::claim::{AtGrant, OwnClaim};
use super::handle::Lease;
use super::reader::Reader;
use super::renewal::Renewal;
use crate::core::{Change, ClaimRef, Claimant, Ending, Holder, Loss, Note, Outcome, Run, Wake};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::os::{self, Inbox, LockFile};
use crate::path::Start;
use crate::store::{Plan, RECHECK, Write};

pub(super) fn check_ttl(ttl: Option<Duration>) -> Result<()> {
    match ttl {
        Some(Duration::ZERO) => {
            Err(Error::invalid("a TTL of zero would expire at once; give a longer one"))
        }
        _ => Ok(()),
    }
}

/// Holds a lease until it is released or dropped, or its process dies.
///
/// A guard cannot stop the code that holds it. If it has a TTL or the lease may be stolen, pass
/// [`Guard::fence`] to whatever the lease protects, and have that refuse a smaller fence than it
/// has seen.
///
/// Dropping a guard records `released`, or `crashed` during a panic. A copy in a forked child
/// releases nothing, though until that child execs or exits, the kernel takes it for the holder. A
/// program that daemonizes uses [`Guard::hand_over`].
///
/// In a tokio runtime, dropping it never waits for a server: the release goes on in the background.
#[must_use = "the lease is released when the guard is dropped"]
pub struct Guard {
    lease: Lease,
    fence: u64,
    claims: Arc<Mutex<Claims>>,
    renewal: Option<Renewal>,
    /// What dropping it records. A [view](Guard::view) records nothing.
    ending_on_drop: Option<Ending>,
}

/// All that one request was granted.
pub(super) struct Claims {
    pub main: OwnClaim,
    others: Vec<OwnClaim>,
    pub flock: Option<LockFile>,
    /// How things stand with the request's path, until the recipe takes that.
    pub start: Option<Result<Start>>,
}

impl Claims {
    pub fn iter(&mut self) -> impl Iterator<Item = &mut OwnClaim> {
        std::iter::once(&mut self.main).chain(&mut self.others)
    }

    /// Ends every claim. If `writes` fail it ends without them, as a failure.
    fn end(&mut self, ending: Ending, writes: &[Write<'_>], note: Option<Note>) -> Result<()> {
        let mut result = self.main.end(ending, writes, note);
        if result.is_err() && !writes.is_empty() {
            _ = self.main.end(Outcome::Failed.into(), &[], None);
        }
        for claim in &mut self.others {
            result = result.and(claim.end(ending, &[], None));
        }
        if self.main.stays_for.is_none() {
            self.iter().for_each(OwnClaim::abandon);
            (self.flock, self.start) = (None, None);
        }
        result
    }
}

impl Guard {
    pub(super) fn new(
        main: OwnClaim,
        others: Vec<OwnClaim>,
        flock: Option<LockFile>,
        auto_renews: bool,
    ) -> Result<Self> {
        let (lease, fence, ttl) = (main.lease.clone(), main.holder.fence, main.holder.ttl);
        let claims = Mutex::new(Claims { main, others, flock, start: None }).into();
        let ending_on_drop = Some(Outcome::Released.into());
        let mut guard = Self { lease, fence, claims, renewal: None, ending_on_drop };
        if let Some(ttl) = ttl
            && auto_renews
        {
            let view = guard.view();
            guard.renewal = Some(Renewal::start(ttl.get(), move || view.renew())?);
        }
        Ok(guard)
    }

    /// The lease that this holds.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// A number below 2^53 that is larger than that of every earlier grant of this lease.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// With [`Request::slots`](crate::Request::slots), the lowest number from 0 that no other holder
    /// had at the grant. Use it to pick a GPU or a port.
    pub fn slot(&self) -> Option<u32> {
        self.claims().main.holder.slot
    }

    /// The holder's id in the lease's status. Later guards from the same [`Lease`] may have it too.
    pub fn id(&self) -> String {
        self.claims().main.holder.kind.id().into_owned()
    }

    /// The [last run](crate::Status::last_run) before this grant. If it failed or was cut short, it may have
    /// left work half done. That stands until a holder has [succeeded](Guard::succeed).
    pub fn previous(&self) -> Option<Run> {
        self.claims().main.at_grant.previous.clone().map(Run::from)
    }

    /// Restarts the TTL.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if someone has taken the lease. Being past the TTL is no error
    /// until someone has.
    pub fn renew(&self) -> Result<()> {
        self.claims().iter().try_for_each(|claim| claim.renew(None))
    }

    /// Restarts the TTL with a new length, as [`Guard::renew`] does with the old one.
    pub fn renew_for(&self, ttl: Duration) -> Result<()> {
        check_ttl(Some(ttl))?;
        if let Some(renewal) = &self.renewal {
            renewal.set_ttl(ttl);
        }
        self.claims().iter().try_for_each(|claim| claim.renew(Some(ttl)))
    }

    /// Turns an exclusive guard into a shared one with the same fence. No writer gets in between,
    /// and shared requests at the front of the queue are let in.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// let mut guard = lease.acquire()?;
    /// guard.downgrade()?;
    /// let _reader = lease.request().shared().try_acquire()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A guard that has a [`flock`](crate::Request::flock) is refused, since the system does not
    /// promise to convert that without a gap.
    pub fn downgrade(&mut self) -> Result<()> {
        let mut claims = self.claims();
        if claims.flock.is_some() {
            return Err(Error::invalid("a guard that also holds a flock cannot be downgraded"));
        }
        claims.iter().try_for_each(OwnClaim::downgrade)
    }

    /// Checks that the lease is still held, without restarting the TTL.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) if it is not.
    pub fn check(&self) -> Result<()> {
        self.claims().iter().try_for_each(|claim| claim.verify(false))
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
            let inboxes = self.inboxes();
            let slept = os::wait(
                inboxes.iter().map(Inbox::source),
                Some(Instant::now() + left.min(RECHECK)),
            );
            slept.map_err(|cause| Error::os("wait on the lease", cause))?;
        }
    }

    /// Empties the inboxes and looks. On a loss it wakes them again, for any other thread asleep.
    pub(super) fn loss(&self) -> Result<Option<Loss>> {
        self.listen();
        let checked = self.claims().iter().try_for_each(|claim| claim.verify(true));
        match checked.map_err(|error| (error.kind(), error)) {
            Ok(()) => Ok(None),
            Err((ErrorKind::Lost(loss), _)) => {
                self.inboxes().iter().for_each(|inbox| inbox.wake(Wake::Now));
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
        self.end(Outcome::Released.into())
    }

    /// Releases the lease and records a success, for [`Status::is_fresh`](crate::Status::is_fresh).
    /// That of a shared or downgraded guard is only kept in the history. Only a
    /// [`Task`](crate::Task) that has a schedule satisfies a schedule.
    pub fn succeed(self) -> Result<()> {
        self.end(Outcome::Succeeded.into())
    }

    /// Releases the lease and records a failure.
    pub fn fail(self) -> Result<()> {
        self.end(Outcome::Failed.into())
    }

    pub(super) fn auto_renews(&self) -> bool {
        self.renewal.is_some()
    }

    pub(super) fn claims(&self) -> MutexGuard<'_, Claims> {
        os::lock(&self.claims)
    }
}

/// All that recipes and jobs use of a guard, besides its public methods.
impl Guard {
    /// Its claim, as it was last seen in the record.
    pub(crate) fn holder(&self) -> Holder {
        self.claims().main.holder.clone()
    }

    pub(crate) fn at_grant(&self) -> AtGrant {
        self.claims().main.at_grant.clone()
    }

    /// What the request found when it looked at its path again, under the lease.
    pub(crate) fn take_path_state(&self) -> Option<Result<Start>> {
        self.claims().start.take()
    }

    /// Names each of its claims, the main one first.
    pub(crate) fn claim_refs(&self) -> Vec<ClaimRef> {
        self.claims().iter().map(|claim| claim.to_ref()).collect()
    }

    pub(crate) fn inboxes(&self) -> Vec<Inbox> {
        self.claims().iter().filter_map(|claim| claim.inbox().cloned()).collect()
    }

    /// Empties its inboxes, and returns whether any had a message.
    pub(crate) fn listen(&self) -> bool {
        self.claims().iter().fold(false, |any, claim| claim.listen() | any)
    }

    /// Reads through its own session, which saves opening another.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
        work(&mut self.claims().main.reader()?)
    }

    /// Applies an operation of the core as the holder, and carries out `writes` if that allows them.
    pub(crate) fn transact<T>(
        &self,
        writes: &[Write<'_>],
        operation: impl FnMut(&mut Change<'_>, Claimant<'_>) -> Result<T, Loss>,
    ) -> Result<T> {
        self.claims().main.act(&Plan { writes, ..Plan::default() }, operation)
    }

    /// Carries out `writes` and adds `note` to the record, if the lease is still held.
    pub(crate) fn save(&self, writes: &[Write<'_>], note: Option<Note>) -> Result<()> {
        self.transact(writes, |change, claimant| change.save(claimant, note))
    }

    /// For a holder that ends its claim itself: if the guard is dropped instead, the work was cut short.
    pub(crate) fn expecting_an_ending(mut self) -> Self {
        self.ending_on_drop = Some(Outcome::Crashed.into());
        self
    }

    /// For a guard that may be dropped before its work begins, which then leaves no trace.
    pub(crate) fn traceless_on_drop(mut self) -> Self {
        self.ending_on_drop = Some(Ending::Unused);
        self
    }

    /// The same claims, for another thread to act on. Dropping it does not release them.
    pub(crate) fn view(&self) -> Self {
        let (lease, claims) = (self.lease.clone(), Arc::clone(&self.claims));
        Self { lease, fence: self.fence, claims, renewal: None, ending_on_drop: None }
    }

    /// Ends a claim under which nothing was done, so that nothing is lost if this fails.
    pub(crate) fn withdraw(&self) {
        _ = self.end(Ending::Unused);
    }

    pub(crate) fn end(&self, ending: Ending) -> Result<()> {
        self.end_with(ending, &[], None)
    }

    /// Ends the claim, and if it still stood does [`Guard::save`] in the same transaction.
    pub(crate) fn end_with(
        &self,
        ending: Ending,
        writes: &[Write<'_>],
        note: Option<Note>,
    ) -> Result<()> {
        self.claims().end(ending, writes, note)
    }

    /// Runs `work` under the guard, and ends the claim: through `succeed`, or as a failure. Dropping the
    /// future meanwhile is a crash.
    pub(crate) async fn run<T, E>(
        self,
        caller: Caller,
        work: impl AsyncFnOnce(&Self) -> Result<T, E>,
        succeed: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<T, RunError<E>> {
        let guard = self.expecting_an_ending();
        let result = ThreadClaims::during_async(&guard, work(&guard)).await;
        let has_succeeded = result.is_ok();
        let end = move || if has_succeeded { succeed(&guard) } else { guard.fail() };
        let ended = caller.step(end).await;
        let value = result.map_err(RunError::Work)?;
        Ok(ended.map(|()| value)?)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let Some(ending_on_drop) = self.ending_on_drop else { return };
        let ending =
            if std::thread::panicking() { Outcome::Crashed.into() } else { ending_on_drop };
        #[cfg(feature = "tokio")]
        if let Some(runtime) = crate::path::async_runtime() {
            // Another thread may be waiting for a server with the claims locked.
            let Ok(mut claims) = self.claims.try_lock() else {
                let view = self.view();
                return blocking::hand_off(&runtime, self.lease.valid_name(), move || {
                    view.claims().iter().for_each(|claim| claim.end_soon(ending));
                    _ = view.end(ending);
                });
            };
            claims.iter().for_each(|claim| claim.end_or_hand_off(&runtime, ending));
        }
        _ = self.end(ending);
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

/// [`Guard::read`] if there is a guard, and otherwise [`Lease::read`].
pub(crate) fn read<T>(
    lease: &Lease,
    guard: Option<&Guard>,
    work: impl FnOnce(&mut Reader<'_>) -> Result<T>,
) -> Result<T> {
    match guard {
        Some(guard) => guard.read(work),
        None => lease.read(work),
    }
}
