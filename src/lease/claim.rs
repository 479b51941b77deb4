//! One granted claim, and the fenced changes that its holder makes.

use std::io;
use std::time::Duration;

#[cfg(feature = "tokio")]
use super::blocking;
use super::handle::Lease;
use super::participant::Participant;
use super::reader::Reader;
use super::stall::ReleaseLimits;
use crate::core::{
    Change, ClaimRef, Claimant, Ending, Grant, Holder, HolderKind, Loss, Note, Outcome, RunEntry,
    Token, Wake,
};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Inbox};
use crate::store::{LockWait, Plan, Write};

pub(super) struct OwnClaim {
    pub lease: Lease,
    /// `None` once the claim has ended.
    participant: Option<Participant>,
    pub token: Token,
    /// The claim as it was last seen in the record.
    pub holder: Holder,
    pub at_grant: AtGrant,
    pub limits: ReleaseLimits,
    /// Ending it records its run, and keeps the lease for at most this long.
    pub stays_for: Option<Duration>,
    is_evicted: bool,
}

/// How the lease stood when a claim was granted.
#[derive(Clone, Default)]
pub(crate) struct AtGrant {
    /// The caller held the lease already, under this id.
    pub proceeded: bool,
    /// The last run of the lease's own work.
    pub previous: Option<RunEntry>,
    /// If its request had to wait: the fence of the last job that had ended by then.
    queued_after: Option<u64>,
}

impl AtGrant {
    /// Whether the job with this fence ended while the claim's request was waiting.
    pub fn waited_for(&self, fence: u64) -> bool {
        self.queued_after.is_some_and(|earlier| fence > earlier)
    }
}

/// The error for a claim that is not the caller's. If the record has no trace of it, the history
/// may say why. `if_crashed` is the reason to give if others took its holder for dead.
pub(super) fn lost(
    reader: &mut Reader<'_>,
    loss: Loss,
    if_crashed: Loss,
    was_it: impl Fn(&RunEntry) -> bool,
) -> Error {
    let name = reader.name;
    let recorded = || reader.history().ok()?.into_iter().rfind(was_it);
    let loss = match (loss == Loss::Gone).then(recorded).flatten().map(|run| run.outcome) {
        Some(Outcome::Stolen) => Loss::Stolen,
        Some(Outcome::Expired) => Loss::Expired,
        Some(Outcome::Crashed) => if_crashed,
        _ => loss,
    };
    Error::lost(name, loss)
}

/// Fails once the claim has ended, and in a forked child.
fn ours<'a>(
    participant: &'a mut Option<Participant>,
    lease: &Lease,
) -> Result<&'a mut Participant> {
    participant.as_mut().filter(|it| it.is_ours()).ok_or_else(|| {
        let name = lease.valid_name();
        Error::new(ErrorKind::Lost(Loss::Gone), format_args!("{name} is not held by this process"))
    })
}

impl OwnClaim {
    pub fn new(
        lease: Lease,
        participant: Participant,
        Grant { holder, proceeded, previous }: Grant,
        queued_after: Option<u64>,
    ) -> Self {
        let last = previous.as_ref().map_or("none", |run| run.outcome.as_str());
        lease.explain(format_args!("granted with fence {}; the last run was {last}", holder.fence));
        Self {
            lease,
            token: participant.token,
            participant: Some(participant),
            holder,
            at_grant: AtGrant { proceeded, previous, queued_after },
            limits: ReleaseLimits::default(),
            stays_for: None,
            is_evicted: false,
        }
    }

    pub fn to_ref(&self) -> ClaimRef {
        ClaimRef { id: self.token, name: self.lease.valid_name().clone() }
    }

    pub fn inbox(&self) -> Option<&Inbox> {
        self.participant.as_ref()?.session.inbox()
    }

    /// Empties the inbox, and returns whether it had a message.
    pub fn listen(&mut self) -> bool {
        let wake = self.inbox().and_then(Inbox::take);
        self.is_evicted |= wake == Some(Wake::Evicted);
        wake.is_some()
    }

