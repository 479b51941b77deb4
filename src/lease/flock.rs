//! A plain `flock` held beside a lease, for programs that know nothing of leases.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, OFlags};
use rustix::io::Errno;

use super::Request;
use super::attempt::Timing;
use crate::core::{Mode, Obstacle, Ring};
use crate::error::{Error, Result};
use crate::store::Doorbell;
use crate::sys::{self, FileId};

/// How long a thief allows the holder that it has just stopped to let go of the file.
const LETTING_GO: Duration = Duration::from_secs(1);

pub(super) struct Flock {
    path: PathBuf,
    file: OwnedFd,
    access: OFlags,
    key: Key,
    sleeper: Option<Arc<Sleeper>>,
}

/// What is waited for. The pid keeps a forked child from counting on its parent's threads.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    file: FileId,
    exclusive: bool,
    pid: u32,
}

struct Sleeper {
    doorbell: Doorbell,
    outcome: Mutex<Option<Result<Locked, Errno>>>,
}

/// `flock` can be neither polled nor timed out, so a thread blocks in it. There is one thread for
/// each entry here, however many requests wait or have given up.
static BLOCKED: Mutex<Vec<(Key, Vec<Weak<Sleeper>>)>> = Mutex::new(Vec::new());

/// A lock that is held.
#[derive(Debug)]
pub(super) struct Locked {
    file: OwnedFd,
    pid: u32,
}

impl Flock {
    pub fn open(path: &Path, mode: Mode) -> Result<Self> {
        let (info, file) = open(path, OFlags::RDONLY)
            .and_then(|file| Ok((sys::info(&file, c"")?, file)))
            .map_err(|errno| Error::file("open", path, errno))?;
        let key = Key { file: info.id, exclusive: mode == Mode::Exclusive, pid: sys::pid() };
        Ok(Self { path: path.into(), file, access: OFlags::RDONLY, key, sleeper: None })
    }

    pub fn doorbell(&self) -> Option<&Doorbell> {
        self.sleeper.as_ref().map(|sleeper| &sleeper.doorbell)
    }

    /// Returns `None` if the caller should sleep on the doorbell.
    pub fn take(&mut self, request: &Request, timing: &mut Timing) -> Result<Option<Locked>> {
        let handed = self.sleeper.as_ref().and_then(|sleeper| sys::lock(&sleeper.outcome).take());
        let patience = if request.steals { LETTING_GO } else { Duration::ZERO };
        let locked = handed.unwrap_or_else(|| self.try_lock(patience));
        match locked {
            Err(Errno::WOULDBLOCK) => {}
            // NFS locks bytes in place of the file, and exclusively only if it is open for writing.
            Err(Errno::BADF | Errno::IO) if self.access == OFlags::RDONLY && self.key.exclusive => {
                self.access = OFlags::RDWR;
                let file = open(&self.path, self.access);
                self.file = file.map_err(|errno| Error::file("lock", &self.path, errno))?;
                return self.take(request, timing);
            }
            other => {
                return other.map(Some).map_err(|errno| Error::file("lock", &self.path, errno));
            }
        }
        let pid = sys::lock_holder(self.key.file);
        let who = Obstacle(
            pid.map_or("locked by another process".into(), |pid| format!("locked by pid {pid}")),
        );
        if !request.waits() || timing.is_over() {
            return Err(timing.refusal(self.path.display(), &who));
        }
        timing.announce(&request.lease, self.path.display(), &who);
        self.block().map_err(|cause| Error::file("wait for", &self.path, cause))?;
        Ok(None)
    }

    fn try_lock(&self, patience: Duration) -> Result<Locked, Errno> {
        let operation = if self.key.exclusive {
            FlockOperation::NonBlockingLockExclusive
        } else {
            FlockOperation::NonBlockingLockShared
        };
        let started = Instant::now();
        loop {
            match lock(rustix::io::fcntl_dupfd_cloexec(&self.file, 3)?, operation) {
                Err(Errno::WOULDBLOCK) if started.elapsed() < patience => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                locked => return locked,
            }
        }
    }

    /// Has the doorbell rung when the lock may be free.
    fn block(&mut self) -> std::io::Result<()> {
        let sleeper = match &self.sleeper {
            Some(sleeper) => sleeper,
            None => self
                .sleeper
                .insert(Sleeper { doorbell: Doorbell::private()?, outcome: None.into() }.into()),
        };
        let (key, sleeper, mut blocked) = (self.key, Arc::downgrade(sleeper), sys::lock(&BLOCKED));
        if let Some((_, sleepers)) = blocked.iter_mut().find(|(other, _)| *other == key) {
            sleepers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&sleeper));
            sleepers.push(sleeper);
            return Ok(());
        }
        // Opened anew, because copies of a descriptor share one lock.
        let file = open(&self.path, self.access)?;
        std::thread::Builder::new()
            .name("tenure-flock".into())
            .spawn(move || hand_over(file, key))?;
        blocked.push((key, vec![sleeper]));
        Ok(())
    }
}

/// Waits for the lock, gives it to the first sleeper that still wants it, and wakes the others to
/// try for themselves. With none left, it lets the lock go.
fn hand_over(file: OwnedFd, key: Key) {
    let operation =
        if key.exclusive { FlockOperation::LockExclusive } else { FlockOperation::LockShared };
    let mut outcome = Some(lock(file, operation));
    let entries: Vec<_> = sys::lock(&BLOCKED).extract_if(.., |(other, _)| *other == key).collect();
    for sleeper in entries.iter().flat_map(|(_, sleepers)| sleepers).filter_map(Weak::upgrade) {
        *sys::lock(&sleeper.outcome) = outcome.take();
        sleeper.doorbell.ring(Ring::Now);
    }
}

fn open(path: &Path, access: OFlags) -> Result<OwnedFd, Errno> {
    let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let open = |flags| rustix::fs::open(path, flags, rustix::fs::Mode::from_raw_mode(0o666));
    // Without CREATE first, which fails on a folder and on another user's file in /tmp.
    open(flags).or_else(|_| open(flags | OFlags::CREATE))
}

fn lock(file: OwnedFd, operation: FlockOperation) -> Result<Locked, Errno> {
    rustix::io::retry_on_intr(|| rustix::fs::flock(&file, operation))?;
    Ok(Locked { file, pid: sys::pid() })
}

impl AsFd for Locked {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Locked {
    /// Unlocks for every copy of the descriptor, so that a daemon which inherited one holds nothing.
    fn drop(&mut self) {
        if self.pid == sys::pid() {
            _ = rustix::fs::flock(&self.file, FlockOperation::Unlock);
        }
    }
}
