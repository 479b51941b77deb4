//! What a job's supervisor asks of its guard.

use std::time::Duration;

use super::claim::Claim;
use super::guard::Guard;
use super::participant::Participant;
use crate::core::{Key, Loss, Now, Outcome, Process, Unreported, just_after};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Heartbeats, Lent};
use crate::store::{Lifeline, LockWait, Plan};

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
                    all.heartbeats.push(Heartbeats { follow, report_crash: claim.crash_report() });
                }
            }
        }
        Ok(all)
    }

    /// The earlier runs that no hook has been told of. Nobody else will get them.
    pub(crate) fn take_unreported(&self) -> Result<Vec<Unreported>> {
        self.transact(&[], |change, key| change.take_unreported(key))
    }

    /// Keeps the lease for a hook, for at most `limit`. Returns why the job was to stop, if it was.
    pub(crate) fn begin_hook(&self, limit: Duration) -> Result<Option<Loss>> {
        self.claims().iter().try_fold(None, |first, claim| {
            let (holder, stop) =
                claim.act(&Plan::default(), |change, key| change.begin_hook(key, limit.into()))?;
            claim.holder = holder;
            Ok(first.or(stop))
        })
    }

    /// Tells the record which `commands` are running. Returns how soon to look again, if at all.
    pub(crate) fn supervise(&self, commands: &[Process]) -> Result<Option<Duration>, LostClaim> {
        let looks: Vec<_> = self.claims().iter().map(|claim| claim.supervise(commands)).collect();
        Ok(looks.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
    }
}

impl Claim {
    fn supervise(&mut self, commands: &[Process]) -> Result<Option<Duration>, LostClaim> {
        let plan = Plan { lock_wait: LockWait::Interruptible, ..Plan::default() };
        let looked =
            self.act(&plan, |change, key| Ok((change.supervise(key, commands)?, change.now())));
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
        stored.into_iter().for_each(|holder| self.holder = holder);
        Some(snapshot.now)
    }

    fn crash_report(&self) -> Box<dyn FnOnce() + Send> {
        let (lease, token, holder) = (self.lease.clone(), self.token, self.holder.clone());
        Box::new(move || {
            let mut participant = Participant::new(lease.store(), lease.key(), token);
            _ = participant.update(&Plan::default(), |change| {
                Ok(change.release(Key::Own(&holder), Outcome::Crashed.into(), None, os::boot()))
            });
        })
    }
}
