//! What is known about a path, which is kept in one hidden file beside it.
//!
//! Those who use the path lock that record shared, and a builder locks it exclusively.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::lock::FileLock;
use super::staging::{EXCLUSIVE, PREFIX, folder_of, unseal_all};
use super::tree::is_idle;
use super::wait::{Blockers, holder_of_file};
use crate::core::{Digest, HolderInfo, Obstacle, Place, format_duration, is_default, span};
use crate::error::{Error, Hint, Result};
use crate::os::{self, Entry, FileKind, LockFile, LockKind, LockMode};

const VERSION: u64 = 1;

/// Ends the name of a record, and is the whole name of one inside a mount point.
const SUFFIX: &str = ".tenure";

/// A longer name is hashed to name its record.
const LONGEST_NAME: usize = 200;

/// A record is padded to this, so that one write replaces it whole and a later one needs no room.
const SIZE: usize = 2048;

pub(super) const SHARED: LockMode = LockMode { is_exclusive: false, kind: LockKind::Own };

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PathRecord {
    pub version: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: State,
    /// A build in place found an empty folder there, which is emptied and never removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_folder: bool,
    /// Who is building it, or was when it died.
    #[serde(default, skip_serializing_if = "is_default")]
    pub builder: Option<Builder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    /// We have put nothing at the path.
    #[default]
    Unknown,
    /// What is at the path is ours, and matches no key.
    Unfinished,
    Made(Made, Identity),
    /// The record cannot be read.
    Damaged,
}

/// The build that made a path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Made {
    /// The hash of its key alone.
    pub key: Option<Digest>,
    /// When it was called for, in Unix microseconds.
    pub began: i64,
    pub boot: Uuid,
}

/// Tells what was made from something that was put at the same path later. Each pair is an inode
/// number and a time of birth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    path: (u64, Option<i64>),
    /// That of the record itself. If it differs, both were copied, as into an image.
    record: (u64, Option<i64>),
    modified: i64,
}

impl Identity {
    pub fn of(path: &Entry, record: &Entry) -> Self {
        let pair = |entry: &Entry| (entry.id.inode, entry.born);
        Self { path: pair(path), record: pair(record), modified: path.modified }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Builder {
    /// That of its staging.
    pub tag: String,
    pub pid: u32,
    pub place: Option<Place>,
    pub host: String,
    /// In Unix microseconds.
    pub since: i64,
    pub in_place: bool,
    /// That of its lease, if it has one.
    pub fence: Option<u64>,
    /// When the TTL of that lease runs out unless it is renewed, in Unix microseconds.
    pub expires: Option<i64>,
}

impl Builder {
    pub fn blockers(&self) -> Blockers {
        let Self { pid, host, .. } = self;
        let since = Timestamp::from_microsecond(self.since).unwrap_or_default();
        let age = format_duration(span(since, os::now().wall));
        Blockers {
            obstacle: Obstacle(format!("being built by pid {pid} on {host} for {age}")),
            holders: vec![HolderInfo { since, host: Some(host.clone()), ..holder_of_file(*pid) }],
        }
    }
}

impl PathRecord {
    pub fn of(state: State) -> Self {
        Self { state, ..Self::default() }
    }

    /// An empty file is a record that says nothing.
    pub fn read(file: &LockFile) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let mut bytes = [0; SIZE];
        let length = os::read_start(file.file(), &mut bytes);
        let length = length.map_err(|cause| Error::file("read", file.path(), cause))?;
        let text = bytes[..length].trim_ascii_end();
        match serde_json::from_slice::<Self>(text) {
            Ok(record) if record.version == VERSION => Ok(record),
            _ if text.is_empty() => Ok(Self::default()),
            _ => match serde_json::from_slice(text) {
                Ok(Versioned { version }) if version > VERSION => {
                    Err(Error::newer_format(file.path().display(), version))
                }
                _ => Ok(Self::of(State::Damaged)),
            },
        }
    }

    pub fn is_blank(&self) -> bool {
        self.state == State::Unknown && self.builder.is_none()
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&Self { version: VERSION, ..self.clone() })?;
        bytes.resize(SIZE - 1, b' ');
        bytes.push(b'\n');
        os::write_all_at(file, &bytes, 0)
    }
}

