//! The record's file, which is also the guard: its `flock` admits one transaction at a time.
//!
//! A record of one page is overwritten in place, which a kill cannot tear. A larger one is written
//! to a spare file that is then swapped in, as the transaction's last act. Whoever gets the lock
//! checks that the file is still the one at its path, so a swap or a deletion admits nobody twice.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{FlockOperation, OFlags, RenameFlags};
use rustix::io::Errno;

use super::folder::Folder;
use crate::core::{MAX_RECORD_BYTES, Name, Record, Token, Unreadable};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Patience;
use crate::sys::{self, FileId};

pub(super) const RECORD: &CStr = c"record.json";
pub(super) const SPARE: &CStr = c"record.spare";
const DAMAGED: &CStr = c"record.damaged";

/// The most that one write replaces whole or not at all.
const PAGE: usize = 4096;

/// How much of a damaged record is kept.
const KEPT_OF_DAMAGED: usize = 256 << 10;

pub(super) struct RecordFile {
    file: File,
    id: FileId,
    /// The file's contents, as read under the lock.
    stored: Vec<u8>,
    /// What `stored` was last known to mean, which saves parsing our own last write.
    cached: Option<Box<Record>>,
    scratch: Vec<u8>,
}

/// A record to work on.
pub(super) struct Loaded {
    pub record: Box<Record>,
    pub source: Source,
}

#[derive(PartialEq)]
pub(super) enum Source {
    /// Nobody has changed it since this session wrote it.
    Ours,
    Stored,
    /// The stored one was missing, empty or damaged, and this is a fresh one.
    Afresh {
        damage: Option<String>,
    },
}

impl Source {
    pub fn damage(self) -> Option<String> {
        if let Self::Afresh { damage } = self { damage } else { None }
    }
}

/// Makes sense of a record's bytes. A fresh record is `unlisted` until the folder is found empty.
pub(super) fn interpret(bytes: &[u8], folder: &Folder, name: &Name) -> Result<Loaded> {
    let damage = match Record::parse(bytes) {
        Ok(record) => {
            return Ok(Loaded {
                record: Box::new(Record { name: name.clone(), ..record }),
                source: Source::Stored,
            });
        }
        Err(Unreadable::Newer(version)) => {
            return Err(Error::newer_format(folder.path.display(), version));
        }
        Err(Unreadable::Damaged(fault)) => Some(fault).filter(|_| !bytes.is_empty()),
    };
    Ok(Loaded {
        record: Box::new(Record { unlisted: true, ..Record::new(name.clone()) }),
        source: Source::Afresh { damage },
    })
}

/// Reads the record without the lock. A write may overlap one read, but not two that agree.
pub(super) fn glance(folder: &Folder) -> Result<Vec<u8>> {
    let (mut last, mut next) = (Vec::new(), Vec::new());
    folder.read(RECORD, MAX_RECORD_BYTES as u64 + 1, &mut last)?;
    for _ in 0..100 {
        folder.read(RECORD, MAX_RECORD_BYTES as u64 + 1, &mut next)?;
        if next == last {
            break;
        }
        last = std::mem::take(&mut next);
    }
    Ok(last)
}

pub(super) fn name_in(folder: &Folder) -> Option<Name> {
    Some(Record::parse(&glance(folder).ok()?).ok()?.name)
}

pub(super) fn holds(record: &Record, token: Token) -> bool {
    record.holders.iter().any(|holder| holder.token() == Some(token))
}

impl RecordFile {
    /// Returns `None` if the folder has been removed.
    pub fn open(folder: &Folder) -> Result<Option<Self>> {
        let opened = folder.file_or_new(RECORD, OFlags::RDWR)?;
        Ok(opened.map(|(file, info)| Self {
            file,
            id: info.id,
            stored: Vec::new(),
            cached: None,
            scratch: Vec::new(),
        }))
    }

    /// The lock counts only if [`RecordFile::size_if_current`] then finds the file at its path.
    pub fn try_lock(&self, folder: &Folder) -> Result<bool> {
        match rustix::fs::flock(&self.file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => Ok(true),
            Err(Errno::WOULDBLOCK) => Ok(false),
            Err(errno) => Err(folder.error("lock", RECORD, errno)),
        }
    }

    /// Whether our last change left the lease with nobody at work and nobody waiting.
    pub fn was_left_idle(&self) -> bool {
        self.cached.as_deref().is_some_and(Record::is_idle)
    }

    /// Explicit, because a child forked meanwhile has a copy of the descriptor.
    pub fn unlock(&self) {
        _ = rustix::fs::flock(&self.file, FlockOperation::Unlock);
    }

    pub fn size_if_current(&self, folder: &Folder) -> Result<Option<u64>> {
        match sys::info(folder, RECORD) {
            Ok(info) => Ok((info.id == self.id).then_some(info.size)),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(folder.error("examine", RECORD, errno)),
        }
    }

    pub fn load(&mut self, size: u64, folder: &Folder, name: &Name) -> Result<Loaded> {
        self.scratch.resize(size.min(MAX_RECORD_BYTES as u64 + 1) as usize, 0);
        let length = self
            .file
            .read_at(&mut self.scratch, 0)
            .map_err(|cause| folder.error("read", RECORD, cause))?;
        self.scratch.truncate(length);
        std::mem::swap(&mut self.scratch, &mut self.stored);
        match self.cached.take().filter(|_| self.scratch == self.stored) {
            Some(record) => Ok(Loaded { record, source: Source::Ours }),
            None => interpret(&self.stored, folder, name),
        }
    }

    /// Whether this file, which is no longer the record, had `token` as a holder at the last.
    pub fn lists(&mut self, token: Token, folder: &Folder, name: &Name) -> bool {
        let size = sys::info(&self.file, c"").map_or(0, |info| info.size);
        self.load(size, folder, name).is_ok_and(|loaded| holds(&loaded.record, token))
    }

