//! What happens to a claim after its grant: renewing, releasing and being stopped.

use std::time::Duration;

use uuid::Uuid;

use super::change::SAMPLE;
use super::queue::{Room, Vetting};
use super::{Change, Ending, Holder, Loss, Now, Outcome, Process, Purpose, Ring, Secs, Success};

/// How long a supervisor has to start stopping its own job before a contender steps in.
const HEAD_START: Duration = Duration::from_millis(100);

/// How long killed processes get to go before they count as survivors.
const KILL_TIME: Duration = Duration::from_secs(2);

/// The most processes of a stopping job that are added to its claim.
const NOTED_SURVIVORS: usize = 256;

/// Picks out a claim.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Key<'a> {
    /// The caller's own copy of its claim, from which a lost record is restored.
    Own(&'a Holder),
    /// The same, once the caller has been told that it is evicted.
    Evicted(&'a Holder),
    Id {
        id: &'a str,
        fence: Option<u64>,
    },
}

/// What a contender should do now about a job under orders to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopStep {
    /// Leave it to its supervisor.
    Defer,
    Terminate,
    /// It has had TERM; see whether it has gone.
    Await,
    Kill,
    /// It has outlived KILL.
    GiveUp,
}

impl Holder {
    /// The step of this job's stop that is due, and the time until the next.
    pub fn stop_step(&self, now: &Now) -> Option<(StopStep, Option<Duration>)> {
        let (job, stop) = (self.job()?, self.stop()?);
        let kill_at = job.grace.get().max(HEAD_START);
        let steps = [
            (StopStep::Defer, HEAD_START),
            (if stop.warned { StopStep::Await } else { StopStep::Terminate }, kill_at),
            (StopStep::Kill, kill_at + KILL_TIME),
        ];
        let due = steps
            .into_iter()
            .find_map(|(step, until)| Some((step, Some(now.left(stop.since, until)?))));
        Some(due.unwrap_or((StopStep::GiveUp, None)))
    }
}

