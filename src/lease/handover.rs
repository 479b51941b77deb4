//! Keeping a lease in the child when a program daemonizes.

use std::fmt;

use super::claim::OwnClaim;
use super::guard::Guard;
use super::handle::Lease;
use crate::error::{Error, Result};

/// A held lease on its way to a forked child, made by [`Guard::hand_over`].
///
/// Dropping it releases nothing, so the parent may end in any way. If no process resumes it, the
/// lease ends as it does when a holder dies.
#[must_use = "the child must resume it to have a guard"]
pub struct Handover {
    lease: Lease,
    /// The main one first.
    claims: Vec<OwnClaim>,
    auto_renews: bool,
}

impl Guard {
    /// Gets ready for a `fork` after which the child goes on and the parent ends. Call this before
    /// the fork, and [`Handover::resume`] in the child. Nobody else gets in between the two.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("daemon")?;
    /// # fn daemonize() {}
    /// let handover = lease.try_acquire()?.hand_over()?;
    /// daemonize(); // forks, and returns in the child
    /// let guard = handover.resume()?;
    /// # guard.release()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// The child must keep the descriptors that it inherits. On PostgreSQL it must resume within the
    /// store's `lease_timeout`.
    ///
    /// # Errors
    ///
    /// A guard that has a [`flock`](crate::Request::flock) is refused, and released.
    pub fn hand_over(self) -> Result<Handover> {
        let mut held = self.claims();
        if held.flock.is_some() {
            return Err(Error::invalid("a guard that also holds a flock cannot be handed over"));
        }
        let mut claims: Vec<_> = held.iter().map(OwnClaim::take).collect();
        claims.iter_mut().for_each(OwnClaim::disown);
        Ok(Handover { lease: self.lease().clone(), claims, auto_renews: self.auto_renews() })
    }
}

impl Handover {
    /// Makes the calling process the holder, with the same fence and a new [id](Guard::id).
    ///
    /// # Errors
    ///
    /// [`Lost`](crate::ErrorKind::Lost) if the lease was taken meanwhile, or another process has
    /// resumed it.
    pub fn resume(mut self) -> Result<Guard> {
        let token = self.lease.store().backend.new_token();
        self.claims.iter_mut().try_for_each(|claim| claim.inherit(token))?;
        Guard::new(self.claims.remove(0), self.claims, None, self.auto_renews)
    }
}

impl fmt::Debug for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handover").field("lease", &self.lease).finish_non_exhaustive()
    }
}
