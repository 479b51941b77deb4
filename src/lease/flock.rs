//! A plain `flock` held beside a lease, for programs that know nothing of leases.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, OFlags};
use rustix::io::Errno;

use super::Request;
use super::attempt::Timing;
use super::request::Wait;
use crate::core::{Mode, Obstacle, Ring};
use crate::error::{Error, Result};
use crate::store::Doorbell;
use crate::sys;

/// How long a thief allows the holder that it has just stopped to let go of the file.
const LETTING_GO: Duration = Duration::from_secs(1);

pub(super) struct Flock {
    path: PathBuf,
    file: OwnedFd,
    exclusive: bool,
    /// `flock` can be neither polled nor timed out, so a thread blocks in it and rings.
    blocked: Option<(Doorbell, Receiver<Result<Locked, Errno>>)>,
}

/// A lock that is held.
#[derive(Debug)]
pub(super) struct Locked {
    file: OwnedFd,
    pid: u32,
}

impl Flock {
    pub fn open(path: &Path, mode: Mode) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        let open = |flags| rustix::fs::open(path, flags, rustix::fs::Mode::from_raw_mode(0o666));
        // Without CREATE first, which fails on a folder and on another user's file in /tmp.
        let file = open(flags)
            .or_else(|_| open(flags | OFlags::CREATE))
            .map_err(|errno| Error::file("open", path, errno))?;
        Ok(Self { path: path.into(), file, exclusive: mode == Mode::Exclusive, blocked: None })
    }

    pub fn doorbell(&self) -> Option<&Doorbell> {
        self.blocked.as_ref().map(|(doorbell, _)| doorbell)
    }

    /// Returns `None` if the caller should sleep on the doorbell.
    pub fn take(&mut self, request: &Request, timing: &mut Timing) -> Result<Option<Locked>> {
        let locked = match &self.blocked {
            Some((_, outcome)) => outcome.try_recv().unwrap_or(Err(Errno::WOULDBLOCK)),
            None => {
                self.try_lock(if request.wait == Wait::Steal { LETTING_GO } else { Duration::ZERO })
            }
        };
        match locked {
            Err(Errno::WOULDBLOCK) => {}
            other => {
                return other.map(Some).map_err(|errno| Error::file("lock", &self.path, errno));
            }
        }
        let pid = sys::info(&self.file, c"").ok().and_then(|info| sys::lock_holder(info.id));
        let who = Obstacle(
            pid.map_or("locked by another process".into(), |pid| format!("locked by pid {pid}")),
        );
        if !request.waits() || timing.is_over() {
            return Err(timing.refusal(self.path.display(), &who));
        }
        timing.announce(&request.lease, self.path.display(), &who);
        if self.blocked.is_none() {
            self.block().map_err(|cause| Error::file("wait for", &self.path, cause))?;
        }
        Ok(None)
    }

    fn try_lock(&self, patience: Duration) -> Result<Locked, Errno> {
        let operation = if self.exclusive {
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

    /// If the wait is given up, the thread lets the lock go as soon as it gets it.
    fn block(&mut self) -> std::io::Result<()> {
        let operation =
            if self.exclusive { FlockOperation::LockExclusive } else { FlockOperation::LockShared };
        let (file, doorbell, (sender, outcome)) =
            (self.file.try_clone()?, Doorbell::private()?, mpsc::channel());
        self.blocked = Some((doorbell.clone(), outcome));
        let wait = move || {
            _ = sender.send(lock(file, operation));
            doorbell.ring(Ring::Now);
        };
        std::thread::Builder::new().name("tenure-flock".into()).spawn(wait).map(drop)
    }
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
