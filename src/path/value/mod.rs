//! A value in a file, and the drafts beside it.
//!
//! A new value is written to a draft, synced, and renamed over the old one. Unlike other staged work, a
//! draft outlives its writer, since it may hold the only copy of a token: the next caller adopts it, or
//! keeps it aside.

mod draft;
mod kept;
mod stored;
mod user_file;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

pub(crate) use self::draft::Draft;
pub(crate) use self::kept::Series;
pub use self::stored::MAX_VALUE_BYTES;
pub(crate) use self::stored::{Stored, read_value};
pub(super) use self::user_file::stand_in_for;
use crate::error::{Error, Result};
use crate::os::{self, ValueFolder};

/// The room set aside for a draft, on top of twice the size of the old value.
const HEADROOM: u64 = 64 << 10;

/// What follows the value's name in those of its drafts, a login, its exit file, its copies and its note of ages.
const DRAFT: &str = ".draft-";
const LOGIN: &str = ".login";
const EXIT_FILE: &str = ".receipt";
const KEPT: &str = ".kept-";
const SEEN: &str = ".seen";

/// Where a value is kept: a folder, and the name of the value's file in it.
pub(crate) struct ValueFile {
    folder: ValueFolder,
    path: PathBuf,
    name: OsString,
    /// The value's file, if a draft is to be copied into it and not renamed over it.
    in_place: Option<PathBuf>,
    /// Where a caller with another lease, with none, or with another address for the store may have left a draft.
    others: Vec<Arc<ValueFile>>,
}

impl ValueFile {
    /// `open` opens the folder at `path`, given the name of the value's file.
    pub fn new(
        path: PathBuf,
        name: OsString,
        open: impl FnOnce(&OsStr) -> io::Result<ValueFolder>,
    ) -> Result<Self> {
        let folder = open(&name).map_err(|cause| Error::file("open", &path, cause))?;
        Ok(Self { folder, path, name, in_place: None, others: Vec::new() })
    }

    /// Has it look for drafts in these folders too.
    pub fn also_in(mut self, folders: impl Iterator<Item = PathBuf>) -> Self {
        for folder in folders.filter(|folder| *folder != self.path) {
            let other =
                Self::new(folder.clone(), self.name.clone(), |it| ValueFolder::open(&folder, it));
            self.others.extend(other.ok().filter(|it| !it.copies().is_empty()).map(Arc::new));
        }
        self
    }

    #[cfg(feature = "postgres")]
    pub fn folder(&self) -> &Path {
        &self.path
    }

    fn read(&self, name: &OsStr) -> io::Result<Option<Stored>> {
        read_value(self.folder.open_value(name))
    }

    fn sibling(&self, before: &str, after: &str) -> OsString {
        [OsStr::new(before), &self.name, OsStr::new(after)].into_iter().collect()
    }

    /// The names that start with `prefix`, in order.
    fn list(&self, prefix: &OsStr) -> Vec<OsString> {
        let matches =
            |name: &OsString| name.as_encoded_bytes().starts_with(prefix.as_encoded_bytes());
        let mut names: Vec<_> = self.folder.names().filter(matches).collect();
        names.sort_unstable();
        names
    }

    /// Starts the draft of a successor to `old`, with room set aside for it. `writer` is a number that
    /// no other writer has, such as a fence.
    pub fn draft(
        self: &Arc<Self>,
        writer: u64,
        series: &Series,
        old: Option<&Stored>,
    ) -> Result<Draft> {
        self.clear_exit_file();
        let room = HEADROOM + 2 * old.map_or(0, |old| old.bytes.len() as u64);
        let name =
            self.draft_name(writer, None, &format!("-for-{series}-after-{}", Stored::version(old)));
        self.create(name, room).map_err(|cause| self.no_room(cause))
    }

    /// A draft of `bytes` that nobody adopts, since a login that was cut short has not happened.
    pub fn login(self: &Arc<Self>, bytes: &[u8]) -> Result<(Draft, Timestamp)> {
        let name = self.sibling(".", LOGIN);
        _ = self.folder.remove(&name);
        let draft = self.create(name, bytes.len() as u64).map_err(|cause| self.no_room(cause))?;
        let written = draft.write(bytes).inspect_err(|_| draft.discard())?;
        Ok((draft, written))
    }