/// A record that is open for a builder or a remover. One that says nothing when they let go of it is removed.
#[derive(Debug)]
pub(super) struct OpenRecord {
    pub file: LockFile,
    /// False if a builder that is being passed has the lock.
    pub is_locked: bool,
}

impl Drop for OpenRecord {
    fn drop(&mut self) {
        if self.is_locked
            && self.file.mode().is_exclusive
            && PathRecord::read(&self.file).is_ok_and(|record| record.is_blank())
            && self.file.if_current().is_ok_and(|current| current.is_some())
        {
            _ = os::remove_open(self.file.path());
        }
    }
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Found {
    Missing,
    /// An empty folder that we did not make so.
    Empty,
    /// A file, or a folder with contents, that we did not put there.
    Foreign,
    /// The same, or perhaps half of a build: its record cannot be read.
    Unexplained,
    /// Ours, and not known to be whole or to match any key.
    Unfinished,
    Made(Made),
}

/// A path, and where its record is.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    /// Absolute, and no symlink.
    pub(super) path: Arc<Path>,
    pub(super) record: Arc<Path>,
    /// What was there when the site was found.
    pub(super) entry: Option<Entry>,
}

impl Site {
    pub fn of(given: &Path) -> Result<Self> {
        if given.as_os_str().is_empty() {
            return Err(Error::invalid("the path to make is empty"));
        }
        let failed = |cause| Error::file("look for", given, cause);
        let mut path: PathBuf = std::path::absolute(given).map_err(failed)?.components().collect();
        let mut entry = os::if_found(os::examine(&path, false)).map_err(failed)?;
        if entry.is_some_and(|it| it.kind == FileKind::Symlink || path.file_name().is_none()) {
            let real = path.canonicalize().or_else(|_| os::follow_symlinks(&path));
            path = real.map_err(failed)?.components().collect();
            entry = os::if_found(os::examine(&path, true)).map_err(failed)?;
        }
        let record = match (entry, path.file_name()) {
            (Some(Entry { kind: FileKind::Special, .. }), _) => {
                return Err(cannot_replace(given, "is neither a file nor a folder"));
            }
            (Some(Entry { kind: FileKind::Folder, is_mount_point: true, .. }), _) => {
                path.join(SUFFIX)
            }
            (_, Some(name)) => path.with_file_name(record_name(name)),
            (_, None) => return Err(cannot_replace(given, "has no name of its own")),
        };
        Ok(Self { path: path.into(), record: record.into(), entry })
    }

    /// The site whose record would be called `name` in `folder`.
    pub(super) fn of_record(folder: &Path, name: &OsStr) -> Option<Self> {
        let own = name.as_encoded_bytes().strip_prefix(b".")?.strip_suffix(SUFFIX.as_bytes())?;
        let (path, record) = (folder.join(os::os_string(own.into())), folder.join(name));
        Some(Self { path: path.into(), record: record.into(), entry: None })
    }

    /// The lock that keeps its users and its builders out, if it has a record.
    pub fn exclusive_lock(&self) -> Option<FileLock> {
        self.record.exists().then(|| FileLock::in_mode(&self.record, EXCLUSIVE))
    }

    /// The folder of its hidden files.
    pub fn folder(&self) -> &Path {
        folder_of(&self.record)
    }

    /// Whether a lock on `file`, which says `record`, keeps others out. If that names a builder, someone
    /// who saw it alive may be about to put a new record in its place, and is fenced first.
    pub(super) fn secure(&self, file: &LockFile, record: &PathRecord) -> Result<bool> {
        if record.builder.is_none() {
            return Ok(true);
        }
        let current = unseal_all(&self.path, self.folder()).and_then(|()| file.if_current());
        current.map(|it| it.is_some()).map_err(|cause| self.error("lock", cause))
    }

    /// Whether neither the path nor its record has changed for a day.
    pub(super) fn is_idle(&self) -> bool {
        is_idle(&self.record) && is_idle(&self.path)
    }

    pub(super) fn is_mount_point(&self) -> bool {
        self.entry.is_some_and(|entry| entry.is_mount_point)
    }

