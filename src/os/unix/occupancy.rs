//! Whether anyone is at work under a lease, told without its record.
//!
//! Each holder keeps a shared `flock` on the lease's folder. That outlasts the deletion of every file
//! in it, and keeps systemd-tmpfiles out.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::FlockOperation::{NonBlockingLockExclusive, NonBlockingLockShared, Unlock};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::folder::Folder;
use super::platform;
use crate::error::{Error, Result};

/// Others lock the folder exclusively only for the moment that it takes to test it.
const PAUSE: Duration = Duration::from_millis(1);
const OCCUPY_TRIES: usize = 5000;
const TEST_TRIES: usize = 1000;

fn try_lock(fd: impl AsFd, lock: FlockOperation) -> Result<bool, Errno> {
    match flock(fd, lock) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        other => other.map(|()| true),
    }
}

impl Folder {
    /// Marks the caller as at work. Returns true if it is certain that nobody else is.
    pub fn occupy(&self) -> Result<bool> {
        if self.is_ours.get() {
            return Ok(false);
        }
        let failed = |errno| Error::file("lock", self.path(), errno);
        let is_alone = try_lock(&self.fd, NonBlockingLockExclusive).map_err(failed)?;
        for _ in 0..OCCUPY_TRIES {
            if try_lock(&self.fd, NonBlockingLockShared).map_err(failed)? {
                self.is_ours.set(true);
                return Ok(is_alone);
            }
            std::thread::sleep(PAUSE);
        }
        let locked = platform::info(&self.fd, "").ok();
        Err(Error::stalled(self.path(), locked.and_then(|(it, _)| platform::lock_holder(it.id))))
    }

    /// Unlocks for every copy of the descriptor, so that a daemon which inherited one holds nothing.
    pub fn vacate(&self) {
        if self.is_ours.take() {
            _ = flock(&self.fd, Unlock);
        }
    }

    /// Whether anyone has called [`Folder::occupy`]. When in doubt, someone has.
    pub fn is_occupied(&self) -> bool {
        let tested = self.open_folder(".").and_then(|fd| is_locked(&fd));
        tested.inspect_err(|errno| self.doubt.set(Some(*errno))).unwrap_or(true)
    }

    /// Fails if, since the last call, someone was taken to be at work because looking failed. That
    /// must not pass for "busy".
    pub fn take_doubt(&self) -> Result<()> {
        let doubt = self.doubt.take();
        doubt.map_or(Ok(()), |errno| Err(Error::file("see who holds", self.path(), errno)))
    }
}

/// Someone else's test refuses ours too, but it is over in a moment, and refuses a shared lock as well.
fn is_locked(folder: &OwnedFd) -> Result<bool, Errno> {
    let admits = |lock| Ok::<_, Errno>(try_lock(folder, lock)? && try_lock(folder, Unlock)?);
    let mut refusals = 0;
    for _ in 0..TEST_TRIES {
        if admits(NonBlockingLockExclusive)? {
            return Ok(false);
        } else if !admits(NonBlockingLockShared)? {
            refusals = 0;
            std::thread::sleep(PAUSE);
        } else if refusals == 2 {
            break;
        } else {
            refusals += 1;
        }
    }
    Ok(true)
}
