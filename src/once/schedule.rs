//! When a caller wants its work done.

use std::path::PathBuf;
use std::time::Duration;

use crate::core::{Every, Secs, WorkId};

/// When the work of a [`Task`](crate::Task) or of a sweep is due. With nothing set, it always is.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let lease = tenure::Store::open(folder.path())?.lease("schema")?;
/// let migrate = |version| {
///     let schedule = tenure::Schedule::new().key(version);
///     lease.request().once().schedule(schedule).run(|_| Ok::<_, std::io::Error>(()))
/// };
/// assert!(migrate("v1")?.is_some());
/// assert!(migrate("v1")?.is_none());
/// assert!(migrate("v2")?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a schedule does nothing until a task or a sweep has it"]
pub struct Schedule {
    pub(crate) every: Option<Every>,
    pub(crate) key: Option<WorkId>,
    pub(crate) splay: Secs,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) force: bool,
    /// The path that the work makes. The task sets this and the next as it begins.
    pub(crate) path: Option<PathBuf>,
    /// Work that is marked as unfinished is due, whatever the last success says.
    pub(crate) redoes_unfinished: bool,
}

impl Schedule {
    /// One with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The work is due once a period. Only the success of work that has a period or a key satisfies
    /// one, and it is synced before it is reported.
    pub fn every(self, every: Every) -> Self {
        Self { every: Some(every), ..self }
    }

    /// The work is due if `key` differs from that of the last success, or if the period says so. Only
    /// a salted hash is stored. A blank key is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(WorkId(key.as_ref().to_vec())), ..self }
    }

    /// Puts work that is due off by up to `splay`, without holding the lease. The delay is fixed
    /// for a host and a lease's name, and does not count against the request's timeout.
    pub fn splay(self, splay: Duration) -> Self {
        Self { splay: splay.into(), ..self }
    }

    /// A call fails with [`BackingOff`](crate::ErrorKind::BackingOff) within `pause` of a run that
    /// failed, was killed or expired.
    pub fn retry_after(self, pause: Duration) -> Self {
        Self { retry_after: Some(pause), ..self }
    }

    /// The work is done now, whatever the rest of the schedule or a task's test says. A success counts.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }
}
