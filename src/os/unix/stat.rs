//! What both systems say of a file and of a process.

use rustix::fs::FileType;

use crate::core::Process;
use crate::os::files::{Entry, FileId, FileInfo, FileKind};

/// A live process. A zombie is not one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProcessEntry {
    pub process: Process,
    pub parent: u32,
    /// The start of an orphan's former parent, where the system remembers it and starts are unique.
    pub lost_parent: Option<u64>,
    pub stopped: bool,
}

#[allow(clippy::unnecessary_cast, reason = "these fields differ in type between platforms")]
pub(super) fn from_stat(stat: rustix::fs::Stat) -> (FileInfo, FileType) {
    let id = FileId { device: stat.st_dev as u64, inode: stat.st_ino as u64 };
    let info = FileInfo { id, links: stat.st_nlink as u64, size: stat.st_size as u64 };
    (info, FileType::from_raw_mode(stat.st_mode))
}

pub(super) fn kind_of(kind: FileType) -> FileKind {
    match kind {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Folder,
        FileType::Symlink => FileKind::Symlink,
        _ => FileKind::Special,
    }
}

pub(super) fn nanos(seconds: i64, nanos: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(nanos)
}

/// What `stat` tells, which is not when a file was born or whether it is a mount point.
#[allow(clippy::unnecessary_cast, reason = "these fields differ in type between platforms")]
pub(super) fn entry_from_stat(stat: rustix::fs::Stat) -> Entry {
    let (FileInfo { id, links, .. }, kind) = from_stat(stat);
    let modified = nanos(stat.st_mtime as i64, stat.st_mtime_nsec as i64);
    Entry { kind: kind_of(kind), id, links, born: None, modified, is_mount_point: false }
}

/// Whether a folder is on another device than the one above it.
pub(super) fn is_on_own_device(folder: &Entry, path: &std::path::Path) -> bool {
    let above = || rustix::fs::stat(path.join("..")).map(from_stat);
    folder.kind == FileKind::Folder && above().is_ok_and(|(it, _)| it.id.device != folder.id.device)
}
