//! The file that holds a lease's record, and that is locked while the record changes.
//!
//! It is overwritten in place, by one write that a kill does not interrupt. Whoever gets the lock
//! checks that the file is still the one at its path, so a deletion admits nobody twice.

use std::fs::File;
use std::io;
use std::os::windows::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use super::file::info;
use super::folder::Folder;
use super::locks::{try_lock_file, unlock_file};
use super::user_file::write_all_at;
use crate::error::Result;
use crate::os::files::{FileId, Open};

const PAGE: usize = 4096;

pub(crate) struct RecordFile {
    file: Arc<File>,
    id: FileId,
}

pub(crate) struct RecordLock(Arc<File>);

/// Dropping it unlocks the record.
pub(crate) struct Locked<'a>(&'a File);

impl RecordLock {
    /// Fails with [`io::ErrorKind::WouldBlock`] if someone else has the lock.
    pub fn try_write(&mut self) -> io::Result<Locked<'_>> {
        try_lock_file(&self.0)?.then(|| Locked(&self.0)).ok_or(io::ErrorKind::WouldBlock.into())
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        unlock_file(self.0);
    }
}

impl RecordFile {
    pub const NAME: &str = "record.json";
    /// Only other systems make it.
    pub const SPARE: &str = "record.spare";

    /// Opens or creates it. Returns `None` if the folder has been removed.
    pub fn open(folder: &Folder) -> Result<Option<Self>> {
        let opened = folder.file_or_new(Self::NAME, Open::ReadWrite)?;
        Ok(opened.map(|(file, info)| Self { file: file.into(), id: info.id }))
    }

    /// Taking it counts only if [`RecordFile::size_if_current`] then gives a size.
    pub fn lock(&self) -> RecordLock {
        RecordLock(Arc::clone(&self.file))
    }

    /// Windows does not tell who has a lock.
    pub fn lock_holder(&self) -> Option<u32> {
        None
    }

    pub fn modified(&self) -> Option<SystemTime> {
        self.file.metadata().ok()?.modified().ok()
    }

    /// Returns `None` if this file is no longer the record.
    pub fn size_if_current(&self, folder: &Folder) -> Result<Option<u64>> {
        Ok(folder.info(Self::NAME)?.filter(|info| info.id == self.id).map(|info| info.size))
    }

    /// Its size, whether or not it is still the record.
    pub fn size(&self) -> u64 {
        info(&self.file).map_or(0, |info| info.size)
    }

    /// Reads from its start, and returns how many bytes it has filled.
    pub fn read(&self, folder: &Folder, buffer: &mut [u8]) -> Result<usize> {
        self.file.seek_read(buffer, 0).map_err(|cause| folder.error("read", Self::NAME, cause))
    }

    /// Adds blanks to `new`, to cover the tail of `old`. Returns false: no write puts a new file at
    /// the record's path.
    pub fn pad(new: &mut Vec<u8>, old: &[u8], must_last: bool) -> bool {
        // A power cut can keep a longer record and lose its size, so one that must last has all its room.
        new.resize(new.len().max(old.len()).max(if must_last { PAGE } else { 0 }), b' ');
        false
    }

    /// Replaces `old` with `new`, which has been padded. A failure leaves the old record whole.
    pub fn write(&mut self, folder: &Folder, new: &[u8], old: &[u8], _: bool) -> Result<()> {
        write_all_at(&self.file, new, 0).map_err(|cause| {
            _ = write_all_at(&self.file, old, 0);
            _ = self.file.set_len(old.len() as u64);
            folder.error("write", Self::NAME, cause)
        })?;
        let needed = new.trim_ascii_end().len().next_multiple_of(PAGE);
        if new.len() > needed + PAGE {
            _ = self.file.set_len(needed as u64);
        }
        // Left to itself, Windows may not move the time, or tell a watcher, until the file is closed.
        _ = self.file.set_modified(SystemTime::now());
        Ok(())
    }

    /// Makes the last write outlast a power cut, in a folder that may itself be new.
    pub fn sync(&self, folder: &Folder) -> Result<()> {
        self.file.sync_data().map_err(|cause| folder.error("sync", Self::NAME, cause))?;
        folder.sync(true)
    }
}
