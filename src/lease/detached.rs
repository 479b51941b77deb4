//! Claims that are tied to an id and not to a process, and acting on a claim by its id.

use std::time::Duration;

use uuid::Uuid;

use super::claim::lost;
use super::guard::check_ttl;
use super::reader::Reader;
use super::request::{Kind, MAX_TEXT_BYTES};
use super::{Lease, Request};
use crate::core::{
    Action, Change, Claimant, Ending, Holder, Loss, Name, Outcome, Owner, Place, RunEntry, Token,
};
use crate::error::{Error, Result};
use crate::os;
use crate::store::Plan;

/// The TTL of a detached claim whose request gives none.
const DEFAULT_TTL: Duration = Duration::from_secs(10);

/// How long, in all, a holder gets to restore its claim to a record that was lost.
const RESTORE_TRIES: u32 = 50;
const RESTORE_PAUSE: Duration = Duration::from_millis(20);

/// The grant of a detached claim.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// [`Action::Claim`], or [`Action::Proceed`] if the id held the lease already.
    pub action: Action,
    /// The id to renew and release it by.
    pub id: String,
    /// The grant's fence.
    pub fence: u64,
}

/// A claim named by its id, made by [`Lease::detached`]. Dropping it does nothing.
#[derive(Clone, Debug)]
#[must_use]
pub struct Detached {
    lease: Lease,
    id: String,
    fence: Option<u64>,
}

fn check_id(id: &str) -> Result<String> {
    match id.trim() {
        "" => Err(Error::invalid("the id is empty; pass the one that acquiring the lease gave")),
        id if id.len() > MAX_TEXT_BYTES || id.contains(char::is_control) => {
            Err(Error::invalid(format_args!(
                "an id is at most {MAX_TEXT_BYTES} bytes of text without control characters"
            )))
        }
        id => Ok(id.to_owned()),
    }
}

fn find_owner(lease: &Lease, pid: u32) -> Result<Owner> {
    lease.store().admit_local("a pid", "give the claim a TTL")?;
    let start = os::process(pid).map(|process| process.start);
    let place = os::place().zip(start).map(|(place, start)| Place { start, ..place });
    let place = place.ok_or_else(|| {
        Error::invalid(format_args!("no process with pid {pid} can be seen from here"))
    })?;
    Ok(Owner { pid, place })
}

impl Request {
    /// Has [`Request::acquire_detached`] hold the lease for as long as the process `pid` lives, with
    /// no TTL unless the request has one. It needs a store in a folder.
    pub fn owner(mut self, pid: u32) -> Self {
        self.owner = Some(pid);
        self
    }

    /// Takes the lease for a holder that is no single process, under `id` or a new one. The claim is
    /// synced. With no [owner](Request::owner), only its TTL frees it after a crash, and that is 10
    /// seconds unless the request has one.
    ///
    /// If `id` holds the lease already, its TTL restarts. If it holds it in another mode, that claim
    /// is replaced by a new one as soon as the other holders leave room.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("deploy")?;
    /// let receipt = lease.request().no_wait().acquire_detached(None)?;
    /// // Later, perhaps in another process:
    /// let claim = lease.detached(&receipt.id)?;
    /// claim.renew()?;
    /// claim.release()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn acquire_detached(mut self, id: Option<&str>) -> Result<Receipt> {
        let owner = self.owner.take().map(|pid| find_owner(&self.lease, pid)).transpose()?;
        if self.flock.is_some() || !self.check()?.is_empty() {
            return Err(Error::invalid(
                "a detached claim is on one lease, with no other lease and no flock beside it",
            ));
        }
        let id = id.map_or_else(|| Ok(Uuid::new_v4().to_string()), check_id)?;
        self.holder = Kind::Detached(id.clone(), owner);
        self.ttl = self.ttl.or(owner.is_none().then_some(DEFAULT_TTL));
        let guard = self.acquire()?;
        let claim = &mut guard.claims().main;
        claim.abandon();
        Ok(Receipt {
            action: if claim.at_grant.proceeded { Action::Proceed } else { Action::Claim },
            id,
            fence: guard.fence(),
        })
    }
}

