//! What tells one file from another.

use std::fs::Metadata;
use std::io;

use jiff::Timestamp;
use rustix::fs::{FileType, Stat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileInfo {
    pub id: FileId,
    pub kind: FileType,
    pub links: u64,
    pub size: u64,
}

impl From<Stat> for FileInfo {
    #[allow(clippy::unnecessary_cast, reason = "these fields differ in type between platforms")]
    fn from(stat: Stat) -> Self {
        Self {
            id: FileId { device: stat.st_dev as u64, inode: stat.st_ino as u64 },
            kind: FileType::from_raw_mode(stat.st_mode),
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
        }
    }
}

pub(crate) fn modified(metadata: &Metadata) -> Timestamp {
    metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default()
}

/// Whether only its owner has access to it.
#[cfg(feature = "postgres")]
pub(crate) fn is_private(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(metadata) & 0o077 == 0
}

/// An error for a file that opened, but is not what it should be.
pub(crate) fn file_error(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault)
}
