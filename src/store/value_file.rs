//! A value in a file, and the drafts beside it.
//!
//! A new value is written to a draft, synced, and renamed over the old one. A draft that is not
//! adopted is renamed aside, since it may hold the only copy of a token.

mod draft;
mod first_seen;
mod stored;
mod user_file;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

pub(crate) use self::draft::Draft;
pub(crate) use self::first_seen::Part;
pub use self::stored::MAX_VALUE_BYTES;
pub(crate) use self::stored::Stored;
pub(super) use self::stored::read_value;
use crate::error::{Error, Result};
use crate::os::{self, ValueFolder};

/// The room set aside for a draft, on top of twice the size of the old value.
const HEADROOM: u64 = 64 << 10;

const RECEIPT: &str = ".receipt";

/// Where a value is kept: a folder, and the name of the value's file in it.
pub(crate) struct ValueFile {
    folder: ValueFolder,
    path: PathBuf,
    name: OsString,
    /// The value's file, if a draft is to be copied into it and not renamed over it.
    in_place: Option<PathBuf>,
    /// Where a caller that reached the value by another way may have left a draft.
    others: Vec<ValueFile>,
}

impl ValueFile {
    /// `open` opens the folder at `path`, given the name of the value's file.
    pub(super) fn new(
        path: PathBuf,
        name: OsString,
        open: impl FnOnce(&OsStr) -> io::Result<ValueFolder>,
    ) -> Result<Self> {
        let folder = open(&name).map_err(|cause| Error::file("open", &path, cause))?;
        Ok(Self { folder, path, name, in_place: None, others: Vec::new() })
    }

    /// Has it look for drafts beside the value at `path` too, if that folder is there.
    fn look_also_at(&mut self, path: &Path) {
        let other = path.parent().zip(path.file_name()).and_then(|(folder, name)| {
            Self::new(folder.into(), name.into(), |name| ValueFolder::open(folder, name)).ok()
        });
        self.others.extend(other.map(|other| Self { in_place: self.in_place.clone(), ..other }));
    }

    /// Has it look for drafts under the same lease in these stores too.
    #[cfg(feature = "postgres")]
    pub(super) fn also_in(mut self, stores: impl Iterator<Item = PathBuf>) -> Self {
        let within = Path::new(self.path.file_name().unwrap_or_default()).join(&self.name);
        stores.for_each(|store| self.look_also_at(&store.join(&within)));
        self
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
        names.sort();
        names
    }

    /// Starts the draft of a successor to `old`, with room set aside for it.
    pub fn draft(&self, fence: u64, old: Option<&Stored>) -> Result<Draft<'_>> {
        self.clear_receipt();
        self.leave_word_of_drafts();
        let room = HEADROOM + 2 * old.map_or(0, |old| old.bytes.len() as u64);
        self.create(self.draft_name(fence, old), room).map_err(|cause| self.no_room(cause))
    }

    fn no_room(&self, cause: io::Error) -> Error {
        Error::file("make room for a new value in", &self.path, cause)
    }

    /// Makes the empty file that gets a byte if the command which writes the newest draft exits 0.
    pub fn receipt(&self) -> Result<File> {
        let file = self.folder.create(&self.sibling(".", RECEIPT));
        file.and_then(|file| os::reserve(&file, 1).map(|()| file))
            .map_err(|cause| self.no_room(cause))
    }

    pub fn has_receipt(&self) -> bool {
        self.read(&self.sibling(".", RECEIPT)).is_ok_and(|receipt| receipt.is_some())
    }

    /// Removes `receipt`, unless a later holder has put its own in its place.
    pub fn discard_receipt(&self, receipt: &File) {
        if os::is_at(receipt, &self.path.join(self.sibling(".", RECEIPT))) {
            self.clear_receipt();
        }
    }

    pub fn clear_receipt(&self) {
        self.folder.remove(&self.sibling(".", RECEIPT));
    }

    fn draft_name(&self, fence: u64, old: Option<&Stored>) -> OsString {
        self.sibling(".", &format!(".draft-{fence}-after-{}", Stored::version(old)))
    }

    fn create(&self, name: OsString, room: u64) -> io::Result<Draft<'_>> {
        let draft = Draft { value_file: self, file: self.folder.create(&name)?, name };
        os::reserve(&draft.file, room).inspect_err(|_| draft.discard())?;
        Ok(draft)
    }

    /// Keeps `bytes` in a new private file here, or else in the temporary folder, which may be on a
    /// disk that is not full.
    pub fn keep(&self, bytes: &[u8]) -> Option<PathBuf> {
        [self.path.clone(), std::env::temp_dir()].iter().find_map(|folder| {
            let name = self.sibling("", &format!(".kept-{}", Uuid::new_v4().simple()));
            let mut file = os::create_private(&folder.join(&name)).ok()?;
            let written = file.write_all(bytes).and_then(|()| os::sync_file(&file));
            written.inspect_err(|_| _ = std::fs::remove_file(folder.join(&name))).ok()?;
            Some(folder.join(name))
        })
    }

    /// Whether a draft or a rescued output is here. It may hold the only token that works.
    pub fn has_copies(&self) -> bool {
        let is_copy = |name: &str| name.contains(".draft-") || name.contains(".kept-");
        self.folder.names().any(|name| is_copy(&name.to_string_lossy()))
    }

    /// Drafts that earlier holders left behind: all that are here, newest first, and those in other
    /// folders that are known to be this value's. That is shown by the `old` value that they
    /// follow, or if there is none by the fence of the lease's `previous` run.
    pub fn leftovers(&self, old: Option<&Stored>, previous: Option<u64>) -> Vec<Draft<'_>> {
        let is_ours = |draft: &Draft<'_>| match old {
            Some(_) => draft.follows(old),
            None => {
                previous.is_some_and(|fence| draft.name == draft.value_file.draft_name(fence, old))
            }
        };
        let elsewhere = self.others.iter().flat_map(Self::drafts).filter(is_ours);
        self.drafts().into_iter().chain(elsewhere).collect()
    }

    fn drafts(&self) -> Vec<Draft<'_>> {
        let open = |name: OsString| {
            Some(Draft { value_file: self, file: self.folder.open_own(&name)?, name })
        };
        self.list(&self.sibling(".", ".draft-")).into_iter().rev().filter_map(open).collect()
    }
}