    pub fn reader(&mut self) -> Result<Reader<'_>> {
        let session = &mut *ours(&mut self.participant, &self.lease)?.session;
        Ok(Reader { session, name: self.lease.valid_name() })
    }

    /// Applies an operation of the core as this claim's holder.
    pub fn act<T>(
        &mut self,
        plan: &Plan<'_>,
        mut operation: impl FnMut(&mut Change<'_>, Claimant<'_>) -> Result<T, Loss>,
    ) -> Result<T> {
        let participant = ours(&mut self.participant, &self.lease)?;
        let claimant = if self.is_evicted {
            Claimant::Evicted(&self.holder)
        } else {
            Claimant::Own(&self.holder)
        };
        let mut update = || participant.update(plan, |change| Ok(operation(change, claimant)));
        let answer = if plan.lock_wait == LockWait::Retrying {
            let has_value = plan.writes.iter().any(Write::is_value);
            self.limits.persist(&self.lease, has_value, update)
        } else {
            update()
        };
        answer?.or_else(|loss| {
            self.is_evicted = true;
            let if_crashed = self.holder.lease_timeout.map_or(loss, |_| Loss::Silent);
            let fence = self.holder.fence;
            Err(lost(&mut self.reader()?, loss, if_crashed, |run| run.fence == fence))
        })
    }

    /// Checks that it still stands. A holder that `listens` has an inbox afterwards.
    pub fn verify(&mut self, listens: bool) -> Result<()> {
        self.act(&Plan { listens, ..Plan::default() }, |change, claimant| {
            change.verify(claimant).map(drop)
        })
    }

    pub fn renew(&mut self, ttl: Option<Duration>) -> Result<()> {
        self.holder = self.act(&Plan::default(), |change, claimant| {
            change.renew(claimant, ttl.map(Into::into))
        })?;
        Ok(())
    }

    /// Ends the claim in one transaction with `writes` and `note`. If the store fails, the claim is
    /// still there to be ended again.
    pub fn end(&mut self, ending: Ending, writes: &[Write<'_>], note: Option<Note>) -> Result<()> {
        // The others write down an expiry by themselves, and an unused claim has nothing to record.
        let is_result =
            !matches!(ending, Ending::Unused | Ending::Ran { outcome: Outcome::Expired, .. });
        let lock_wait = if is_result && !self.is_evicted {
            LockWait::Retrying
        } else if self.holder.provisional {
            // It has begun no work, so it leaves no trace if it has to leave without a word.
            LockWait::Interruptible
        } else {
            LockWait::Normal
        };
        let plan = Plan { lock_wait, writes, ..Plan::default() };
        let Some(limit) = self.stays_for else { return self.release(&plan, ending, note) };
        let (holder, loss) = self.act(&plan, |change, claimant| {
            change.report(claimant, (ending, note), os::boot(), limit.into())
        })?;
        self.holder = holder;
        loss.map_or(Ok(()), |loss| Err(Error::lost(self.lease.valid_name(), loss)))
    }

    /// Moves the claim out, and leaves one that has ended.
    pub fn take(&mut self) -> Self {
        Self {
            lease: self.lease.clone(),
            participant: self.participant.take(),
            holder: self.holder.clone(),
            at_grant: self.at_grant.clone(),
            limits: self.limits.clone(),
            ..*self
        }
    }

    /// Ends the claim at once if that can be done, and otherwise on another thread.
    #[cfg(feature = "tokio")]
    pub fn end_or_hand_off(&mut self, runtime: &tokio::runtime::Handle, ending: Ending) {
        if self.is_held_up(LockWait::NonBlocking, ending) {
            let mut rest = self.take();
            blocking::hand_off(runtime, self.lease.valid_name(), move || rest.end_soon(ending));
        }
    }

    /// Ends the claim, on a thread of its own if a process has stalled: a runtime that shuts down
    /// must not wait for that.
    #[cfg(feature = "tokio")]
    pub fn end_soon(&mut self, ending: Ending) {
        if self.is_held_up(LockWait::Interruptible, ending) {
            let mut rest = self.take();
            rest.limits = ReleaseLimits::default();
            _ = std::thread::Builder::new().spawn(move || rest.end(ending, &[], None));
        }
        self.abandon();
    }

    /// Tries to end the claim, and returns whether that needs more time.
    #[cfg(feature = "tokio")]
    fn is_held_up(&mut self, lock_wait: LockWait, ending: Ending) -> bool {
        let released = self.release(&Plan { lock_wait, ..Plan::default() }, ending, None);
        released.is_err() && self.participant.is_some()
    }

    /// Makes it a shared claim. It listens, since it can no longer be known by being alone.
    pub fn downgrade(&mut self) -> Result<()> {
        let plan = Plan { listens: true, ..Plan::default() };
        self.holder = self.act(&plan, |change, claimant| change.downgrade(claimant))?;
        Ok(())
    }

    /// Keeps it standing, but lets no process act on it until [`OwnClaim::inherit`].
    pub fn disown(&mut self) {
        if let Some(participant) = &mut self.participant {
            participant.disown();
        }
    }

    /// Makes a disowned claim this process's own, under a new id.
    pub fn inherit(&mut self, id: Token) -> Result<()> {
        let heir = Participant::new(self.lease.store(), self.lease.valid_name(), id);
        let kind = HolderKind::Guard { id, pid: heir.pid, place: os::place() };
        // It keeps the claim alive until the heir does.
        let _old = self.participant.replace(heir);
        let plan = Plan { joins: true, ..Plan::default() };
        let inherited = self.act(&plan, |change, claimant| change.inherit(claimant, &kind));
        (self.holder, self.token) = (inherited.inspect_err(|_| self.abandon())?, id);
        Ok(())
    }

    fn release(&mut self, plan: &Plan<'_>, ending: Ending, note: Option<Note>) -> Result<()> {
        if !self.participant.as_ref().is_some_and(Participant::is_ours) {
            return Ok(());
        }
        let ended =
            self.act(plan, |change, claimant| change.release(claimant, ending, note, os::boot()));
        let is_missing =
            |error: &Error| error.io_error().is_some_and(|it| it.kind() == io::ErrorKind::NotFound);
        if ended.as_ref().is_err_and(is_missing)
            && plan.writes.is_empty()
            && !self.reader()?.record()?.exists
        {
            // The store has been deleted, and the claim with it.
            self.abandon();
            return Ok(());
        }
        if (ended.is_ok() || self.is_evicted)
            && let Some(participant) = self.participant.take()
        {
            self.lease.explain(format_args!("released"));
            // A message about this claim may still be on its way to one that was evicted.
            if !self.is_evicted {
                self.lease.return_participant(participant);
            }
        }
        ended
    }

    /// Lets go of the session without a word, which for an attached claim is its holder's death.
    pub fn abandon(&mut self) {
        self.participant = None;
    }
}

impl Drop for OwnClaim {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        if self.participant.is_some()
            && let Some(runtime) = crate::path::async_runtime()
        {
            self.end_or_hand_off(&runtime, Ending::Unused);
        }
        _ = self.end(Ending::Unused, &[], None);
    }
}
