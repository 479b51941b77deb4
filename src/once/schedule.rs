//! When a caller wants its work done.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::core::{Backoff, Every, Secs, WorkId};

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
    pub(crate) zone: Option<String>,
    pub(crate) within: Option<Secs>,
    pub(crate) after: Vec<String>,
    pub(crate) condition: Option<Condition>,
    pub(crate) retry_after: Option<Backoff>,
    pub(crate) force: bool,
    /// The path that the work makes. The task sets this and the rest as it goes.
    pub(crate) path: Option<PathBuf>,
    /// Work that is marked as unfinished is due, whatever the last success says.
    pub(crate) redoes_unfinished: bool,
    /// The call has sat out its splay.
    pub(crate) has_splayed: bool,
}

/// Tells whether work that is due may run.
#[derive(Clone)]
pub(crate) struct Condition(pub Arc<dyn Fn() -> bool + Send + Sync>);

impl std::fmt::Debug for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Condition")
    }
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
        Self { retry_after: Some(Backoff::Pause(pause.into())), ..self }
    }

    /// The same until the period's next time, as in cron: a run that has not succeeded uses its period up too.
    pub fn retry_at_next_time(self) -> Self {
        Self { retry_after: Some(Backoff::Next), ..self }
    }

    /// The work starts within `limit` of one of its period's times, not counting the splay, or not at all. The
    /// period must be a cron expression or one of the calendar's.
    pub fn within(self, limit: Duration) -> Self {
        Self { within: Some(limit.into()), ..self }
    }

    /// The work is due only when the last run of the lease `name`, in the same store, is a success that no
    /// success of this work has yet followed. That lease is held shared while the work runs. With several
    /// names, or with a period, all must hold.
    pub fn after(mut self, name: impl Into<String>) -> Self {
        self.after.push(name.into());
        self
    }

    /// Work that is due runs only if `is_met`, and otherwise stays due. That is asked before the lease is
    /// taken, and again if that took over a second.
    pub fn only_if(self, is_met: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Condition(Arc::new(is_met))), ..self }
    }

    /// The time zone of its period, such as `Europe/Berlin`. The default is that of `CRON_TZ`, `TZ` or the machine.
    pub fn zone(self, name: impl Into<String>) -> Self {
        Self { zone: Some(name.into()), ..self }
    }

    /// The work is done now, whatever its period, its key, its backoff or a task's test says. A success
    /// counts. Its [condition](Schedule::only_if) must still be met, and the last run of a lease that it
    /// [follows](Schedule::after) must be a success.
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }
}
