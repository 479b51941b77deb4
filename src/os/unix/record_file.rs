//! The file that holds a lease's record, and that is locked while the record changes.
//!
//! A record of one page is overwritten in place, which a kill cannot tear. A larger one is written
//! to a spare file that is then swapped in. Whoever gets the lock checks that the file is still the
//! one at its path, so a swap or a deletion admits nobody twice.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::RenameFlags;

use super::folder::Folder;
use super::platform;
use crate::error::Result;
use crate::os::files::{FileId, Open};

/// The most that one write replaces whole or not at all.
const PAGE: usize = 4096;

pub(crate) struct RecordFile {
    file: Arc<File>,
    id: FileId,
}

impl RecordFile {
    pub const NAME: &str = "record.json";
    /// Kept between swaps, and of no use once the record is small again.
    pub const SPARE: &str = "record.spare";

    /// Opens or creates it. Returns `None` if the folder has been removed.
    pub fn open(folder: &Folder) -> Result<Option<Self>> {
        let opened = folder.file_or_new(Self::NAME, Open::ReadWrite)?;
        Ok(opened.map(|(file, info)| Self { file: file.into(), id: info.id }))
    }

    /// Taking it counts only if [`RecordFile::size_if_current`] then gives a size.
    pub fn lock(&self) -> fd_lock::RwLock<Arc<File>> {
        fd_lock::RwLock::new(Arc::clone(&self.file))
    }

    /// The pid of the process that has the lock, where the system tells.
    pub fn lock_holder(&self) -> Option<u32> {
        platform::lock_holder(self.id)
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
        platform::info(&self.file, "").map_or(0, |(info, _)| info.size)
    }

    /// Reads from its start, and returns how many bytes it has filled.
    pub fn read(&self, folder: &Folder, buffer: &mut [u8]) -> Result<usize> {
        self.file.read_at(buffer, 0).map_err(|cause| folder.error("read", Self::NAME, cause))
    }

    /// Adds blanks to `new`, to cover the tail of `old`: truncating would be a second step. Returns
    /// whether writing it will put a new file at the record's path.
    pub fn pad(new: &mut Vec<u8>, old: &[u8], must_last: bool) -> bool {
        let length = match (new.len(), old.len()) {
            // A power cut can keep a longer record and lose its size, so one that must last has all its room.
            (..=PAGE, _) if must_last => PAGE,
            (new @ ..=PAGE, old @ ..=PAGE) => new.max(old),
            (new @ ..=PAGE, _) => new,
            (new, _) => new.next_multiple_of(PAGE),
        };
        new.resize(length, b' ');
        length.max(old.len()) > PAGE
    }

    /// Replaces `old` with `new`, which has been padded. A failure leaves the old record whole, and
    /// with `must_last` so does a power cut.
    pub fn write(
        &mut self,
        folder: &Folder,
        new: &[u8],
        old: &[u8],
        must_last: bool,
    ) -> Result<()> {
        if new.len().max(old.len()) > PAGE {
            return self.swap_in(folder, new, must_last);
        }
        self.file.write_all_at(new, 0).map_err(|cause| {
            // Only a limit on file size cuts such a write short, and what it let by can be put back.
            _ = self.file.write_all_at(old, 0);
            _ = self.file.set_len(old.len() as u64);
            folder.error("write", Self::NAME, cause)
        })
    }

    fn swap_in(&mut self, folder: &Folder, new: &[u8], must_last: bool) -> Result<()> {
        if must_last {
            // The spare was the record before the last swap, and on the disk it may be so still.
            folder.sync(false)?;
        }
        let (spare, info) = folder.writable(Self::SPARE, Open::ReadWrite)?;
        let length = new.len() as u64;
        let written = spare
            .write_all_at(new, 0)
            .and_then(|()| if info.size > length { spare.set_len(length) } else { Ok(()) })
            .and_then(|()| if must_last { spare.sync_data() } else { Ok(()) });
        written
            .map_err(|cause| folder.error("write", Self::SPARE, cause))
            .inspect_err(|_| _ = folder.remove(Self::SPARE))?;
        // An exchange keeps the old file as the next spare, and spares ext4 the flush of a rename.
        let fd = &folder.fd;
        if rustix::fs::renameat_with(fd, Self::SPARE, fd, Self::NAME, RenameFlags::EXCHANGE)
            .is_err()
        {
            folder.rename(Self::SPARE, Self::NAME)?;
        }
        *self = Self { file: spare.into(), id: info.id };
        Ok(())
    }

    /// Makes the last write outlast a power cut, in a folder that may itself be new.
    pub fn sync(&self, folder: &Folder) -> Result<()> {
        self.file.sync_data().map_err(|cause| folder.error("sync", Self::NAME, cause))?;
        folder.sync(true)
    }
}
