//! What an operator does to a lease without holding it: evicting its holders, disabling it, and removing it.

use std::time::Duration;

use super::handle::Lease;
use super::reader::Reader;
use super::request::{MAX_TEXT_BYTES, Request};
use crate::core::{Change, Disabled, Ending, MAX_HOLDS, Purpose};
use crate::error::{Error, Result};
use crate::path::Blockers;
use crate::store::{Plan, Write};

impl Lease {
    /// Stops and evicts whoever holds the lease, which then goes to the queue.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) if a job survives.
    pub fn force_release(&self) -> Result<()> {
        let record = self.read(|reader| reader.living())?.record;
        if record.is_vacant() {
            return Ok(());
        }
        self.request().steal().evict()
    }

    /// Deletes all that the store has under this name: history, successes, value and sweep.
    ///
    /// # Errors
    ///
    /// [`Busy`](crate::ErrorKind::Busy) while the lease is held, waited for or disabled.
    pub fn forget(&self) -> Result<()> {
        let forget = |change: &mut Change<'_>| {
            change.forget().map_err(|obstacle| {
                Blockers { obstacle, holders: change.holders() }.refusal(self.valid_name(), None)
            })
        };
        self.with_participant(|it| {
            // Listed first, so that a run which begins afterwards keeps its log.
            let spooled = it.session.logs(false).ok().map(|logs| (logs.local_names(), logs));
            if it.session.snapshot(false)?.exists {
                it.update(&Plan { writes: &[Write::Erase], ..Plan::default() }, forget)?;
            }
            if let Some((Ok(names), logs)) = spooled {
                names.iter().for_each(|name| logs.drop_local_copy(name.fence));
            }
            Ok(())
        })
    }

    pub(super) fn prune(&self, age: Duration) -> Result<bool> {
        let Some(last) = self.read(|reader| self.last_fence(reader))? else {
            return Ok(false);
        };
        let plan = Plan { writes: &[Write::Erase], ..Plan::default() };
        self.with_participant(|it| it.update(&plan, |change| Ok(change.prune(age, last))))
    }

    /// The last fence, unless it is plain already that the lease must stay.
    fn last_fence(&self, reader: &mut Reader<'_>) -> Result<Option<u64>> {
        let snapshot = reader.living()?;
        let must_stay = !snapshot.exists
            || snapshot.damage.is_some()
            || snapshot.record.holders.iter().any(|holder| holder.token().is_some())
            || reader.session.keeps_a_value()?;
        Ok((!must_stay).then_some(snapshot.record.fence))
    }

    /// Lets nobody new take the lease until [`Lease::enable`], or until `length` has passed. Callers
    /// wait, or are [`Busy`](crate::ErrorKind::Busy), and are told the `reason`. Present holders go on.
    ///
    /// It lasts through a reboot. Each reason is a hold of its own, and of two with the same reason, or with
    /// none, the later end stands.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("backup")?;
    /// lease.disable(None, Some("moving the disk"))?;
    /// assert!(lease.try_acquire().unwrap_err().to_string().contains("moving the disk"));
    /// lease.enable()?;
    /// lease.try_acquire()?.release()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Refuses a length of zero, a reason of over 1,024 bytes, and a 65th hold.
    pub fn disable(&self, length: Option<Duration>, reason: Option<&str>) -> Result<()> {
        if length == Some(Duration::ZERO) {
            return Err(Error::invalid(
                "a length of zero would disable nothing; give a longer one",
            ));
        } else if reason.is_some_and(|reason| reason.len() > MAX_TEXT_BYTES) {
            return Err(Error::invalid(format_args!(
                "the reason is over the limit of {MAX_TEXT_BYTES} bytes; shorten it"
            )));
        }
        let reason = reason.map(str::trim).filter(|reason| !reason.is_empty());
        if self
            .update(|change| change.disable(length.map(Into::into), reason.map(str::to_owned)))?
        {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "{} has {MAX_HOLDS} holds already; lift some",
            self.valid_name()
        )))
    }

    /// Lifts every hold of [`Lease::disable`], and returns whether there was one.
    pub fn enable(&self) -> Result<bool> {
        Ok(!self.lift_holds(None)?.is_empty())
    }

    /// Lifts the hold that has this `reason`, or with `None` all of them, and returns those. A blank one
    /// names the hold that has no reason.
    pub fn lift_holds(&self, reason: Option<&str>) -> Result<Vec<Disabled>> {
        if self.read(|reader| reader.record())?.record.holds.is_empty() {
            return Ok(Vec::new());
        }
        self.update(|change| change.enable(reason.map(str::trim)))
    }
}

impl Request {
    /// Takes the lease, even if it is disabled, and gives it up again. So it stops whom any contender would.
    pub(crate) fn evict(mut self) -> Result<()> {
        self.purpose = Purpose::Evicts;
        self.acquire()?.end(Ending::Unused)
    }
}
