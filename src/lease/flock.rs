//! A plain `flock` held beside a lease, for programs that know nothing of leases.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::blockers::Blockers;
use super::request::Request;
use super::timing::Timing;
use crate::core::{Mode, Wake};
use crate::error::{Error, Result};
use crate::os::{self, FileId, Inbox, LockFile};

/// How long a steal allows the holder that it has just stopped to let go of the file.
const LETTING_GO: Duration = Duration::from_secs(1);

/// The wait for the lock.
pub(super) struct Flock {
    path: PathBuf,
    key: Key,
    sleeper: Option<Arc<Sleeper>>,
}

/// What is waited for. The pid keeps a forked child from counting on its parent's threads.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    file: FileId,
    is_exclusive: bool,
    pid: u32,
}

struct Sleeper {
    inbox: Inbox,
    handed: Mutex<Option<io::Result<LockFile>>>,
}

/// `flock` can be neither polled nor timed out, so a thread blocks in it. There is one thread for
/// each entry here, however many requests wait or have given up.
static BLOCKED: Mutex<Vec<(Key, Vec<Weak<Sleeper>>)>> = Mutex::new(Vec::new());

impl Flock {
    pub fn open(path: &Path, mode: Mode) -> Result<Self> {
        let file = LockFile::open(path).and_then(|file| file.id());
        let file = file.map_err(|cause| Error::file("open", path, cause))?;
        let key = Key { file, is_exclusive: mode == Mode::Exclusive, pid: os::pid() };
        Ok(Self { path: path.into(), key, sleeper: None })
    }

    pub fn inbox(&self) -> Option<&Inbox> {
        self.sleeper.as_ref().map(|sleeper| &sleeper.inbox)
    }

    /// Returns the file once it is locked, and `None` if the caller should sleep on the inbox.
    pub fn take(&mut self, request: &Request, timing: &mut Timing) -> Result<Option<LockFile>> {
        let failed = |cause| Error::file("lock", &self.path, cause);
        if let Some(handed) = self.sleeper.as_ref().and_then(|it| os::lock(&it.handed).take()) {
            return handed.map(Some).map_err(failed);
        }
        let (mut file, started) = (LockFile::open(&self.path).map_err(failed)?, Instant::now());
        loop {
            if file.lock(&self.path, self.key.is_exclusive, false).map_err(failed)? {
                return Ok(Some(file));
            } else if !request.steals || started.elapsed() >= LETTING_GO {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let who = file.holder().map_or("another process".into(), |pid| format!("pid {pid}"));
        let who = Blockers::described(format!("locked by {who}"));
        if !request.waits() || timing.is_over() {
            return Err(timing.refusal(self.path.display(), who));
        }
        timing.announce(&request.lease, self.path.display(), &who);
        self.block(file).map_err(|cause| Error::file("wait for", &self.path, cause))?;
        Ok(None)
    }

    /// Has the inbox woken when the lock may be free.
    fn block(&mut self, file: LockFile) -> io::Result<()> {
        let sleeper = match &self.sleeper {
            Some(sleeper) => sleeper,
            None => self
                .sleeper
                .insert(Sleeper { inbox: Inbox::private()?, handed: None.into() }.into()),
        };
        // The path may lead to another file by now.
        self.key.file = file.id()?;
        let (key, sleeper, mut blocked) = (self.key, Arc::downgrade(sleeper), os::lock(&BLOCKED));
        if let Some((_, sleepers)) = blocked.iter_mut().find(|(other, _)| *other == key) {
            sleepers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&sleeper));
            sleepers.push(sleeper);
            return Ok(());
        }
        let (thread, path) = (std::thread::Builder::new(), self.path.clone());
        thread.name("tenure-flock".into()).spawn(move || hand_over(file, &path, key))?;
        blocked.push((key, vec![sleeper]));
        Ok(())
    }
}

/// Waits for the lock, gives it to the first sleeper that still wants it, and wakes the others to
/// try for themselves. With none left, it lets the lock go.
fn hand_over(mut file: LockFile, path: &Path, key: Key) {
    let mut locked = Some(file.lock(path, key.is_exclusive, true).map(|_| file));
    let entries: Vec<_> = os::lock(&BLOCKED).extract_if(.., |(other, _)| *other == key).collect();
    for sleeper in entries.iter().flat_map(|(_, sleepers)| sleepers).filter_map(Weak::upgrade) {
        *os::lock(&sleeper.handed) = locked.take();
        sleeper.inbox.wake(Wake::Now);
    }
}
