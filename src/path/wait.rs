//! The loop that waits for a path: take a step, and sleep while something is in the way.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;
use std::task::{self, Waker};
use std::time::{Duration, Instant};

use super::sleeper::{Sleeper, has_idle_thread};
use crate::core::{HolderInfo, Mode, Obstacle, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, LockFile};

/// How long a caller that would not wait allows one of this process's own threads to let go.
const LETTING_GO: Duration = Duration::from_millis(20);

/// How long a caller that has `waited` sleeps before it looks again at what no lock tells of.
pub(crate) fn pause_after(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(250))
}

/// How long a caller will wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    For(Duration),
    #[default]
    Forever,
}

impl Patience {
    pub fn up_to(limit: Duration) -> Self {
        if limit.is_zero() { Self::None } else { Self::For(limit) }
    }

    pub fn limit(self) -> Option<Duration> {
        if let Self::For(limit) = self { Some(limit) } else { None }
    }
}

type Callback = dyn Fn(&[HolderInfo]) + Send + Sync;

/// The function that a caller gives to `on_wait`.
#[derive(Clone)]
pub(crate) struct OnWait(pub Arc<Callback>);

impl fmt::Debug for OnWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnWait")
    }
}

/// Who keeps a caller waiting, in words and as data.
#[derive(Clone)]
pub(crate) struct Blockers {
    pub obstacle: Obstacle,
    pub holders: Vec<HolderInfo>,
}

impl Blockers {
    /// For a wait that is for no holder that can be named.
    pub fn described(text: String) -> Self {
        Self { obstacle: Obstacle(text), holders: Vec::new() }
    }

    /// The error for a caller that has waited for `what` up to its `limit`, or would not wait at all.
    pub fn refusal(self, what: impl Display, limit: Option<Duration>) -> Error {
        let who = self.obstacle.0;
        let error = match limit {
            Some(limit) => Error::new(
                ErrorKind::TimedOut,
                format_args!("gave up after {}: {what} is {who}", format_duration(limit)),
            ),
            None => Error::new(ErrorKind::Busy, format_args!("busy: {what} is {who}")),
        };
        error.with_holders(self.holders)
    }
}

/// What came of all that could be done without sleeping.
pub(crate) enum Step<T> {
    Done(T),
    Blocked(Blocked),
}

impl<T> Step<T> {
    pub fn blocked(path: &Arc<Path>, lock: Option<LockFile>, named: Option<Blockers>) -> Self {
        Self::Blocked(Blocked { path: Arc::clone(path), lock, named })
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Step<U> {
        match self {
            Self::Done(done) => Step::Done(change(done)),
            Self::Blocked(blocked) => Step::Blocked(blocked),
        }
    }
}

pub(crate) struct Blocked {
    pub path: Arc<Path>,
    /// The lock to wait for, if one tells when to go on.
    pub lock: Option<LockFile>,
    /// Who is in the way, if a record says so. A record changes with no lock coming free, so the caller
    /// then looks again from time to time.
    pub named: Option<Blockers>,
}

impl Blocked {
    /// Asking the system who has a lock is slow, so that is left until someone wants to know.
    pub fn blockers(&self) -> Blockers {
        self.named.clone().unwrap_or_else(|| match self.lock.as_ref().and_then(LockFile::holder) {
            Some(pid) => Blockers {
                obstacle: Obstacle(format!("locked by pid {pid}")),
                holders: vec![holder_of_file(pid)],
            },
            None => Blockers::described("locked by another process".into()),
        })
    }
}

/// One who holds no lease, as it is seen now.
pub(super) fn holder_of_file(pid: u32) -> HolderInfo {
    HolderInfo {
        id: String::new(),
        pid: Some(pid),
        mode: Mode::Exclusive,
        slot: None,
        fence: 0,
        since: os::now().wall,
        expires: None,
        program: None,
        label: None,
        host: None,
        orphans: None,
    }
}

/// One caller's wait, from its first step to its last.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wait {
    pub patience: Patience,
    /// Taken when it is called.
    pub on_wait: Option<OnWait>,
    /// Set when the caller first has to wait.
    pub started: Option<Instant>,
}

impl Wait {
    pub fn deadline(&self) -> Option<Instant> {
        self.started?.checked_add(self.patience.limit()?)
    }

    pub fn is_over(&self) -> bool {
        self.deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Calls `on_wait`, unless that has been done.
    pub fn tell(&mut self, holders: impl FnOnce() -> Vec<HolderInfo>) {
        if let Some(OnWait(on_wait)) = self.on_wait.take() {
            on_wait(&holders());
        }
    }

    /// The error for a caller that will wait no longer for `what`.
    pub fn refusal(&self, what: impl Display, blockers: Blockers) -> Error {
        blockers.refusal(what, self.patience.limit())
    }

    /// Calls `step` until it is done. It is given the lock that it last waited for, if that was got.
    pub fn until<T>(
        mut self,
        mut step: impl FnMut(Option<LockFile>) -> Result<Step<T>>,
    ) -> Result<T> {
        let (mut handed, mut sleeper) = (None, None);
        loop {
            let mut blocked = match step(handed.take())? {
                Step::Done(done) => return Ok(done),
                Step::Blocked(blocked) => blocked,
            };
            let wake_at = self.wake_at(&blocked)?;
            if wake_at.is_none()
                && let Some(mut file) = blocked.lock.take()
            {
                // With nothing else to wake for, the thread that blocks can be this one.
                file.lock(true).map_err(|cause| Error::file("lock", &blocked.path, cause))?;
                handed = Some(file);
                continue;
            }
            let sleeper: &Sleeper = sleeper.get_or_insert_default();
            if let Some(file) = blocked.lock {
                sleeper.wake_when_free(file)?;
            }
            if !sleeper.set_waker(unparking()) {
                let left = wake_at.map(|at| at.saturating_duration_since(Instant::now()));
                std::thread::park_timeout(left.unwrap_or_default());
            }
            handed = sleeper.take();
        }
    }

    /// Fails if the caller will wait no longer. Otherwise returns when to take the next step even if
    /// the lock has not come free.
    pub(super) fn wake_at(&mut self, blocked: &Blocked) -> Result<Option<Instant>> {
        let now = Instant::now();
        let started = *self.started.get_or_insert(now);
        let pause = pause_after(now - started);
        if self.patience == Patience::None {
            if now - started < LETTING_GO && blocked.lock.as_ref().is_some_and(has_idle_thread) {
                return Ok(Some(now + pause));
            }
            let named = blocked.named.clone().unwrap_or(Blockers::described("locked".into()));
            return Err(self.refusal(blocked.path.display(), named));
        } else if self.is_over() {
            return Err(self.refusal(blocked.path.display(), blocked.blockers()));
        }
        self.tell(|| blocked.blockers().holders);
        Ok(blocked.named.as_ref().map(|_| now + pause).into_iter().chain(self.deadline()).min())
    }
}

/// Wakes the calling thread from [`std::thread::park`].
pub(crate) fn unparking() -> Waker {
    struct Unpark(std::thread::Thread);
    impl task::Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unpark(std::thread::current())).into()
}
