//! Looking at a lease. Nothing here takes it or delays anyone.

mod log;
mod outlook;
mod reading;
mod status;
mod watch;

pub use log::Log;
pub(crate) use log::join_pieces;
pub use outlook::{Delay, Problem, ScheduleInfo};
pub use status::{State, Status, WaiterInfo};
pub use watch::{Event, EventKind, Watch};

use self::reading::{status_of, with_latest};
use crate::core::Run;
use crate::error::Result;
use crate::lease::{Lease, Store};

impl Lease {
    /// Who holds the lease, who waits, and how its runs have gone. A name never used is free.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// let lease = store.lease("index")?;
    /// let guard = lease.acquire()?;
    /// assert_eq!(lease.status()?.holders[0].fence, guard.fence());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn status(&self) -> Result<Status> {
        self.read(|reader| {
            let snapshot = reader.living()?;
            Ok(status_of(reader, &snapshot))
        })
    }

    /// Whether the store has anything under this name. It has not before the first use, or after
    /// [`Lease::forget`].
    pub fn exists(&self) -> Result<bool> {
        self.read(|reader| Ok(reader.record()?.exists))
    }

    /// Recent runs, newest last. The store keeps several hundred.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// let lease = store.lease("index")?;
    /// lease.acquire()?.fail()?;
    /// assert_eq!(lease.history()?[0].outcome, tenure::Outcome::Failed);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn history(&self) -> Result<Vec<Run>> {
        self.read(|reader| {
            let snapshot = reader.living()?;
            let runs = with_latest(reader.history()?, &snapshot);
            Ok(runs.into_iter().map(Run::from).collect())
        })
    }

    /// The logs that are kept, oldest first: the last run's, the last failure's, the first failure's since
    /// the last success, and those of the runs that are under way.
    ///
    /// ```
    /// # if !cfg!(unix) { return Ok(()); }
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("backup")?;
    /// tenure::job::Job::new("echo").args(["done"]).log().run(lease.request())?;
    /// assert_eq!(lease.logs()?[0].read()?, b"done\n");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn logs(&self) -> Result<Vec<Log>> {
        Log::list(self)
    }

    /// The lease's present status, then each change to it.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// use tenure::EventKind::{Granted, Initial, Released};
    ///
    /// let watch = lease.watch()?;
    /// lease.acquire()?.release()?;
    /// let kinds = watch.take(3).map(|event| Ok(event?.kind)).collect::<tenure::Result<Vec<_>>>()?;
    /// assert_eq!(kinds, [Initial, Granted, Released]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn watch(&self) -> Result<Watch> {
        Watch::new(self.store(), Some(self.valid_name().clone()))
    }
}

impl Store {
    /// The present status of every lease, then each change to any, new ones included.
    pub fn watch(&self) -> Result<Watch> {
        Watch::new(self, None)
    }
}