impl Change<'_> {
    /// Finds a claim, whether or not it is under orders to stop.
    pub fn find(&mut self, key: Key<'_>) -> Result<usize, Loss> {
        let matches = |holder: &Holder| match key {
            Key::Own(own) | Key::Evicted(own) => {
                holder.fence == own.fence && holder.token() == own.token()
            }
            Key::Id { id, fence } => {
                holder.tie.id() == id.trim() && fence.is_none_or(|fence| fence == holder.fence)
            }
        };
        let holders = &mut self.record.holders;
        if let Some(index) = holders.iter().position(matches) {
            return Ok(index);
        }
        let room = Room::holding(holders.iter().map(|holder| holder.mode));
        match key {
            Key::Own(own) if self.record.unlisted && room.admits(own.mode) => {
                self.record.fence = self.record.fence.max(own.fence);
                // Someone else may have renewed it since the copy was made.
                holders.push(Holder { renewed: Some(self.now.steady), ..own.clone() });
                self.stirred = true;
                Ok(holders.len() - 1)
            }
            _ => Err(Loss::Gone),
        }
    }

    /// The fence check: finds a claim that may still act.
    pub fn verify(&mut self, key: Key<'_>) -> Result<&mut Holder, Loss> {
        let index = self.find(key)?;
        let holder = &mut self.record.holders[index];
        holder.stop().map_or(Ok(holder), |stop| Err(stop.reason))
    }

    /// Restarts a claim's TTL, with a new length if one is given.
    pub fn renew(&mut self, key: Key<'_>, ttl: Option<Secs>) -> Result<Holder, Loss> {
        let now = self.now;
        let holder = self.verify(key)?;
        // Whoever sleeps until the old deadline finds a later one by itself, but not an earlier one.
        let news = holder.is_expired(&now) || ttl.is_some_and(|ttl| Some(ttl) != holder.ttl);
        (holder.renewed, holder.ttl) = (Some(now.steady), ttl.or(holder.ttl));
        let holder = holder.clone();
        if news {
            // After a reboot a TTL starts again, so only its length needs to last.
            self.effects.sync = holder.token().is_none();
            let index = self.find(key)?;
            self.ring_holder(index, Ring::Now);
            self.stirred = true;
            self.call_next();
        }
        Ok(holder)
    }

    /// Turns a provisional claim into a full one, now that its request has all that it asked for.
    pub fn begin(
        &mut self,
        key: Key<'_>,
        ttl: Option<Secs>,
        waited: Duration,
    ) -> Result<Holder, Loss> {
        let wall = self.now.wall;
        let holder = self.verify(key)?;
        (holder.provisional, holder.ttl, holder.since, holder.waited) =
            (false, None, wall, waited.into());
        self.record.busy_skips = 0;
        self.renew(key, ttl)
    }

    /// Ends a claim. One that is under orders to stop is ended too, and is told why. `boot` is that
    /// of the caller's machine.
    pub fn release(&mut self, key: Key<'_>, ending: Ending, boot: Uuid) -> Result<(), Loss> {
        if !matches!(key, Key::Id { .. }) {
            self.effects.holding = Some(false);
        }
        self.reap_among(SAMPLE);
        let found = self.find(key);
        let mode = found.ok().map(|index| self.record.holders[index].mode);
        let released = found.and_then(|index| self.end(index, ending, boot));
        self.vetting = Vetting::Afterwards;
        self.call_next_after(mode);
        released
    }

    fn end(&mut self, index: usize, ending: Ending, boot: Uuid) -> Result<(), Loss> {
        let holder = self.record.holders[index].clone();
        let loss = holder.stop().map(|stop| stop.reason);
        self.effects.sync = holder.token().is_none();
        let (result, began) = match ending {
            Ending::Unused | Ending::Fresh => (None, holder.since),
            _ if holder.purpose == Purpose::Also => (Some((Outcome::Released, None)), holder.since),
            Ending::Ran { outcome, exit_code } => (Some((outcome, exit_code)), holder.since),
            Ending::Completed { outcome, began, exit_code } => (Some((outcome, exit_code)), began),
        };
        let result =
            result.map(|(outcome, exit_code)| (loss.map_or(outcome, Outcome::from), exit_code));
        if result.is_some_and(|(outcome, _)| outcome.is_success()) {
            let success = Some(Success { started: began, fence: holder.fence, boot });
            self.record.count(&holder, |results| {
                results.last_success = Success::later(results.last_success, success)
            });
        } else if ending == Ending::Fresh && loss.is_none() {
            let now = Some(self.now.wall);
            self.record.count(&holder, |results| results.last_fresh = now);
        }
        self.remove_holder(index, result);
        loss.map_or(Ok(()), Err)
    }

    /// A supervisor's look at its own claim, which orders the stop once the TTL has run out. Returns
    /// the claim as it was before the caller took on the sending of TERM.
    pub fn supervise(&mut self, key: Key<'_>, commands: &[Process]) -> Result<Holder, Loss> {
        let (index, now) = (self.find(key)?, self.now);
        let fence = self.record.holders[index].fence;
        if let Some(job) = self.record.holders[index].job_mut() {
            commands.clone_into(&mut job.commands);
        }
        self.depose(Loss::Expired, |holder| {
            holder.fence == fence && holder.job().is_some() && holder.is_expired(&now)
        });
        let holder = self.record.holders[index].clone();
        self.take_warning(fence, &[]);
        if self.stirred {
            self.call_next();
        }
        Ok(holder)
    }

    /// Makes the caller the one who sends TERM to the stopping job with this fence, unless someone
    /// else is, and then returns its claim. The `survivors` are written down, because TERM may end
    /// the parent that alone ties one of them to the job.
    pub fn take_warning(&mut self, fence: u64, survivors: &[Process]) -> Option<Holder> {
        let holder = self.record.holders.iter_mut().find(|holder| holder.fence == fence)?;
        let job = holder.job_mut()?;
        job.stop.as_mut().filter(|stop| !stop.warned)?.warned = true;
        let unknown = survivors.iter().filter(|survivor| !job.commands.contains(survivor));
        let unknown: Vec<_> = unknown.take(NOTED_SURVIVORS).collect();
        job.commands.extend(unknown);
        Some(holder.clone())
    }

    /// Leaves the sending of TERM to someone else, because the caller's reached nobody.
    pub fn return_warning(&mut self, fence: u64) {
        let holder = self.record.holders.iter_mut().find(|holder| holder.fence == fence);
        if let Some(stop) = holder.and_then(Holder::job_mut).and_then(|job| job.stop.as_mut()) {
            stop.warned = false;
        }
    }

    /// Ends the claim of a job that was under orders to stop and has been seen to be gone.
    pub fn note_stopped(&mut self, fence: u64) {
        let mut holders = self.record.holders.iter().enumerate();
        if let Some((index, holder)) = holders.find(|(_, holder)| holder.fence == fence)
            && let Some(stop) = holder.stop()
        {
            self.evict(index, stop.reason);
        }
    }
}
