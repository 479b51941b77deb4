//! What a job's supervisor asks of its guard.

use std::time::Duration;

use super::claim::OwnClaim;
use super::guard::Guard;
use crate::core::{Holder, Loss, Name, Now, Owed, Process, just_after};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Lent};
use crate::store::{HeartbeatFollower, Lifeline, LockWait, Plan};

/// How soon a supervisor tries again after the store has failed it.
const RETRY: Duration = Duration::from_secs(1);

/// What keeps the claims of a job alive.
#[derive(Default)]
pub(crate) struct Lifelines {
    /// For the job to inherit.
    pub lent: Vec<Lent>,
    /// For a watchdog to follow.
    pub heartbeats: Vec<Heartbeats>,
}

/// A claim that lives by heartbeats, as a watchdog needs it.
pub(crate) struct Heartbeats {
    /// Tells a follower of the last heartbeat, and of each later one.
    pub follow: Box<dyn FnOnce(HeartbeatFollower)>,
    pub name: Name,
    pub holder: Holder,
}

/// Why a job must stop.
pub(crate) struct LostClaim {
    pub loss: Loss,
    /// Someone else has sent it TERM.
    pub has_had_term: bool,
}

impl Guard {
    pub(crate) fn lifelines(&self) -> Result<Lifelines> {
        let (mut claims, mut all) = (self.claims(), Lifelines::default());
        let flock = claims.flock.as_ref().map(os::LockFile::lend).transpose();
        all.lent.extend(flock.map_err(|cause| Error::os("hand the lock to the job", cause))?);
        for claim in claims.iter() {
            match claim.reader()?.session.lifeline()? {
                Lifeline::Inherited(lent) => all.lent.extend(lent),
                Lifeline::Heartbeats(follow) => {
                    let (name, holder) = (claim.lease.valid_name().clone(), claim.holder.clone());
                    all.heartbeats.push(Heartbeats { follow, name, holder });
                }
            }
        }
        Ok(all)
    }

    /// Strikes off the run that its hook has been `told` of, and takes the next that is owed to one.
    pub(crate) fn take_owed(&self, told: Option<u64>) -> Result<Option<Owed>> {
        self.transact(&[], |change, claimant| change.take_owed(claimant, told))
    }

    /// Runs `end`, which ends its claims. They then record their runs, but keep their leases for at most `limit`.
    pub(crate) fn staying_for<T>(&self, limit: Duration, end: impl FnOnce() -> T) -> T {
        self.claims().iter().for_each(|claim| claim.stays_for = Some(limit));
        let ended = end();
        self.claims().iter().for_each(|claim| claim.stays_for = None);
        ended
    }

    /// Whether all its claims have stayed so.
    pub(crate) fn has_stayed(&self) -> bool {
        self.claims().iter().all(|claim| claim.holder.is_in_hook())
    }

    /// Tells the record which `commands` are running. Returns how soon to look again, if at all.
    pub(crate) fn supervise(&self, commands: &[Process]) -> Result<Option<Duration>, LostClaim> {
        let looks: Vec<_> = self.claims().iter().map(|claim| claim.supervise(commands)).collect();
        Ok(looks.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
    }
}

impl OwnClaim {
    fn supervise(&mut self, commands: &[Process]) -> Result<Option<Duration>, LostClaim> {
        let plan = Plan { lock_wait: LockWait::Interruptible, ..Plan::default() };
        let looked = self.act(&plan, |change, claimant| {
            Ok((change.supervise(claimant, commands)?, change.now()))
        });
        let (now, retry) = match looked.map_err(|error| (error.kind(), error)) {
            Ok((holder, now)) => {
                self.holder = holder;
                (now, None)
            }
            Err((ErrorKind::Lost(loss), _)) => return Err(LostClaim { loss, has_had_term: false }),
            Err((_, error)) => {
                self.lease.explain(format_args!("{error}"));
                (self.read_own().unwrap_or_else(os::now), Some(RETRY))
            }
        };
        match self.holder.stop() {
            Some(stop) => Err(LostClaim { loss: stop.reason, has_had_term: stop.has_had_term }),
            None if self.holder.is_expired(&now) => {
                Err(LostClaim { loss: Loss::Expired, has_had_term: false })
            }
            None => {
                let expiry = self.holder.ttl_left(&now).map(just_after);
                Ok(expiry.into_iter().chain(retry).min())
            }
        }
    }

    /// A store that cannot be changed can often be read, and the TTL holds either way. Returns the
    /// store's time.
    fn read_own(&mut self) -> Option<Now> {
        let snapshot = self.reader().and_then(|mut reader| reader.record()).ok()?;
        let stored = snapshot.record.holders.into_iter().find(|it| it.fence == self.holder.fence);
        if let Some(holder) = stored {
            self.holder = holder;
        }
        Some(snapshot.now)
    }
}
