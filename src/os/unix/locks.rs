//! Locks on files, with `flock`.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use super::rights::give_to_owner_of_folder;
use super::spawn::Lent;
use crate::os::lock_file::{LockKind, LockMode};

/// Whether nobody else can read a file while it is locked as a [`LockKind::Plain`].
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

/// Whether `cause` says that the filesystem has no locks at all.
pub(crate) fn lacks_locks(cause: &io::Error) -> bool {
    matches!(Errno::from_io_error(cause), Some(Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP))
}

fn open(path: &Path, kind: LockKind, flags: OFlags) -> Result<File, Errno> {
    let mut flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    flags.set(OFlags::NOFOLLOW, kind == LockKind::Own);
    rustix::fs::open(path, flags, Mode::from_raw_mode(0o666)).map(File::from)
}

pub(in crate::os) fn open_to_lock(path: &Path, mode: LockMode, creates: bool) -> io::Result<File> {
    let is_own = mode.kind == LockKind::Own;
    let access = if is_own && mode.is_exclusive { OFlags::RDWR } else { OFlags::RDONLY };
    // Without CREATE first, which fails on a folder and on another user's file in /tmp.
    Ok(match open(path, mode.kind, access) {
        Err(Errno::NOENT) if creates => {
            let made = open(path, mode.kind, access | OFlags::CREATE)?;
            if is_own {
                give_to_owner_of_folder(path);
            }
            made
        }
        Err(Errno::ACCESS | Errno::ROFS) => open(path, mode.kind, OFlags::RDONLY)?,
        opened => opened?,
    })
}

fn flock(file: &File, mode: LockMode, waits: bool) -> Result<bool, Errno> {
    let operation = match (mode.is_exclusive, waits) {
        (true, true) => FlockOperation::LockExclusive,
        (true, false) => FlockOperation::NonBlockingLockExclusive,
        (false, true) => FlockOperation::LockShared,
        (false, false) => FlockOperation::NonBlockingLockShared,
    };
    match rustix::io::retry_on_intr(|| rustix::fs::flock(file, operation)) {
        Err(Errno::WOULDBLOCK) => Ok(false),
        locked => locked.map(|()| true),
    }
}

pub(in crate::os) fn lock(
    file: &mut File,
    path: &Path,
    mode: LockMode,
    waits: bool,
) -> io::Result<bool> {
    match flock(file, mode, waits) {
        // NFS locks bytes in place of the file, and exclusively only if it is open for writing.
        Err(Errno::BADF | Errno::IO) if mode.is_exclusive => {
            *file = open(path, mode.kind, OFlags::RDWR)?;
            Ok(flock(file, mode, waits)?)
        }
        locked => Ok(locked?),
    }
}

/// Linux, macOS and NFS leave no gap here, though flock(2) allows one.
pub(in crate::os) fn downgrade(file: &File, shared: LockMode) -> io::Result<bool> {
    Ok(flock(file, shared, false)?)
}

pub(in crate::os) fn unlock(file: &File, _: LockMode) {
    unlock_file(file);
}

pub(in crate::os) fn lend_lock(file: &File) -> io::Result<Lent> {
    Lent::copy_of(file)
}
