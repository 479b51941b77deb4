//! Locks on files.
//!
//! Nobody else can read or write bytes that are locked, not even a child that inherits the handle.
//! So our own locks are on one byte that lies far past the end of any file.

use std::fs::File;
use std::io;
use std::path::Path;

use windows_sys::Win32::Foundation::{
    ERROR_INVALID_FUNCTION, ERROR_LOCK_VIOLATION, ERROR_NOT_SUPPORTED,
};
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::file::{Opening, patiently};
use super::handle::{check, is_among, raw};
use super::job_object::Lent;
use crate::os::files::FileId;
use crate::os::lock_file::{LockKind, LockMode};

/// Whether nobody else can read a file while it is locked as a [`LockKind::Plain`].
pub(crate) const LOCKS_BAR_READERS: bool = true;

/// A range of a file. Each number is its low half and then its high half.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    start: [u32; 2],
    length: [u32; 2],
}

impl Bytes {
    pub const ALL: Self = Self { start: [0, 0], length: [u32::MAX, u32::MAX] };
    const PAST_THE_END: Self = Self { start: [0, 1 << 30], length: [1, 0] };

    /// `fs2`, `fd-lock` and `File::lock` all lock some of [`Bytes::ALL`].
    fn of(kind: LockKind) -> Self {
        if kind == LockKind::Plain { Self::ALL } else { Self::PAST_THE_END }
    }

    /// Returns whether it got the lock, which it always does if it `waits`.
    pub fn lock(self, file: &File, is_exclusive: bool, waits: bool) -> io::Result<bool> {
        let mode = if is_exclusive { LOCKFILE_EXCLUSIVE_LOCK } else { 0 };
        let flags = mode | if waits { 0 } else { LOCKFILE_FAIL_IMMEDIATELY };
        let (mut place, [low, high]) = (OVERLAPPED::default(), self.length);
        place.Anonymous.Anonymous.Offset = self.start[0];
        place.Anonymous.Anonymous.OffsetHigh = self.start[1];
        // SAFETY: the file is not open for overlapped I/O, so `place` is not used after the call.
        match check(unsafe { LockFileEx(raw(file), flags, 0, low, high, &mut place) }) {
            Err(cause) if is_among(&cause, &[ERROR_LOCK_VIOLATION]) => Ok(false),
            locked => locked.map(|()| true),
        }
    }

    pub fn unlock(self, file: &File) {
        let Self { start, length } = self;
        // SAFETY: the file is open.
        unsafe { UnlockFile(raw(file), start[0], start[1], length[0], length[1]) };
    }
}

/// Waits for an exclusive lock that keeps out nobody but those who ask for it too.
pub(crate) fn lock_file(file: &File) -> io::Result<()> {
    Bytes::PAST_THE_END.lock(file, true, true).map(drop)
}

/// [`lock_file`] if that needs no wait. Returns whether it got the lock.
pub(crate) fn try_lock_file(file: &File) -> io::Result<bool> {
    Bytes::PAST_THE_END.lock(file, true, false)
}

pub(crate) fn unlock_file(file: &File) {
    Bytes::PAST_THE_END.unlock(file);
}

/// Whether `cause` says that the filesystem has no locks at all.
pub(crate) fn lacks_locks(cause: &io::Error) -> bool {
    is_among(cause, &[ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED])
}

pub(in crate::os) fn open_to_lock(path: &Path, mode: LockMode, creates: bool) -> io::Result<File> {
    let open =
        |opening: Opening| if creates { opening.or_new() } else { opening }.try_open(path, None);
    patiently(|| match mode.kind {
        LockKind::Plain => open(Opening::READ.through_links()),
        LockKind::Own if mode.is_exclusive => open(Opening::WRITE).or_else(|_| open(Opening::READ)),
        LockKind::Own => open(Opening::READ),
    })
}

pub(in crate::os) fn lock(
    file: &mut File,
    _: &Path,
    mode: LockMode,
    waits: bool,
) -> io::Result<bool> {
    Bytes::of(mode.kind).lock(file, mode.is_exclusive, waits)
}

/// One handle may have both locks on a range, and its first unlock is of the exclusive one.
pub(in crate::os) fn downgrade(file: &File, shared: LockMode) -> io::Result<bool> {
    let is_locked = Bytes::of(shared.kind).lock(file, false, false)?;
    unlock(file, shared);
    Ok(is_locked)
}

/// Closing the file would unlock it too, but only when the system gets round to it.
pub(in crate::os) fn unlock(file: &File, mode: LockMode) {
    Bytes::of(mode.kind).unlock(file);
}

/// Windows does not tell who has a lock.
pub(in crate::os) fn lock_holder(_: FileId) -> Option<u32> {
    None
}

/// A lock belongs to the process that took it, so no job can keep it.
pub(in crate::os) fn lend_lock(_: &File) -> io::Result<Lent> {
    Ok(Lent::Nothing)
}
