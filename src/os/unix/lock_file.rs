//! A file that other programs lock with a plain `flock`.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::platform;
use super::spawn::Lent;
use crate::os::files::FileId;
use crate::os::machine::pid;

/// Whether nobody else can read a file while it is locked as a [`LockFile`].
pub(crate) const LOCKS_BAR_READERS: bool = false;

/// Waits for an exclusive lock.
pub(crate) fn lock_file(file: &File) -> io::Result<()> {
    file.lock()
}

/// [`lock_file`] if that needs no wait. Returns whether it got the lock.
pub(crate) fn try_lock_file(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Ok(false),
        locked => Ok(locked.map(|()| true)?),
    }
}

pub(crate) fn unlock_file(file: &File) {
    _ = file.unlock();
}

/// Takes a lock that children inherit, and that lasts until the last of them closes the file.
pub(crate) fn track_writers(file: &File) {
    _ = try_lock_file(file);
}

/// Whether any process still has what [`track_writers`] was given. `reader` is the file opened anew.
pub(crate) fn has_writers(reader: &File, _path: &Path) -> bool {
    let is_locked = matches!(try_lock_file(reader), Ok(false));
    unlock_file(reader);
    is_locked
}

/// Dropping it unlocks every copy of its descriptor, so that a daemon which inherited one holds nothing.
#[derive(Debug)]
pub(crate) struct LockFile {
    file: OwnedFd,
    /// The process that locked it.
    locker: Option<u32>,
}

impl LockFile {
    /// Opens or creates the file.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: open(path, OFlags::RDONLY)?, locker: None })
    }

    pub fn id(&self) -> io::Result<FileId> {
        Ok(platform::info(&self.file, "")?.0.id)
    }

    /// The pid of a process that has it locked exclusively, where the system tells.
    pub fn holder(&self) -> Option<u32> {
        platform::lock_holder(self.id().ok()?)
    }

    /// Returns whether it got the lock, which it always does if it `waits`.
    pub fn lock(&mut self, path: &Path, is_exclusive: bool, waits: bool) -> io::Result<bool> {
        let operation = match (is_exclusive, waits) {
            (true, true) => FlockOperation::LockExclusive,
            (true, false) => FlockOperation::NonBlockingLockExclusive,
            (false, true) => FlockOperation::LockShared,
            (false, false) => FlockOperation::NonBlockingLockShared,
        };
        let lock =
            |file: &OwnedFd| rustix::io::retry_on_intr(|| rustix::fs::flock(file, operation));
        let mut locked = lock(&self.file);
        // NFS locks bytes in place of the file, and exclusively only if it is open for writing.
        if is_exclusive && matches!(locked, Err(Errno::BADF | Errno::IO)) {
            self.file = open(path, OFlags::RDWR)?;
            locked = lock(&self.file);
        }
        self.locker = locked.is_ok().then(pid);
        match locked {
            Err(Errno::WOULDBLOCK) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    /// What a job must inherit to keep the lock.
    pub fn lend(&self) -> io::Result<Lent> {
        Lent::copy_of(&self.file)
    }
}

fn open(path: &Path, access: OFlags) -> Result<OwnedFd, Errno> {
    let flags = access | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    let open = |flags| rustix::fs::open(path, flags, Mode::from_raw_mode(0o666));
    // Without CREATE first, which fails on a folder and on another user's file in /tmp.
    open(flags).or_else(|_| open(flags | OFlags::CREATE))
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if self.locker == Some(pid()) {
            _ = rustix::fs::flock(&self.file, FlockOperation::Unlock);
        }
    }
}
