//! What a holder does with its claim: renewing it, saving under it and releasing it.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::change::{Change, Participation, Wake};
use super::holder::{Holder, HolderKind, Process, Token};
use super::stopping::Loss;
use super::wait_plan::Obstacle;
use crate::core::mode::{Mode, Room};
use crate::core::time::{Now, Secs};
use crate::core::work::digest::AttemptedWork;
use crate::core::work::run::{Ending, Outcome, Progress, SweepState};

/// How a caller says which claim is its own.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Claimant<'a> {
    /// The caller's own copy of its claim, from which a lost record is restored.
    Own(&'a Holder),
    /// The same, once the caller has been told that it is evicted.
    Evicted(&'a Holder),
    Id {
        id: &'a str,
        fence: Option<u64>,
    },
}

/// What the record says of something that a holder saves beside it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Note {
    Sweep(Progress),
    /// Why a worker has left its sweep.
    SweepLeft(SweepState),
    /// When a new value was obtained, and when it expires if that is known.
    Value(Timestamp, Option<Timestamp>),
    ValueRemoved,
    Attempt(AttemptedWork),
    /// The run with this fence is about to begin, and the work is unfinished until it has succeeded.
    Unfinished(u64, Option<AttemptedWork>),
    /// The claim was given up because the rest of its request was turned away.
    TurnedAway,
}

