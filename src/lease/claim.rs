//! One granted claim, and the fenced changes that its holder makes.

use std::time::Duration;

use super::Lease;
use super::handle::Seat;
use super::stall::Limits;
use super::status::read_history;
use crate::core::{
    Change, Ending, Grant, Holder, Key, Link, Loss, Now, Outcome, Process, Ring, RunEntry, Token,
};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Doorbell, Patience, Plan, Session, Write};
use crate::sys;

/// How soon a supervisor tries again after the store has failed it.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Claim {
    pub lease: Lease,
    /// `None` once the claim has ended.
    seat: Option<Seat>,
    token: Token,
    /// The claim as it was last seen in the record.
    pub holder: Holder,
    pub proceeded: bool,
    pub previous: Option<RunEntry>,
    /// The last run of the lease's own work.
    pub last_job: Option<RunEntry>,
    /// If its request had to wait: the fence of the last job that had ended by then.
    queued_after: Option<u64>,
    pub(super) limits: Limits,
    evicted: bool,
}

/// The error for a claim that is not the caller's. If the record has no trace of it, the history
/// may say why.
pub(super) fn lost(
    session: &mut dyn Session,
    lease: &Lease,
    loss: Loss,
    was_it: impl Fn(&RunEntry) -> bool,
) -> Error {
    let (name, is_remote) = (lease.key(), lease.store().backend.is_remote());
    let recorded = || read_history(session).ok()?.into_iter().rfind(was_it);
    let loss = match (loss == Loss::Gone).then(recorded).flatten().map(|run| run.outcome) {
        Some(Outcome::Stolen) => Loss::Stolen,
        Some(Outcome::Expired) => Loss::Expired,
        Some(Outcome::Crashed) if is_remote => Loss::Silent,
        _ => loss,
    };
    Error::new(ErrorKind::Lost(loss), format_args!("{name} is no longer yours: {}", loss.cause()))
}

fn not_ours(lease: &Lease) -> Error {
    let name = lease.key();
    Error::new(ErrorKind::Lost(Loss::Gone), format_args!("{name} is not held by this process"))
}

impl Claim {
    pub fn new(
        lease: Lease,
        seat: Seat,
        Grant { holder, proceeded, previous, last_job }: Grant,
        queued_after: Option<u64>,
    ) -> Self {
        let last = previous.as_ref().map_or("none", |run| run.outcome.as_str());
        lease.explain(format_args!("granted with fence {}; the last run was {last}", holder.fence));
        Self {
            lease,
            token: seat.token,
            seat: Some(seat),
            holder,
            proceeded,
            previous,
            last_job,
            queued_after,
            limits: Limits::default(),
            evicted: false,
        }
    }

    /// Whether the job with this fence ended while this claim's request was waiting.
    pub fn waited_for(&self, fence: u64) -> bool {
        self.queued_after.is_some_and(|earlier| fence > earlier)
    }

    pub fn link(&self) -> Link {
        Link { id: self.token, name: self.lease.key().clone() }
    }

    pub fn doorbell(&self) -> Option<&Doorbell> {
        self.seat.as_ref()?.session.doorbell()
    }

    /// Empties the doorbell, and returns whether it had rung.
    pub fn listen(&mut self) -> bool {
        let ring = self.doorbell().and_then(Doorbell::answer);
        self.evicted |= ring == Some(Ring::Evicted);
        ring.is_some()
    }

    pub fn session(&mut self) -> Result<&mut dyn Session> {
        Self::session_in(&mut self.seat).ok_or_else(|| not_ours(&self.lease))
    }

    fn session_in(seat: &mut Option<Seat>) -> Option<&mut dyn Session> {
        Some(&mut *seat.as_mut().filter(|seat| seat.is_ours())?.session)
    }

    /// Changes the record as this claim's holder. The plan's writes go ahead if `body` succeeds.
    pub fn act<T>(
        &mut self,
        plan: &Plan<'_>,
        body: impl FnMut(&mut Change<'_>, Key<'_>) -> Result<T, Loss>,
    ) -> Result<T> {
        self.act_if_ours(plan, body).unwrap_or_else(|| Err(not_ours(&self.lease)))
    }

    /// Returns `None` once the claim has ended, and in a forked child.
    fn act_if_ours<T>(
        &mut self,
        plan: &Plan<'_>,
        mut body: impl FnMut(&mut Change<'_>, Key<'_>) -> Result<T, Loss>,
    ) -> Option<Result<T>> {
        let session = Self::session_in(&mut self.seat)?;
        let doorbell = session.doorbell().cloned();
        let mut update = || {
            session.update(plan, |change| {
                // With the record lost, only the doorbell knows whether this claim may be restored.
                if change.record.unlisted {
                    self.evicted |=
                        doorbell.as_ref().and_then(Doorbell::answer) == Some(Ring::Evicted);
                }
                let result = body(
                    change,
                    if self.evicted { Key::Evicted(&self.holder) } else { Key::Own(&self.holder) },
                );
                change.effects.may_write = result.is_ok();
                Ok(result)
            })
        };
        let result = if plan.patience == Patience::Endless {
            let has_value = plan.writes.iter().any(|write| matches!(write, Write::Value(..)));
            self.limits.persist(&self.lease, has_value, update)
        } else {
            update()
        };
        let explain = |loss| {
            self.evicted = true;
            lost(session, &self.lease, loss, |run| run.fence == self.holder.fence)
        };
        Some(result.and_then(|result| result.map_err(explain)))
    }

