//! Locks on files.
//!
//! Nobody else can read or write bytes that are locked, not even a child that inherits the handle.
//! So our own locks are on one byte that lies far past the end of any file.

use std::fs::File;
use std::io;

use windows_sys::Win32::Foundation::ERROR_LOCK_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;

use super::handle::{check, is_among, raw};

/// A range of a file. Each number is its low half and then its high half.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    start: [u32; 2],
    length: [u32; 2],
}

impl Bytes {
    pub const ALL: Self = Self { start: [0, 0], length: [u32::MAX, u32::MAX] };
    const PAST_THE_END: Self = Self { start: [0, 1 << 30], length: [1, 0] };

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
