//! Removing leases that are no longer used.

use std::time::Duration;

use super::handle::Lease;
use super::reader::Reader;
use super::store::Store;
use crate::error::Result;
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
}
