//! A file that other programs lock with `LockFileEx`, as `fs2`, `fd-lock` and `File::lock` do.

use std::fs::File;
use std::io;
use std::path::Path;

use super::file::{Opening, info, patiently};
use super::job_object::Lent;
use super::locks::Bytes;
use crate::os::files::FileId;

/// Whether nobody else can read a file while it is locked as a [`LockFile`].
pub(crate) const LOCKS_BAR_READERS: bool = true;

#[derive(Debug)]
pub(crate) struct LockFile {
    file: File,
    is_locked: bool,
}

impl LockFile {
    /// Opens or creates the file.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = patiently(|| Opening::READ.or_new().through_links().try_open(path, None))?;
        Ok(Self { file, is_locked: false })
    }

    pub fn id(&self) -> io::Result<FileId> {
        Ok(info(&self.file)?.id)
    }

    /// Windows does not tell who has a lock.
    pub fn holder(&self) -> Option<u32> {
        None
    }

    /// Returns whether it got the lock, which it always does if it `waits`.
    pub fn lock(&mut self, _: &Path, is_exclusive: bool, waits: bool) -> io::Result<bool> {
        self.is_locked = Bytes::ALL.lock(&self.file, is_exclusive, waits)?;
        Ok(self.is_locked)
    }

    /// A lock belongs to the process that took it, so no job can keep it.
    pub fn lend(&self) -> io::Result<Lent> {
        Ok(Lent::Nothing)
    }
}

impl Drop for LockFile {
    /// Closing the file would unlock it too, but only when the system gets round to it.
    fn drop(&mut self) {
        if self.is_locked {
            Bytes::ALL.unlock(&self.file);
        }
    }
}
