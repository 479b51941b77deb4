//! Hearing of changes in a store's folders.
//!
//! kqueue says that a folder's entries have changed, but not which, and nothing of writes to the
//! files in it. So each folder is compared with its last listing, and its record is watched by
//! itself. That takes two descriptors for a lease. When they run short, a timer takes over.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use rustix::event::kqueue::VnodeEvents as On;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::kqueue::Queue;
use crate::os::backend::record_file::RecordFile;
use crate::os::backend::wait::Source;

/// Opens a file only to hear of it, which does not keep its volume from being ejected.
const TO_WATCH: OFlags = OFlags::from_bits_retain(libc::O_EVTONLY.cast_unsigned())
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

/// Reports which of some folders have had their entries or their record changed.
pub(crate) struct FolderWatch {
    /// `None` once the caller must look on a timer.
    queue: Option<Queue>,
    keys: BTreeMap<PathBuf, i32>,
    next_key: i32,
    folders: BTreeMap<i32, Watched>,
}

struct Watched {
    path: PathBuf,
    fd: OwnedFd,
    record: Option<OwnedFd>,
    /// Names with their inodes.
    entries: BTreeSet<(OsString, u64)>,
}

/// In the queue a folder goes by twice its key, and its record by the next number.
fn tag(key: i32, is_record: bool) -> usize {
    key as usize * 2 + usize::from(is_record)
}

impl Watched {
    fn new(queue: &Queue, key: i32, path: &Path, fd: OwnedFd) -> io::Result<Self> {
        queue.add_file(fd.as_fd(), On::WRITE | On::DELETE | On::REVOKE, tag(key, false))?;
        let mut folder = Self { path: path.into(), fd, record: None, entries: BTreeSet::new() };
        folder.catch_up(queue, key).map(|_| folder)
    }

    /// Watches the file that is the record now, and returns the entries that may have changed.
    fn catch_up(&mut self, queue: &Queue, key: i32) -> io::Result<BTreeSet<String>> {
        let flags = TO_WATCH | OFlags::NOFOLLOW;
        self.record = match rustix::fs::openat(&self.fd, RecordFile::NAME, flags, Mode::empty()) {
            Err(Errno::NOENT) => None,
            opened => Some(opened?),
        };
        if let Some(record) = &self.record {
            queue.add_file(
                record.as_fd(),
                On::WRITE | On::EXTEND | On::ATTRIBUTES,
                tag(key, true),
            )?;
        }
        let entries = match std::fs::read_dir(&self.path) {
            // Word of its removal is on the way.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => BTreeSet::new(),
            listed => listed?.flatten().map(|entry| (entry.file_name(), entry.ino())).collect(),
        };
        let before = std::mem::replace(&mut self.entries, entries);
        let changed = before.symmetric_difference(&self.entries);
        let changed = changed.map(|(name, _)| name.to_string_lossy().into_owned());
        // The record always counts, since a write to it just now may have met neither watch.
        Ok(changed.chain([RecordFile::NAME.into()]).collect())
    }
}

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        let queue = Queue::new().ok();
        Ok(Self { queue, keys: BTreeMap::new(), next_key: 0, folders: BTreeMap::new() })
    }

    /// Returns the key that changes to `folder` are reported under.
    pub fn add(&mut self, folder: &Path) -> io::Result<i32> {
        let fd = rustix::fs::open(folder, TO_WATCH | OFlags::DIRECTORY, Mode::empty())?;
        let key = *self.keys.entry(folder.into()).or_insert_with(|| {
            self.next_key += 1;
            self.next_key
        });
        match self.queue.as_ref().map(|queue| Watched::new(queue, key, folder, fd)) {
            Some(Ok(watched)) => _ = self.folders.insert(key, watched),
            Some(Err(_)) | None => self.leave_to_timer(),
        }
        Ok(key)
    }

    fn leave_to_timer(&mut self) {
        self.queue = None;
        self.folders.clear();
    }

    /// Ready when there are changes to take. Without one, the caller must look on a timer.
    pub fn source(&self) -> Option<Source<'_>> {
        self.queue.as_ref().map(|queue| Source(queue.fd()))
    }

    /// Each changed folder's key with the name of the entry, which is empty if the folder itself has
    /// gone. `None` if anything may have changed.
    pub fn take(&mut self) -> Option<Vec<(i32, String)>> {
        self.changes().or_else(|| {
            self.leave_to_timer();
            None
        })
    }

    fn changes(&mut self) -> Option<Vec<(i32, String)>> {
        let (queue, mut changes) = (self.queue.as_ref()?, Vec::new());
        for (tagged, what) in queue.take().ok()? {
            let key = (tagged / 2) as i32;
            let Some(folder) = self.folders.get_mut(&key) else { continue };
            if tagged == tag(key, true) {
                changes.push((key, RecordFile::NAME.into()));
            } else if what.intersects(On::DELETE | On::REVOKE) {
                self.keys.remove(&folder.path);
                self.folders.remove(&key);
                changes.push((key, String::new()));
            } else {
                changes.extend(folder.catch_up(queue, key).ok()?.into_iter().map(|it| (key, it)));
            }
        }
        Some(changes)
    }
}
