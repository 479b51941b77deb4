//! Looking at a lease, and telling someone how it stands. Nothing here takes it or delays anyone.

mod alert;
mod log;
mod outlook;
mod reading;
mod status;
mod watch;
pub(crate) mod words;

pub use alert::{Alert, owes_alert};
pub use log::Log;
pub(crate) use log::join_pieces;
pub use outlook::{Delay, Problem, ScheduleInfo};
pub use status::{State, Status, WaiterInfo};
pub use watch::{Event, EventKind, Watch};

use std::time::{Duration, Instant};

use self::reading::{look, with_latest};
use crate::core::{Holder, Run};
use crate::error::{Result, RunError};
use crate::lease::{Lease, Store};
use crate::path::Blockers;
use crate::store::Snapshot;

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
        look(self).map(|(status, _)| status)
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

    /// Calls `deliver` once when the lease starts to have a [problem](Status::problems), and once when a
    /// success has mended it, however many callers ask. If that fails, the next caller tries again, as it
    /// does if this one dies or takes over a minute.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("backup")?;
    /// let mut events = Vec::new();
    /// let mut look = || lease.notify(|alert| Ok::<_, std::io::Error>(events.push(alert.event.clone())));
    /// lease.acquire()?.fail()?;
    /// look()?;
    /// look()?;
    /// lease.acquire()?.succeed()?;
    /// look()?;
    /// assert_eq!(events, ["failed", "recovered"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn notify<E>(
        &self,
        deliver: impl FnMut(&Alert) -> Result<(), E>,
    ) -> Result<(), RunError<E>> {
        alert::notify(self, deliver)
    }

    /// Waits until the lease's holders have gone, as after a [`Lease::disable`]. It does not wait for a job that
    /// this process is part of. Like any waiter, it stops those that are past their TTL.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::ErrorKind::TimedOut) after `limit`.
    pub fn wait_until_free(&self, limit: Duration) -> Result<()> {
        let (started, mut watch, own) = (Instant::now(), self.watch()?, self.enclosing_claim());
        loop {
            let Snapshot { record, now, .. } = self.read(|reader| reader.living())?;
            let is_own = |holder: &Holder| own.as_ref().is_some_and(|own| own.is(holder));
            let mut holders = record
                .holders
                .iter()
                .filter(|it| it.is_at_work(&now) && !it.provisional && !is_own(it));
            let who = match holders.next() {
                Some(holder) => holder.describe(&now),
                None if record.is_incomplete => "a process whose record was lost".into(),
                None => return Ok(()),
            };
            let Some(left) = limit.checked_sub(started.elapsed()) else {
                return Err(Blockers::described(format!("held by {who}"))
                    .refusal(self.valid_name(), Some(limit)));
            };
            let is_hung = |holder: &Holder| holder.is_expired(&now) && !is_own(holder);
            if !record.is_incomplete && record.holders.iter().all(is_hung) {
                return self.request().priority(i32::MAX).timeout(left).evict();
            }
            watch.next_timeout(left)?;
        }
    }
}

impl Store {
    /// The present status of every lease, then each change to any, new ones included.
    pub fn watch(&self) -> Result<Watch> {
        Watch::new(self, None)
    }
}
