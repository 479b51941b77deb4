//! The files beside the record: the ledger, the history and a sweep's journal.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write as _;

use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use super::folder::{Folder, TEMPORARY, name_for};
use super::record::RECORD;
use crate::core::{RunEntry, Token};
use crate::error::Result;
use crate::store::{Blob, Write, history_lines};
use crate::sys;

pub(super) const VALUE: &CStr = c"value";
const LEDGER: &CStr = c"success.json";
const JOURNAL: &CStr = c"sweep.jsonl";
const HISTORY: &CStr = c"history.jsonl";
const OLDER_HISTORY: &CStr = c"history.1.jsonl";

/// The size past which the history becomes the older history.
const HISTORY_BYTES: u64 = 128 << 10;

/// More than any ledger or history that we write.
const SMALL_BLOB_BYTES: u64 = 4 << 20;

/// Room for the longest list of items, each of which is written as it starts and as it ends.
const JOURNAL_BYTES: u64 = 4 << 30;

pub(super) fn read(folder: &Folder, blob: Blob) -> Result<Vec<u8>> {
    let (names, limit): (&[&CStr], _) = match blob {
        Blob::Ledger => (&[LEDGER], SMALL_BLOB_BYTES),
        Blob::History => (&[OLDER_HISTORY, HISTORY], SMALL_BLOB_BYTES),
        Blob::Journal if sys::info(folder, JOURNAL).is_ok_and(|it| it.size > JOURNAL_BYTES) => {
            let fault = "it is over the limit of 4 GiB; remove it, and the cycle begins again";
            return Err(folder.error("read", JOURNAL, sys::file_error(fault)));
        }
        Blob::Journal => (&[JOURNAL], JOURNAL_BYTES),
    };
    let mut bytes = Vec::new();
    names.iter().try_for_each(|name| folder.read(name, limit, &mut bytes))?;
    Ok(bytes)
}

/// The files that a session appends to, kept open between transactions.
#[derive(Default)]
pub(super) struct Logs {
    history: Log,
    journal: Log,
}

#[derive(Default)]
struct Log {
    file: Option<File>,
    /// Known while nobody else can have touched the file.
    size: Option<u64>,
}

impl Log {
    /// Appends whole lines or nothing, and returns the file's new size. Called under the guard.
    fn append(
        &mut self,
        folder: &Folder,
        name: &CStr,
        bytes: &[u8],
        reopen_past: u64,
    ) -> Result<u64> {
        let measure = |file| sys::info(file, c"").ok().filter(|it| it.links > 0).map(|it| it.size);
        let size = self.size.take().or_else(|| measure(self.file.as_ref()?));
        let (mut file, size) = match self.file.take().zip(size.filter(|size| *size <= reopen_past))
        {
            Some(kept) => kept,
            None => {
                let (file, info) = folder.writable(name, OFlags::WRONLY | OFlags::APPEND)?;
                (file, info.size)
            }
        };
        file.write_all(bytes)
            .inspect_err(|_| _ = file.set_len(size))
            .map_err(|cause| folder.error("write", name, cause))?;
        let size = size + bytes.len() as u64;
        (self.file, self.size) = (Some(file), Some(size));
        Ok(size)
    }
}

impl Logs {
    /// Has the next append look at its file first.
    pub fn doubt(&mut self) {
        (self.history.size, self.journal.size) = (None, None);
    }

    /// The history is a convenience, so a failure to write it stops nothing.
    pub fn add_history(&mut self, folder: &Folder, runs: &[RunEntry]) {
        let lines = history_lines(runs);
        // A file that another session has rotated is past the limit, so it is never written again.
        let size = self.history.append(folder, HISTORY, &lines, HISTORY_BYTES);
        if size.is_ok_and(|size| size > HISTORY_BYTES) {
            // With nothing to replace, ext4 does not flush the file first.
            folder.remove(OLDER_HISTORY);
            _ = folder.rename(HISTORY, OLDER_HISTORY);
        }
    }
}

