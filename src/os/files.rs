//! Facts about files, in the form that they have on every system.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::error::{Error, Result};

/// The environment variable by which a user vouches for a filesystem.
const ASSUME_LOCAL: &str = "TENURE_ASSUME_LOCAL";

/// As many symlinks as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Tells one file from every other that exists at the same time.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct FileId {
    pub(super) device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileInfo {
    pub id: FileId,
    /// How many names it has. An open file that has been deleted has none.
    pub links: u64,
    pub size: u64,
}

/// What is at a path, or behind an open file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub kind: FileKind,
    pub id: FileId,
    pub links: u64,
    /// When it was created, in Unix nanoseconds, if the filesystem keeps that.
    pub born: Option<i64>,
    /// When it was last written, in Unix nanoseconds.
    pub modified: i64,
    pub is_mount_point: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    File,
    Folder,
    Symlink,
    /// A device, a FIFO or a socket.
    #[cfg_attr(windows, allow(dead_code))]
    Special,
}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotFound, StaleNetworkFileHandle};
    match result {
        Err(cause) if matches!(cause.kind(), NotFound | StaleNetworkFileHandle) => Ok(None),
        result => result.map(Some),
    }
}

/// Makes `folder` and those above it, and returns the ones that were missing. They follow the umask.
pub(crate) fn create_folders(folder: &Path) -> io::Result<Vec<&Path>> {
    let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.is_dir();
    let missing: Vec<_> = folder.ancestors().take_while(is_missing).collect();
    for folder in missing.iter().rev() {
        match std::fs::create_dir(folder) {
            Ok(()) => super::backend::give_to_owner_of_folder(folder),
            Err(_) if folder.is_dir() => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(missing)
}

/// What a file is opened for.
#[derive(Clone, Copy)]
pub(crate) enum Open {
    Read,
    ReadWrite,
    Append,
}

pub(crate) fn modified(metadata: &Metadata) -> Timestamp {
    metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default()
}

/// An error for a file that opened, but is not what it should be.
pub(crate) fn file_error(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault)
}

/// Refuses a store on a `shared` kind of filesystem, unless the user vouches for it.
pub(super) fn admit_filesystem(store: &Path, shared: Option<&str>) -> Result<()> {
    let is_vouched_for = || std::env::var_os(ASSUME_LOCAL).is_some_and(|it| it == "1");
    let Some(kind) = shared else { return Ok(()) };
    if ["exfat", "vfat", "msdos"].contains(&kind) {
        let store = store.display();
        return Err(Error::unsafe_store(format_args!(
            "the store {store} is on {kind}, which cannot hold the FIFOs that it needs; use a folder on another filesystem"
        )));
    } else if is_vouched_for() {
        return Ok(());
    }
    Err(Error::unsafe_store(format_args!(
        "the store {} is on a filesystem that is not known to be local ({kind}), where two could hold \
         a lease at once; use a local folder or a postgres:// URL, or set {ASSUME_LOCAL}=1 if every \
         caller reaches it through this one mount",
        store.display()
    )))
}

/// The absolute path that a write to `path` would go to, whether or not a file is there yet.
pub(crate) fn follow_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut target = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(link) = target.read_link() else { break };
        target.pop();
        target.push(link);
    }
    Ok(target)
}

/// Whether a disk has no block or no inode left for this user.
pub(crate) fn is_full(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