    /// Refuses a path that no rename could ever replace.
    pub fn check_replaceable(&self) -> Result<()> {
        let Ok(present) = self.path.metadata() else { return Ok(()) };
        if self.is_mount_point() {
            let error = cannot_replace(&self.path, "is a mount point");
            Err(if present.is_dir() { error.with_hint(Hint::NeedsInPlace) } else { error })
        } else if os::can_rename_over(&self.path, &present, self.folder()) {
            Ok(())
        } else {
            Err(cannot_replace(&self.path, "is protected from this user"))
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn examine(&self) -> Result<Option<Entry>> {
        os::if_found(os::examine(&self.path, false)).map_err(|cause| self.error("look for", cause))
    }

    pub(super) fn error(&self, verb: &str, cause: io::Error) -> Error {
        Error::file(verb, &self.path, cause)
    }

    /// The names in the folder at the path, apart from ours and the filesystem's.
    pub(super) fn contents(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        let is_content = |name: &OsString| {
            let is_ours = name == SUFFIX || name.as_encoded_bytes().starts_with(PREFIX.as_bytes());
            !self.is_mount_point() || !(is_ours || name == "lost+found")
        };
        let names = self.path.read_dir()?.map(|entry| entry.map(|entry| entry.file_name()));
        Ok(names.filter(move |name| name.as_ref().map_or(true, is_content)))
    }

    pub(super) fn is_empty_folder(&self, entry: &Entry) -> Result<bool> {
        if entry.kind != FileKind::Folder {
            return Ok(false);
        }
        match os::if_found(self.contents().and_then(|mut names| names.next().transpose())) {
            Ok(first) => Ok(first.flatten().is_none()),
            // One that is closed to us is not ours to call empty.
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            Err(cause) => Err(self.error("list", cause)),
        }
    }

    /// What `present` is, given the state in its record and the entry of that `record`.
    pub(super) fn judge(
        &self,
        present: Option<Entry>,
        state: State,
        record: Option<&Entry>,
    ) -> Result<Found> {
        let Some(present) = present else { return Ok(Found::Missing) };
        let unless_empty = match (state, record) {
            (State::Unfinished, _) => return Ok(Found::Unfinished),
            (State::Made(made, then), Some(record)) => {
                let now = Identity::of(&present, record);
                if (now.path, now.modified) == (then.path, then.modified) {
                    return Ok(Found::Made(made));
                }
                let is_another = now.record == then.record && now.path != then.path;
                if is_another && os::keeps_identity(self.folder()) {
                    Found::Foreign
                } else {
                    Found::Made(made)
                }
            }
            (State::Damaged, _) => Found::Unexplained,
            _ => Found::Foreign,
        };
        Ok(if self.is_empty_folder(&present)? { Found::Empty } else { unless_empty })
    }

    /// What is there, for a caller that takes no lock and writes nothing. `None` if that is changing.
    pub fn glance(&self) -> Result<Option<Found>> {
        let Some(before) = self.entry else { return Ok(Some(Found::Missing)) };
        let failed = |cause| Error::file("read", &self.record, cause);
        let file = os::if_found(LockFile::open(&self.record, SHARED, false)).map_err(failed)?;
        let record = file.as_ref().map(PathRecord::read).transpose()?.unwrap_or_default();
        let entry = file.map(|file| file.entry()).transpose().map_err(failed)?;
        let found = self.judge(Some(before), record.state, entry.as_ref())?;
        let is_same = |now: Entry| (now.id, now.born) == (before.id, before.born);
        Ok(self.examine()?.is_some_and(is_same).then_some(found))
    }
}

fn cannot_replace(path: &Path, why: &str) -> Error {
    Error::invalid(format_args!("{} {why}, so it cannot be replaced", path.display()))
}

fn record_name(name: &OsStr) -> OsString {
    if name.len() > LONGEST_NAME {
        let hash = Uuid::new_v5(&Uuid::nil(), name.as_encoded_bytes());
        return format!("{PREFIX}{}.json", hash.simple()).into();
    }
    [".".as_ref(), name, SUFFIX.as_ref()].into_iter().collect()
}
