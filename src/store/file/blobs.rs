//! The files beside the record: the ledger, the history and a sweep's journal.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write as _};

use crate::core::{Account, RunEntry, Token};
use crate::error::Result;
use crate::os::{self, Folder, Open, RecordFile};
use crate::store::seam::{Write, history_lines};

/// Ends the name of a file that is on its way into place. The name starts with its writer's token.
pub(super) const TEMPORARY: &str = ".tmp";

pub(super) const VALUE: &str = "value";
const LEDGER: &str = "success.json";
const JOURNAL: &str = "sweep.jsonl";
const HISTORY: &str = "history.jsonl";
const OLDER_HISTORY: &str = "history.1.jsonl";

/// The size past which the history becomes the older history.
const HISTORY_BYTES: u64 = 128 << 10;

/// More than any ledger or history that we write.
const SMALL_BLOB_BYTES: u64 = 4 << 20;

/// Room for the longest list of items, each of which is written as it starts and as it ends.
const JOURNAL_BYTES: u64 = 4 << 30;

pub(super) fn ledger(folder: &Folder) -> Result<Vec<u8>> {
    read_all(folder, &[LEDGER])
}

pub(super) fn history(folder: &Folder) -> Result<Vec<u8>> {
    read_all(folder, &[OLDER_HISTORY, HISTORY])
}

fn read_all(folder: &Folder, names: &[&str]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    names.iter().try_for_each(|name| read_into(folder, name, SMALL_BLOB_BYTES, &mut bytes))?;
    Ok(bytes)
}

/// The journal from the byte at `position`, and its size.
pub(super) fn journal(folder: &Folder, position: u64) -> Result<(Vec<u8>, u64)> {
    let read = |mut file: &File, size: u64| {
        let mut bytes = Vec::new();
        bytes.try_reserve((size - position) as usize)?;
        file.seek(SeekFrom::Start(position))?;
        let length = file.take(size - position).read_to_end(&mut bytes)?;
        Ok((bytes, position + length as u64))
    };
    let read: io::Result<_> = match folder.file(JOURNAL, Open::Read)? {
        None if position == 0 => Ok(Default::default()),
        Some((_, info)) if info.size > JOURNAL_BYTES => Err(os::file_error(
            "it is over the limit of 4 GiB; remove it, and the cycle begins again",
        )),
        Some((file, info)) if info.size >= position => read(&file, info.size),
        _ => Err(os::file_error("it was removed or cut short while the sweep was at work")),
    };
    read.map_err(|cause| folder.error("read", JOURNAL, cause))
}

/// Appends at most `limit` bytes of a file to `bytes`. A missing file has none.
pub(super) fn read_into(
    folder: &Folder,
    name: &str,
    limit: u64,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    let Some((file, info)) = folder.file(name, Open::Read)? else { return Ok(()) };
    let length = info.size.min(limit);
    let reserved = bytes.try_reserve(length as usize).map_err(io::Error::from);
    let read = reserved.and_then(|()| file.take(length).read_to_end(bytes));
    read.map(drop).map_err(|cause| folder.error("read", name, cause))
}

/// Appends whole lines or nothing, and returns the file with its new size. The record must be locked.
fn append(folder: &Folder, name: &str, bytes: &[u8]) -> Result<(File, u64)> {
    let (mut file, info) = folder.writable(name, Open::Append)?;
    file.write_all(bytes)
        .inspect_err(|_| _ = file.set_len(info.size))
        .map_err(|cause| folder.error("write", name, cause))?;
    Ok((file, info.size + bytes.len() as u64))
}

/// The history is a convenience, so a failure to write it stops nothing.
pub(super) fn add_history(folder: &Folder, runs: &[RunEntry]) {
    let size = append(folder, HISTORY, &history_lines(runs)).map(|(_, size)| size);
    if size.is_ok_and(|size| size > HISTORY_BYTES) {
        // With nothing to replace, ext4 does not flush the file first.
        _ = folder.remove(OLDER_HISTORY);
        _ = folder.rename(HISTORY, OLDER_HISTORY);
    }
}

/// Whether a file is of no use once an ephemeral lease's participants have left.
pub(super) fn is_passing(name: &str) -> bool {
    [RecordFile::NAME, RecordFile::SPARE, Folder::OCCUPANCY, HISTORY, OLDER_HISTORY].contains(&name)
        || name.ends_with(os::Presence::SUFFIX)
}

/// Removes the folder, in which are `names`. The record goes last: until then it keeps everyone else out.
pub(super) fn erase(folder: &Folder, mut names: Vec<String>) -> Result<()> {
    // Whoever comes next must not find it occupied with no record.
    folder.vacate();
    // The one that may be refused goes first.
    names.sort_unstable_by_key(|name| (name == RecordFile::NAME, name != Folder::OCCUPANCY));
    names.iter().try_for_each(|name| folder.remove(name))?;
    _ = std::fs::remove_dir(folder.path());
    Ok(())
}