impl Detached {
    pub(super) fn new(lease: &Lease, id: &str) -> Result<Self> {
        Ok(Self { lease: lease.clone(), id: check_id(id)?, fence: None })
    }

    pub(crate) fn is(&self, holder: &Holder) -> bool {
        holder.kind.id() == self.id
    }

    /// Acts only on the grant with this fence, and not on a later one under the same id.
    pub fn fence(self, fence: u64) -> Self {
        Self { fence: Some(fence), ..self }
    }

    /// Restarts the TTL, on every lease that was taken with this one too.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the id does not hold the lease. A claim past its TTL does
    /// until someone takes it.
    pub fn renew(&self) -> Result<()> {
        self.renew_all(None)
    }

    /// Restarts the TTL with a new length, as [`Detached::renew`] does with the old one.
    pub fn renew_for(&self, ttl: Duration) -> Result<()> {
        check_ttl(Some(ttl))?;
        self.renew_all(Some(ttl))
    }

    /// Releases a detached claim with no result: the run is recorded as `released`.
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost), with nothing changed, if the id does not hold the lease.
    pub fn release(&self) -> Result<()> {
        self.end(Outcome::Released.into())
    }

    /// Releases a detached claim and records a success.
    pub fn succeed(&self) -> Result<()> {
        self.end(Outcome::Succeeded.into())
    }

    /// Releases a detached claim and records a failure.
    pub fn fail(&self) -> Result<()> {
        self.end(Outcome::Failed.into())
    }

    /// Releases a detached claim and records how a script ended: 0 is a success.
    pub fn finish(&self, exit_code: u32) -> Result<()> {
        let outcome = if exit_code == 0 { Outcome::Succeeded } else { Outcome::Failed };
        self.end(Ending::ran(outcome, Some(exit_code)))
    }

    fn end(&self, ending: Ending) -> Result<()> {
        let released = self.act(|change, claimant| {
            match change.verify(claimant).map(|it| it.token().and(it.pid()))? {
                None => change.release(claimant, ending, None, os::boot()).map(Ok),
                Some(pid) => Ok(Err(pid)),
            }
        });
        released?.map_err(|pid| {
            Error::invalid(format_args!(
                "that claim lasts as long as pid {pid} holds it; end that, or release {} by force",
                self.lease.valid_name()
            ))
        })
    }

    fn renew_all(&self, ttl: Option<Duration>) -> Result<()> {
        let renew = |claim: &Self| {
            claim.act(|change, claimant| change.renew(claimant, ttl.map(Into::into)))
        };
        let sibling = |name: Name| Self {
            lease: self.lease.store().lease_named(name),
            id: self.id.clone(),
            fence: None,
        };
        renew(self)?.also.into_iter().try_for_each(|name| renew(&sibling(name)).map(drop))
    }

    fn act<T>(&self, body: impl Fn(&mut Change<'_>, Claimant<'_>) -> Result<T, Loss>) -> Result<T> {
        let claimant = Claimant::Id { id: &self.id, fence: self.fence };
        self.lease.with_participant(|participant| {
            let mut answer = Err(Loss::Gone);
            let tries = if participant.session.snapshot(false)?.exists { RESTORE_TRIES } else { 0 };
            for _ in 0..tries {
                let is_incomplete;
                (answer, is_incomplete) = participant.update(&Plan::default(), |change| {
                    Ok((body(change, claimant), change.record().is_incomplete))
                })?;
                // The supervisor of a job has been woken to restore its claim to the lost record.
                if answer.is_ok() || !is_incomplete || self.id.parse::<Token>().is_err() {
                    break;
                }
                std::thread::sleep(RESTORE_PAUSE);
            }
            let was_it = |run: &RunEntry| {
                run.id == self.id && self.fence.is_none_or(|fence| fence == run.fence)
            };
            let mut reader =
                Reader { session: &mut *participant.session, name: self.lease.valid_name() };
            answer.map_err(|loss| lost(&mut reader, loss, loss, was_it))
        })
    }
}