    pub fn verify(&mut self) -> Result<()> {
        self.act(&Plan::default(), |change, key| change.verify(key).map(drop))
    }

    pub fn renew(&mut self, ttl: Option<Duration>) -> Result<()> {
        self.holder =
            self.act(&Plan::default(), |change, key| change.renew(key, ttl.map(Into::into)))?;
        Ok(())
    }

    /// A supervisor's look at its claim, which notes the `commands` running. Returns how soon to look
    /// again, or else why the job must stop and whether someone has sent it TERM already.
    pub fn supervise(&mut self, commands: &[Process]) -> Result<Option<Duration>, (Loss, bool)> {
        let plan = Plan { patience: Patience::Short, ..Plan::default() };
        let looked =
            self.act(&plan, |change, key| Ok((change.supervise(key, commands)?, change.now)));
        let (now, retry) = match looked.map_err(|error| (error.kind(), error)) {
            Ok((holder, now)) => {
                self.holder = holder;
                (now, None)
            }
            Err((ErrorKind::Lost(loss), _)) => return Err((loss, false)),
            // A store that cannot be changed can often be read, and the TTL holds either way.
            Err((_, error)) => {
                self.lease.explain(format_args!("{error}"));
                let Ok(snapshot) = self.session().and_then(|session| session.inspect(false)) else {
                    return self.go_by_memory();
                };
                let stored = snapshot
                    .record
                    .holders
                    .into_iter()
                    .find(|holder| holder.fence == self.holder.fence);
                stored.into_iter().for_each(|holder| self.holder = holder);
                (snapshot.now, Some(RETRY))
            }
        };
        self.standing(&now, retry)
    }

    fn go_by_memory(&self) -> Result<Option<Duration>, (Loss, bool)> {
        self.standing(&sys::now(), Some(RETRY))
    }

    fn standing(
        &self,
        now: &Now,
        retry: Option<Duration>,
    ) -> Result<Option<Duration>, (Loss, bool)> {
        match self.holder.stop() {
            Some(stop) => Err((stop.reason, stop.warned)),
            None if self.holder.is_expired(now) => Err((Loss::Expired, false)),
            None => Ok(self
                .holder
                .ttl_left(now)
                .map(|left| left + Duration::from_micros(1))
                .into_iter()
                .chain(retry)
                .min()),
        }
    }

    /// Ends the claim in one transaction with `writes` and `edit`. If the store fails, the claim is
    /// still there to be ended again.
    pub fn end(
        &mut self,
        ending: Ending,
        writes: &[Write<'_>],
        edit: impl Fn(&mut Change<'_>),
    ) -> Result<()> {
        // The others write down an expiry by themselves, and an unused claim has nothing to record.
        let is_result =
            !matches!(ending, Ending::Unused | Ending::Ran { outcome: Outcome::Expired, .. });
        let patience = match () {
            () if is_result && !self.evicted => Patience::Endless,
            // It has begun no work, so it leaves no trace if it has to leave without a word.
            () if self.holder.provisional => Patience::Short,
            () => Patience::Bounded,
        };
        self.release(&Plan { attend: false, patience, writes }, ending, edit)
    }

    /// Ends the claim, on a thread of its own if the record is locked by a process that has stalled.
    #[cfg(feature = "tokio")]
    pub fn end_or_hand_off(&mut self, ending: Ending) {
        let plan = Plan { patience: Patience::Short, ..Plan::default() };
        if self
            .release(&plan, ending, |_| {})
            .is_err_and(|error| error.kind() == ErrorKind::Stalled)
        {
            let mut rest = Self {
                lease: self.lease.clone(),
                seat: self.seat.take(),
                holder: self.holder.clone(),
                previous: None,
                last_job: None,
                limits: Limits::default(),
                ..*self
            };
            _ = std::thread::Builder::new().spawn(move || rest.end(ending, &[], |_| {}));
        }
    }

    fn release(
        &mut self,
        plan: &Plan<'_>,
        ending: Ending,
        edit: impl Fn(&mut Change<'_>),
    ) -> Result<()> {
        let ended = self.act_if_ours(plan, |change, key| {
            change.release(key, ending, sys::boot()).inspect(|()| edit(change))
        });
        let Some(ended) = ended else { return Ok(()) };
        if let Some(mut seat) = self.seat.take_if(|_| ended.is_ok() || self.evicted) {
            self.lease.explain(format_args!("released"));
            if self.evicted {
                self.lease.report_repair(&mut seat)
            } else {
                self.lease.return_seat(seat)
            }
        }
        ended
    }

    /// What a keeper calls to end this claim, once its holder has died and the job is gone.
    pub fn crash_report(&self) -> impl FnOnce() + Send + use<> {
        let (backend, name) = (self.lease.store().backend.clone(), self.lease.key().clone());
        let (token, holder) = (self.token, self.holder.clone());
        move || {
            _ = backend.session(name, token).update(&Plan::default(), |change| {
                Ok(change.release(Key::Own(&holder), Outcome::Crashed.into(), sys::boot()))
            })
        }
    }

    /// Lets go of the session without a word, which for an attached claim is its holder's death.
    pub fn forsake(&mut self) {
        self.seat = None;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        _ = self.end(Ending::Unused, &[], |_| {});
    }
}