/// A transaction's writes on their way to disk. Whatever may be slow happens with the record
/// unlocked: contents are synced before it is locked, and renames afterwards.
#[derive(Default)]
pub(super) struct Batch<'a> {
    writes: &'a [Write<'a>],
    /// The ledger that the transaction turned out to need.
    ledger: Option<Vec<u8>>,
    /// Each file that is to be replaced, with the synced temporary file that is to replace it, unless that
    /// could not be made or has been renamed.
    staged: Vec<(&'static str, Option<String>)>,
    /// The journal, if what was appended to it is to be synced.
    appended: Option<File>,
    applied: bool,
    has_renamed: bool,
    /// It has made a file that was not there, perhaps in a folder that was not either.
    is_first: bool,
}

impl<'a> Batch<'a> {
    pub fn new(writes: &'a [Write<'a>]) -> Self {
        Self { writes, ..Self::default() }
    }

    /// Returns false the first time, when the transaction must be tried again after [`Batch::stage`].
    pub fn has_ledger(&mut self, account: &Account) -> bool {
        let had = self.ledger.is_some();
        self.ledger.get_or_insert_with(|| account.to_ledger());
        had
    }

    pub fn stage(&mut self, folder: &Folder, token: Token) -> Result<()> {
        let journal = self.writes.iter().find_map(|write| match write {
            Write::Journal(bytes) => Some((JOURNAL, *bytes)),
            _ => None,
        });
        let ledger = self.ledger.as_deref().map(|bytes| (LEDGER, bytes));
        for (target, bytes) in journal.into_iter().chain(ledger).skip(self.staged.len()) {
            let name = format!("{token}.{}{TEMPORARY}", self.staged.len());
            let written = write_synced(folder, &name, target, bytes)
                .inspect_err(|_| _ = folder.remove(&name));
            self.staged.push((target, written.is_ok().then_some(name)));
            // The record can be synced in the ledger's place, and needs no room.
            if target != LEDGER {
                written?;
            }
        }
        Ok(())
    }

    /// Returns false if nothing was staged for `target`.
    fn rename(&mut self, folder: &Folder, target: &str) -> Result<bool> {
        let Some((_, staged)) = self.staged.iter_mut().find(|it| it.0 == target) else {
            return Ok(false);
        };
        let Some(name) = staged else { return Ok(false) };
        self.is_first |= is_missing(folder, target);
        folder.rename(name, target)?;
        (*staged, self.has_renamed) = (None, true);
        Ok(true)
    }

    /// Returns whether the ledger is in place.
    pub fn apply_ledger(&mut self, folder: &Folder) -> bool {
        self.rename(folder, LEDGER).unwrap_or(false)
    }

    pub fn erases(&self) -> bool {
        self.writes.iter().any(|write| matches!(write, Write::Erase))
    }

    pub fn apply(&mut self, folder: &Folder) -> Result<()> {
        self.applied = true;
        for write in self.writes {
            match write {
                Write::Journal(_) => _ = self.rename(folder, JOURNAL)?,
                Write::AppendJournal(tail) => {
                    let tail = tail.borrow();
                    self.appended = tail.sync.then_some(append(folder, JOURNAL, &tail.reply)?.0);
                }
                Write::Value(draft, _) => {
                    self.is_first |= is_missing(folder, VALUE);
                    draft.install()?;
                }
                Write::RemoveValue => folder.remove(VALUE)?,
                Write::Erase => erase(folder, folder.names()?)?,
            }
        }
        Ok(())
    }

    /// Syncs what was applied, and removes what was staged in vain.
    pub fn finish(&mut self, folder: &Folder) -> Result<()> {
        for name in self.staged.drain(..).filter_map(|(_, name)| name) {
            _ = folder.remove(&name);
        }
        let writes = if self.applied { self.writes } else { &[] };
        if let Some(journal) = self.appended.take() {
            journal.sync_data().map_err(|cause| folder.error("sync", JOURNAL, cause))?;
        }
        for write in writes {
            if let Write::Value(draft, _) = write {
                draft.sync_folder()?;
            }
        }
        let removes = writes.iter().any(|write| matches!(write, Write::RemoveValue));
        if self.is_first || removes || self.has_renamed {
            folder.sync(self.is_first)
        } else {
            Ok(())
        }
    }
}

fn is_missing(folder: &Folder, name: &str) -> bool {
    !matches!(folder.info(name), Ok(Some(_)))
}

/// Fills the file `name`, which is to become `target`.
fn write_synced(folder: &Folder, name: &str, target: &str, bytes: &[u8]) -> Result<()> {
    let (mut file, left_over) = folder.writable(name, Open::ReadWrite)?;
    let emptied = if left_over.size > 0 { file.set_len(0) } else { Ok(()) };
    let written = emptied.and_then(|()| file.write_all(bytes)).and_then(|()| file.sync_all());
    written.map_err(|cause| folder.error("write", target, cause))
}