impl Change<'_> {
    /// Finds a claim, whether or not it is under orders to stop.
    ///
    /// The caller's own claim is put back into a record that was lost. The supervisor of one that is
    /// named by its id is woken to do the same.
    pub(in crate::core) fn find(&mut self, claimant: Claimant<'_>) -> Result<usize, Loss> {
        if let Claimant::Id { .. } = claimant {
            self.reap();
        }
        let matches = |holder: &Holder| match claimant {
            Claimant::Own(own) | Claimant::Evicted(own) => {
                holder.fence == own.fence && holder.token() == own.token()
            }
            Claimant::Id { id, fence } => {
                holder.kind.id() == id.trim() && fence.is_none_or(|fence| fence == holder.fence)
            }
        };
        let holders = &mut self.record.holders;
        if let Some(index) = holders.iter().position(matches) {
            return Ok(index);
        }
        let room = Room::holding(holders.iter().map(Holder::seat));
        match claimant {
            _ if !self.record.is_incomplete => Err(Loss::Gone),
            Claimant::Own(own) if room.admits(own.seat()) && self.peers.may_restore() => {
                self.record.fence = self.record.fence.max(own.fence);
                // Someone else may have renewed it since the copy was made.
                holders.push(Holder { renewed: Some(self.now.steady), ..own.clone() });
                self.has_news = true;
                Ok(holders.len() - 1)
            }
            Claimant::Id { id, .. } => {
                self.effects.wakes.extend(id.parse::<Token>().map(|token| (token, Wake::Now)));
                Err(Loss::Gone)
            }
            _ => Err(Loss::Gone),
        }
    }

    /// The fence check: finds a claim that may still act.
    pub fn verify(&mut self, claimant: Claimant<'_>) -> Result<&Holder, Loss> {
        self.verified(claimant).map(|holder| &*holder)
    }

    /// Lets the store make the writes that come with this change, if the claim may still act.
    pub fn save(&mut self, claimant: Claimant<'_>, note: Option<Note>) -> Result<(), Loss> {
        self.verify(claimant)?;
        self.allow_writes(note);
        Ok(())
    }

    pub(super) fn allow_writes(&mut self, note: Option<Note>) {
        match note {
            Some(Note::Sweep(progress)) => self.record.sweep = Some(progress),
            Some(Note::SweepLeft(state)) => self.explain_leaving(state),
            Some(Note::Value(obtained, expires)) => {
                (self.record.value_obtained, self.record.value_expires) = (Some(obtained), expires)
            }
            Some(Note::ValueRemoved) => {
                (self.record.value_obtained, self.record.value_expires) = (None, None)
            }
            Some(Note::Attempt(attempt)) => self.account().attempt = Some(attempt),
            Some(Note::Unfinished(fence, attempt)) => {
                let account = self.account();
                (account.unfinished, account.attempt) = (Some(fence), attempt);
                self.effects.syncs_account = true;
            }
            Some(Note::TurnedAway) => self.count_refusal(),
            None => {}
        }
        self.effects.may_write = true;
    }

    pub(super) fn verified(&mut self, claimant: Claimant<'_>) -> Result<&mut Holder, Loss> {
        let index = self.find(claimant)?;
        let holder = &mut self.record.holders[index];
        holder.stop().map_or(Ok(holder), |stop| Err(stop.reason))
    }

    /// Restarts a claim's TTL, with a new length if one is given.
    pub fn renew(&mut self, claimant: Claimant<'_>, ttl: Option<Secs>) -> Result<Holder, Loss> {
        let now = self.now;
        let holder = self.verified(claimant)?;
        // Whoever sleeps until the old deadline finds a later one by itself, but not an earlier one.
        let news = holder.is_expired(&now) || ttl.is_some_and(|ttl| Some(ttl) != holder.ttl);
        (holder.renewed, holder.ttl) = (Some(now.steady), ttl.or(holder.ttl));
        let holder = holder.clone();
        if news {
            // After a reboot a TTL starts again, so only its length needs to last.
            self.effects.sync = holder.token().is_none();
            let index = self.find(claimant)?;
            self.wake_holder(index, Wake::Now);
            // Workers watch each other's deadlines, as waiters do the holder's.
            self.wake_workers();
            self.has_news = true;
            self.call_next();
        }
        Ok(holder)
    }

    /// Makes an exclusive claim a shared one, and calls those whom that lets in.
    pub fn downgrade(&mut self, claimant: Claimant<'_>) -> Result<Holder, Loss> {
        let holder = self.verified(claimant)?;
        if holder.mode == Mode::Exclusive {
            holder.mode = Mode::Shared;
        }
        let holder = holder.clone();
        self.has_news = true;
        self.call_next();
        Ok(holder)
    }

    /// Passes a guard's claim to the caller, which is of this `kind`, and restarts its TTL.
    pub fn inherit(&mut self, claimant: Claimant<'_>, kind: &HolderKind) -> Result<Holder, Loss> {
        let (now, lease_timeout) = (self.now.steady, self.lease_timeout);
        let holder = self.verified(claimant)?;
        let old = holder.token();
        (holder.kind, holder.renewed) = (kind.clone(), Some(now));
        (holder.heartbeat, holder.lease_timeout) = (lease_timeout.map(|_| now), lease_timeout);
        let holder = holder.clone();
        self.effects.dead.extend(old);
        self.effects.participation = Some(Participation::Holder { is_sole_guard: false });
        self.has_news = true;
        self.call_next();
        Ok(holder)
    }

    /// Turns a provisional claim into a full one, now that its request has all that it asked for. A
    /// job's supervisor gives the processes that are `spared` by now. If the lease has been disabled
    /// meanwhile, there is no claim to give, and the request must start again.
    pub fn begin(
        &mut self,
        claimant: Claimant<'_>,
        ttl: Option<Secs>,
        waited: Duration,
        spared: &[Process],
    ) -> Result<Option<Holder>, Loss> {
        if self.record.disabled().is_some() {
            return Ok(None);
        }
        let Now { wall, steady } = self.now;
        let holder = self.verified(claimant)?;
        if let Some(job) = holder.job_mut() {
            job.spared = spared.into();
        }
        (holder.provisional, holder.ttl, holder.since, holder.waited) =
            (false, None, wall, waited.into());
        holder.granted = steady.micros;
        self.record.busy_skips = 0;
        self.renew(claimant, ttl).map(Some)
    }

    /// Ends a claim, and lets the store make the writes that come with this change. One that is under
    /// orders to stop is ended without them, and is told why. `boot` is that of the caller's machine.
    pub fn release(
        &mut self,
        claimant: Claimant<'_>,
        ending: Ending,
        note: Option<Note>,
        boot: Uuid,
    ) -> Result<(), Loss> {
        self.effects.participation = Some(Participation::Outside);
        self.reap();
        let released = self.find(claimant).and_then(|index| {
            self.effects.sync = self.record.holders[index].token().is_none();
            let loss = self.record_own_ending(index, ending, boot, false);
            self.remove_holder(index, Ending::Unused);
            loss.map_or(Ok(()), Err)
        });
        self.call_next();
        released.map(|()| self.allow_writes(note))
    }

    /// Records what a holder says of its own end. An order to stop overrules that, and its reason is returned.
    pub(super) fn record_own_ending(
        &mut self,
        index: usize,
        ending: Ending,
        boot: Uuid,
        stays: bool,
    ) -> Option<Loss> {
        let holder = self.record.holders[index].clone();
        let loss = holder.stop().map(|stop| stop.reason);
        let ending = match (ending, loss) {
            (Ending::Ran { exit_code, .. }, Some(loss)) => Ending::ran(loss.into(), exit_code),
            (Ending::Ran { .. }, None) if !holder.purpose.is_own() => Outcome::Released.into(),
            (_, Some(_)) => Ending::Unused,
            (ending, None) => ending,
        };
        self.record_ending(&holder, ending, boot, stays);
        loss
    }

    /// A supervisor's look at its own claim, which orders the stop once the TTL has run out. Returns
    /// the claim as it was before the caller took on the sending of TERM.
    pub fn supervise(
        &mut self,
        claimant: Claimant<'_>,
        commands: &[Process],
    ) -> Result<Holder, Loss> {
        let (index, now) = (self.find(claimant)?, self.now);
        let fence = self.record.holders[index].fence;
        if let Some(job) = self.record.holders[index].job_mut() {
            commands.clone_into(&mut job.commands);
        }
        self.order_stop(Loss::Expired, |holder| {
            holder.fence == fence && holder.job().is_some() && holder.is_expired(&now)
        });
        let holder = self.record.holders[index].clone();
        self.take_on_term(fence, &[]);
        if self.has_news {
            self.call_next();
        }
        Ok(holder)
    }

    /// Lets the store erase the lease, unless someone holds it or waits for it, or it is disabled.
    pub fn forget(&mut self) -> Result<(), Obstacle> {
        self.drop_dead();
        let (record, now) = (&*self.record, &self.now);
        if record.is_closed()
            || record.holders.iter().any(|it| it.is_at_work(now))
            || !record.waiters.is_empty()
        {
            return Err(self.obstacle(record.waiters.len()));
        }
        self.effects.may_write = true;
        Ok(())
    }
}
