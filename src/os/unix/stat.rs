//! What both systems say of a file and of a process.

use rustix::fs::FileType;

use crate::core::Process;
use crate::os::files::{FileId, FileInfo};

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