    fn no_room(&self, cause: io::Error) -> Error {
        Error::file("make room for a new value in", &self.path, cause)
    }

    /// A closure's value is known before it is written, so its draft is named with its `length`. That
    /// tells a later caller both that it was meant and whether it is whole.
    fn draft_name(&self, writer: u64, length: Option<usize>, lineage: &str) -> OsString {
        let length = length.map_or(String::new(), |length| format!("-{length}b"));
        self.sibling(".", &format!("{DRAFT}{writer}{length}{lineage}"))
    }

    fn create(self: &Arc<Self>, name: OsString, room: u64) -> io::Result<Draft> {
        let draft = Draft { value_file: Arc::clone(self), file: self.folder.create(&name)?, name };
        os::reserve(&draft.file, room.max(1)).inspect_err(|_| draft.discard())?;
        Ok(draft)
    }

    /// Makes the empty file that is told how the command which writes the newest draft has exited.
    pub fn exit_file(&self) -> Result<File> {
        let file = self.folder.create(&self.sibling(".", EXIT_FILE));
        file.and_then(|file| os::reserve(&file, 1).map(|()| file))
            .map_err(|cause| self.no_room(cause))
    }

    /// Whether that command exited 0, if anyone saw it exit.
    pub fn has_succeeded(&self) -> Option<bool> {
        Some(self.read(&self.sibling(".", EXIT_FILE)).ok()??.bytes == b"0")
    }

    pub fn open_exit_file(&self) -> Option<File> {
        self.folder.open_own(&self.sibling(".", EXIT_FILE))
    }

    /// Removes `exit_file`, unless a later holder has put its own in its place.
    pub fn discard_exit_file(&self, exit_file: &File) {
        if os::is_at(exit_file, &self.path.join(self.sibling(".", EXIT_FILE))) {
            self.clear_exit_file();
        }
    }

    fn clear_exit_file(&self) {
        _ = self.folder.remove(&self.sibling(".", EXIT_FILE));
    }

    /// Drafts that earlier holders left behind: all that are here, newest first, and those in other
    /// folders that are known to be this value's. That is shown by the `old` value that they
    /// follow, or if there is none by the fence of the lease's `previous` run.
    pub fn leftovers(self: &Arc<Self>, old: Option<&Stored>, previous: Option<u64>) -> Vec<Draft> {
        let is_ours = |draft: &Draft| {
            draft.follows(old) && (old.is_some() || previous.is_some_and(|it| draft.is_by(it)))
        };
        let elsewhere = self.others.iter().flat_map(Self::drafts).filter(is_ours);
        self.drafts().into_iter().chain(elsewhere).collect()
    }

    fn drafts(self: &Arc<Self>) -> Vec<Draft> {
        let open = |name: OsString| {
            Some(Draft { value_file: Arc::clone(self), file: self.folder.open_own(&name)?, name })
        };
        self.list(&self.sibling(".", DRAFT)).into_iter().rev().filter_map(open).collect()
    }

    /// The note of when its tokens were first seen, which is empty if it cannot be read.
    pub fn note(&self) -> Vec<u8> {
        self.read(&self.sibling("", SEEN)).ok().flatten().map(|it| it.bytes).unwrap_or_default()
    }

    /// Overwrites the note, if that can be done. Every note must be as long as the last.
    pub fn set_note(&self, note: &[u8]) {
        let name = self.sibling("", SEEN);
        if let Some(mut file) =
            self.folder.create(&name).ok().or_else(|| self.folder.open_own(&name))
        {
            _ = file.write_all(note);
        }
    }

    fn sync_folder(&self) -> Result<()> {
        self.folder.sync().map_err(|cause| Error::file("sync", &self.path, cause))
    }

    /// This folder, as the place for what belongs to `file` but is not kept beside it.
    pub fn for_file(self, file: &Path) -> Self {
        Self { name: format!("file-{}", user_file::id_of(file)).into(), ..self }
    }
}