/// Removes the folder. The record goes last: until then it keeps everyone else out.
fn erase(folder: &Folder) -> Result<()> {
    let mut names = folder.names()?;
    names.sort_by_key(|name| **name == *RECORD);
    for name in names {
        match rustix::fs::unlinkat(folder, &name, AtFlags::empty()) {
            // A folder in here is not ours.
            Ok(()) | Err(Errno::NOENT | Errno::ISDIR) => {}
            Err(errno) => return Err(folder.error("remove", &name, errno)),
        }
    }
    _ = std::fs::remove_dir(&folder.path);
    Ok(())
}

/// A transaction's writes on their way to disk. Whatever may be slow happens outside the guard:
/// contents are synced before it is taken, and renames after it is dropped.
pub(super) struct Batch<'a> {
    writes: &'a [Write<'a>],
    /// A synced temporary file for each write that replaces a file.
    staged: Vec<CString>,
    applied: bool,
    /// It has made a file that was not there, perhaps in a folder that was not either.
    is_first: bool,
}

impl<'a> Batch<'a> {
    pub fn new(writes: &'a [Write<'a>]) -> Self {
        Self { writes, staged: Vec::new(), applied: false, is_first: false }
    }

    fn replacements(&self) -> impl Iterator<Item = (&'static CStr, &'a [u8])> + use<'a> {
        self.writes.iter().filter_map(|write| match write {
            Write::Ledger(bytes) => Some((LEDGER, *bytes)),
            Write::Journal(bytes) => Some((JOURNAL, *bytes)),
            _ => None,
        })
    }

    pub fn stage(&mut self, folder: &Folder, token: Token) -> Result<()> {
        for (target, bytes) in self.replacements().skip(self.staged.len()) {
            let name = name_for(token, &format!(".{}{TEMPORARY}", self.staged.len()));
            self.staged.push(name.clone());
            let (mut file, left_over) = folder.writable(&name, OFlags::WRONLY)?;
            let emptied = if left_over.size > 0 { file.set_len(0) } else { Ok(()) };
            emptied
                .and_then(|()| file.write_all(bytes))
                .and_then(|()| file.sync_all())
                .map_err(|cause| folder.error("write", target, cause))?;
        }
        Ok(())
    }

    pub fn erases(&self) -> bool {
        self.writes.iter().any(|write| matches!(write, Write::Erase))
    }

    pub fn apply(&mut self, folder: &Folder, logs: &mut Logs) -> Result<()> {
        self.applied = true;
        let is_new = |name| sys::info(folder, name).is_err();
        for ((target, _), staged) in self.replacements().zip(&self.staged) {
            self.is_first |= is_new(target);
            folder.rename(staged, target)?;
            logs.doubt();
        }
        self.staged.clear();
        for write in self.writes {
            match write {
                Write::Ledger(_) | Write::Journal(_) => {}
                Write::AppendJournal { bytes, .. } => {
                    _ = logs.journal.append(folder, JOURNAL, bytes, u64::MAX)?
                }
                Write::Value(draft, _) => {
                    self.is_first |= is_new(VALUE);
                    draft.install()?;
                }
                Write::Erase => erase(folder)?,
            }
        }
        Ok(())
    }

    /// Syncs what was applied, and removes what was staged in vain.
    pub fn finish(&mut self, folder: &Folder, logs: &Logs) -> Result<()> {
        self.staged.drain(..).for_each(|name| folder.remove(&name));
        if !self.applied {
            return Ok(());
        }
        for write in self.writes {
            match (write, &logs.journal.file) {
                (Write::AppendJournal { sync: true, .. }, Some(journal)) => {
                    journal.sync_data().map_err(|cause| folder.error("sync", JOURNAL, cause))?
                }
                (Write::Value(draft, _), _) => draft.sync_folder()?,
                _ => {}
            }
        }
        if self.is_first || self.replacements().next().is_some() {
            folder.sync(self.is_first)
        } else {
            Ok(())
        }
    }
}