    /// Keeps a copy of the damaged record that was just loaded, and says where. The copy is private,
    /// because another user may have renamed a value to pass for the record.
    pub fn set_aside(&self, folder: &Folder) -> Option<String> {
        let file = folder.private_file(DAMAGED).ok()?;
        file.write_all_at(&self.stored[..self.stored.len().min(KEPT_OF_DAMAGED)], 0).ok()?;
        Some(folder.path.join(DAMAGED.to_str().ok()?).display().to_string())
    }

    /// Lays `record` out for [`RecordFile::commit`], and returns whether that will swap the file.
    pub fn prepare(&mut self, record: &Record) -> Result<bool> {
        record.write(&mut self.scratch)?;
        // Blanks cover the tail of a longer record, since truncating would be a second step.
        let length = match (self.scratch.len(), self.stored.len()) {
            // A power cut can keep a longer record and lose its size, so one that must last has all its room.
            (..=PAGE, _) if record.has_detached() => PAGE,
            (new @ ..=PAGE, old @ ..=PAGE) => new.max(old),
            (new @ ..=PAGE, _) => new,
            (new, _) => new.next_multiple_of(PAGE),
        };
        self.scratch.resize(length, b' ');
        Ok(self.scratch != self.stored && length.max(self.stored.len()) > PAGE)
    }

    /// Writes what was prepared. A failure leaves the old record whole.
    pub fn commit(&mut self, record: Box<Record>, folder: &Folder) -> Result<()> {
        if self.scratch == self.stored {
        } else if self.scratch.len().max(self.stored.len()) > PAGE {
            self.swap_in(folder, record.has_detached())?;
        } else if let Err(cause) = self.file.write_all_at(&self.scratch, 0) {
            // Only a limit on file size cuts such a write short, and what it let by can be put back.
            _ = self.file.write_all_at(&self.stored, 0);
            _ = self.file.set_len(self.stored.len() as u64);
            return Err(folder.error("write", RECORD, cause));
        }
        std::mem::swap(&mut self.scratch, &mut self.stored);
        self.cached = Some(record);
        Ok(())
    }

    /// Goes on with the new file, so that our own record need not be parsed again.
    fn swap_in(&mut self, folder: &Folder, must_last: bool) -> Result<()> {
        if must_last {
            // The spare was the record before the last swap, and on the disk it may be so still.
            folder.sync(false)?;
        }
        let (spare, info) = folder.writable(SPARE, OFlags::RDWR)?;
        let length = self.scratch.len() as u64;
        let written = spare
            .write_all_at(&self.scratch, 0)
            .and_then(|()| if info.size > length { spare.set_len(length) } else { Ok(()) })
            .and_then(|()| if must_last { spare.sync_data() } else { Ok(()) });
        written
            .map_err(|cause| folder.error("write", SPARE, cause))
            .inspect_err(|_| folder.remove(SPARE))?;
        // An exchange keeps the old file as the next spare, and spares ext4 the flush of a rename.
        let exchange =
            || rustix::fs::renameat_with(folder, SPARE, folder, RECORD, RenameFlags::EXCHANGE);
        if exchange().is_err() {
            folder.rename(SPARE, RECORD)?;
        }
        self.unlock();
        (self.file, self.id) = (spare, info.id);
        Ok(())
    }

    /// Makes the last commit outlast a power cut, in a folder that may itself be new.
    pub fn sync(&self, folder: &Folder) -> Result<()> {
        self.file.sync_data().map_err(|cause| folder.error("sync", RECORD, cause))?;
        folder.sync(true)
    }
}

/// Paces the tries for a contended guard. `flock` has no timeout, and a transaction takes
/// microseconds, so the pauses start short.
pub(super) struct Backoff {
    patience: Patience,
    tries: u32,
    /// When the record was last seen to change, and its time of modification then.
    progress: Option<(Instant, Option<SystemTime>)>,
}

impl Backoff {
    pub fn new(patience: Patience) -> Self {
        Self { patience, tries: 0, progress: None }
    }

    /// How long to sleep before the next try.
    pub fn next(&mut self, record: &RecordFile, folder: &Folder) -> Result<Duration> {
        self.tries = self.tries.saturating_add(1);
        match (self.tries, self.patience) {
            (..8, _) => return Ok(Duration::ZERO),
            (12.., Patience::Brief) => return Err(stalled(&folder.path, None)),
            (12.., _) => {
                let modified = record.file.metadata().and_then(|metadata| metadata.modified()).ok();
                match self.progress.filter(|(_, before)| *before == modified) {
                    Some((since, _)) if since.elapsed() > self.patience.stall() => {
                        return Err(stalled(&folder.path, Some(record.id)));
                    }
                    Some(_) => {}
                    None => self.progress = Some((Instant::now(), modified)),
                }
            }
            _ => {}
        }
        // A crowd that kept trying would take the processor from whoever has the guard, so its pauses
        // grow and spread out. One with a result to record is no crowd, and everyone waits for it.
        let doublings = if self.patience == Patience::Endless { 9 } else { 14 };
        let half = 10 << (self.tries - 8).min(doublings);
        Ok(Duration::from_micros(half + sys::now().steady.micros.unsigned_abs() % half))
    }
}

pub(super) fn stalled(lease: &Path, locked: Option<FileId>) -> Error {
    let who =
        locked.and_then(sys::lock_holder).map_or("a process".into(), |pid| format!("pid {pid}"));
    let message =
        format!("{who} has stalled while it has {} locked; continue or kill it", lease.display());
    Error::new(ErrorKind::Stalled, message)
}
