//! What an operator does to a lease without holding it: disabling it, and removing it.

use std::time::Duration;

use super::handle::Lease;
use super::reader::Reader;
use super::request::MAX_TEXT_BYTES;
use super::store::Store;
use crate::error::{Error, Result};
use crate::store::{Plan, Write};

impl Store {
    /// Removes each lease that has been idle for `older_than`, with its history and logs, and
    /// returns their names. It keeps a lease that has a value, a schedule, a key, unfinished work,
    /// a disable or a crash that its failure hook has yet to hear of. Later fences still rise.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// store.lease("index")?.acquire()?.release()?;
    /// assert_eq!(store.prune(std::time::Duration::ZERO)?, ["index"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It goes on past a lease that it cannot read or remove, and then gives the first such error.
    pub fn prune(&self, older_than: Duration) -> Result<Vec<String>> {
        let prune = |lease: Lease| {
            lease.prune(older_than).map(|is_gone| is_gone.then(|| lease.name().to_owned()))
        };
        let results: Vec<_> = self.leases()?.map(prune).filter_map(Result::transpose).collect();
        results.into_iter().collect()
    }
}

impl Lease {
    fn prune(&self, age: Duration) -> Result<bool> {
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
    /// It lasts through a reboot, and replaces any earlier order.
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
    /// Refuses a length of zero, and a reason of over 1,024 bytes.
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
        self.with_participant(|it| {
            it.update(&Plan::default(), |change| {
                change.disable(length.map(Into::into), reason.map(str::to_owned));
                Ok(())
            })
        })
    }

    /// Ends a [`Lease::disable`], and returns whether there was one.
    pub fn enable(&self) -> Result<bool> {
        self.with_participant(|it| match it.session.snapshot(false)?.record.disabled {
            Some(_) => it.update(&Plan::default(), |change| Ok(change.enable())),
            None => Ok(false),
        })
    }
}
