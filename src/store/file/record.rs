//! Reading and writing a lease's record, and waiting for its lock.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use super::blobs::{self, read_into};
use crate::core::{MAX_RECORD_BYTES, Name, Record, Token, Unreadable};
use crate::error::{Error, Result};
use crate::os::{self, Folder, RecordFile};
use crate::store::seam::LockWait;

const DAMAGED: &str = "record.damaged";

/// How much of a damaged record is kept.
const KEPT_OF_DAMAGED: usize = 256 << 10;

/// One byte more than a record may have, so that a longer file is seen to be too long.
const READ_LIMIT: u64 = MAX_RECORD_BYTES as u64 + 1;

/// A record's file, with what was last read from it or written to it.
pub(super) struct OpenRecord {
    pub file: RecordFile,
    stored: Vec<u8>,
    /// What `stored` means, if this session wrote it. That saves parsing it.
    cached: Option<Box<Record>>,
    scratch: Vec<u8>,
    /// What was prepared differs from what is stored.
    has_changed: bool,
}

/// A record to work on.
pub(super) struct Loaded {
    pub record: Box<Record>,
    /// The stored one was missing, empty or damaged, and this is a fresh one.
    pub is_new: bool,
    pub damage: Option<String>,
}

/// Makes sense of a record's bytes. A fresh record is incomplete until the folder is found empty.
pub(super) fn interpret(bytes: &[u8], folder: &Folder, name: &Name) -> Result<Loaded> {
    let (ledger, newer) =
        (blobs::ledger(folder)?, |version| Error::newer_format(folder.path().display(), version));
    let mut loaded = match Record::parse(bytes, &ledger) {
        Ok(record) => {
            let record = Box::new(Record { name: name.clone(), ..record });
            Loaded { record, is_new: false, damage: None }
        }
        Err(Unreadable::Newer(version)) => return Err(newer(version)),
        Err(Unreadable::Damaged(fault)) => Loaded {
            record: Box::new(Record { is_incomplete: true, ..Record::new(name.clone()) }),
            is_new: true,
            damage: Some(fault).filter(|_| !bytes.is_empty()),
        },
    };
    loaded.record.restore(&ledger).map_err(newer)?;
    Ok(loaded)
}

/// Reads the record without the lock. A write may overlap one read, but not two that agree.
pub(super) fn read_unlocked(folder: &Folder) -> Result<Vec<u8>> {
    let (mut last, mut next) = (Vec::new(), Vec::new());
    read_into(folder, RecordFile::NAME, READ_LIMIT, &mut last)?;
    for _ in 0..100 {
        read_into(folder, RecordFile::NAME, READ_LIMIT, &mut next)?;
        if next == last {
            break;
        }
        last = std::mem::take(&mut next);
    }
    Ok(last)
}

pub(super) fn name_in(folder: &Folder) -> Option<Name> {
    Some(Record::parse(&read_unlocked(folder).ok()?, &[]).ok()?.name)
}

impl OpenRecord {
    /// Returns `None` if the folder has been removed.
    pub fn open(folder: &Folder) -> Result<Option<Self>> {
        let open = |file| Self {
            file,
            stored: Vec::new(),
            cached: None,
            scratch: Vec::new(),
            has_changed: false,
        };
        Ok(RecordFile::open(folder)?.map(open))
    }

    pub fn load(&mut self, size: u64, folder: &Folder, name: &Name) -> Result<Loaded> {
        self.scratch.resize(size.min(READ_LIMIT) as usize, 0);
        let length = self.file.read(folder, &mut self.scratch)?;
        self.scratch.truncate(length);
        std::mem::swap(&mut self.scratch, &mut self.stored);
        match self.cached.take().filter(|_| self.scratch == self.stored) {
            Some(record) => Ok(Loaded { record, is_new: false, damage: None }),
            None => interpret(&self.stored, folder, name),
        }
    }

    /// Whether this file, which is no longer the record, had `token` as a holder at the last.
    pub fn lists(&mut self, token: Token, folder: &Folder, name: &Name) -> bool {
        let loaded = self.load(self.file.size(), folder, name);
        loaded.is_ok_and(|loaded| loaded.record.is_held_by(token))
    }

    /// Keeps a copy of the damaged record that was just loaded, and says where. The copy is private,
    /// because another user may have renamed a value to pass for the record.
    pub fn set_aside(&self, folder: &Folder) -> Option<String> {
        let kept = &self.stored[..self.stored.len().min(KEPT_OF_DAMAGED)];
        folder.private_file(DAMAGED).ok()?.write_all(kept).ok()?;
        Some(folder.path().join(DAMAGED).display().to_string())
    }

    /// Lays `record` out for [`OpenRecord::commit`], and returns whether that will swap the file.
    pub fn prepare(&mut self, record: &Record) -> Result<bool> {
        self.scratch.clear();
        self.scratch.reserve(self.stored.len() + self.stored.len() / 8);
        record.write(&mut self.scratch)?;
        let swaps = RecordFile::pad(&mut self.scratch, &self.stored, record.has_detached());
        self.has_changed = self.scratch != self.stored;
        Ok(swaps && self.has_changed)
    }

    /// Writes what was prepared. A failure leaves the old record whole.
    pub fn commit(&mut self, record: Box<Record>, folder: &Folder) -> Result<()> {
        if self.has_changed {
            self.file.write(folder, &self.scratch, &self.stored, record.has_detached())?;
        }
        std::mem::swap(&mut self.scratch, &mut self.stored);
        self.cached = Some(record);
        Ok(())
    }
}

/// Paces the tries for the lock of a record. It has no timeout, and a transaction takes
/// microseconds, so the pauses start short.
pub(super) struct Backoff {
    lock_wait: LockWait,
    tries: u32,
    /// When the record was last seen to change, and its time of modification then.
    progress: Option<(Instant, Option<SystemTime>)>,
}

impl Backoff {
    pub fn new(lock_wait: LockWait) -> Self {
        Self { lock_wait, tries: 0, progress: None }
    }

    /// How long to sleep before the next try.
    pub fn next(&mut self, record: &RecordFile, folder: &Folder) -> Result<Duration> {
        self.tries = self.tries.saturating_add(1);
        match (self.tries, self.lock_wait) {
            (..8, _) => return Ok(Duration::ZERO),
            (12.., LockWait::NonBlocking) => return Err(Error::stalled(folder.path(), None)),
            (12.., _) => {
                let modified = record.modified();
                match self.progress.filter(|(_, before)| *before == modified) {
                    Some((since, _)) if since.elapsed() > self.lock_wait.stall() => {
                        return Err(Error::stalled(folder.path(), record.lock_holder()));
                    }
                    Some(_) => {}
                    None => self.progress = Some((Instant::now(), modified)),
                }
            }
            _ => {}
        }
        // A crowd that kept trying would take the processor from whoever has the lock, so its pauses
        // grow and spread out. A holder's stay short, since the crowd is waiting for its release.
        let doublings = if self.lock_wait == LockWait::Retrying { 9 } else { 14 };
        let half = 10 << (self.tries - 8).min(doublings);
        Ok(Duration::from_micros(half + os::now().steady.micros.unsigned_abs() % half))
    }
}
