//! Hearing of changes in folders.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::windows::io::OwnedHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem::{
    FILE_ACTION_MODIFIED, FILE_ACTION_REMOVED, FILE_ACTION_RENAMED_OLD_NAME, FILE_FLAG_OVERLAPPED,
    FILE_LIST_DIRECTORY, FILE_NOTIFY_CHANGE_DIR_NAME, FILE_NOTIFY_CHANGE_FILE_NAME,
    FILE_NOTIFY_CHANGE_LAST_WRITE, ReadDirectoryChangesW,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};

use super::event;
use super::file::Opening;
use super::handle::{check, raw};
use super::user_file::is_at;
use super::wait::Source;

/// The key of the first folder.
const ROOT: i32 = 0;

/// Reports which of some folders have had their contents changed. One watch on the first covers those
/// in it, so no handle keeps them from being removed.
pub(crate) struct FolderWatch {
    root: Option<Watched>,
    /// Set when the read is complete.
    event: OwnedHandle,
    /// Those of the other folders, by name.
    keys: BTreeMap<String, i32>,
    last_key: i32,
}

/// A folder with a read of its changes under way.
struct Watched {
    path: PathBuf,
    folder: File,
    /// A box, which the system writes to until the read is complete.
    read: *mut Read,
    is_reading: bool,
}

struct Read {
    state: OVERLAPPED,
    buffer: [u32; 16 << 10],
}

// SAFETY: it owns what it points to, and any thread may finish a read.
unsafe impl Send for Watched {}
// SAFETY: nothing is done through a shared reference.
unsafe impl Sync for Watched {}

impl Watched {
    fn begin(&mut self, event: &OwnedHandle) -> io::Result<()> {
        let kinds = FILE_NOTIFY_CHANGE_FILE_NAME
            | FILE_NOTIFY_CHANGE_DIR_NAME
            | FILE_NOTIFY_CHANGE_LAST_WRITE;
        // SAFETY: no read is under way, and the box is not freed until this one is complete.
        check(unsafe {
            let Read { state, buffer } = &mut *self.read;
            *state = OVERLAPPED { hEvent: raw(event), ..OVERLAPPED::default() };
            let (folder, size, start) =
                (raw(&self.folder), size_of_val(buffer), buffer.as_mut_ptr());
            ReadDirectoryChangesW(
                folder,
                start.cast(),
                size as u32,
                1,
                kinds,
                null_mut(),
                state,
                None,
            )
        })?;
        self.is_reading = true;
        Ok(())
    }

    /// Waits for the read to be complete. Returns each action and its path, unless some were lost.
    fn finish(&mut self) -> Option<Vec<(u32, String)>> {
        let mut length = 0;
        self.is_reading = false;
        // SAFETY: the buffer is looked at only once the system has done with it.
        let mut rest = unsafe {
            let state = &raw const (*self.read).state;
            check(GetOverlappedResult(raw(&self.folder), state, &mut length, 1)).ok()?;
            let buffer = &raw const (*self.read).buffer;
            std::slice::from_raw_parts(buffer.cast::<u16>(), length as usize / 2)
        };
        // Each entry is the offset of the next, an action, the length of a name and that name.
        let mut names = Vec::new();
        loop {
            let (&[next, _, action, _, length, _], name) = rest.split_first_chunk()?;
            names.push((
                action.into(),
                String::from_utf16_lossy(name.get(..usize::from(length) / 2)?),
            ));
            if next == 0 {
                return Some(names);
            }
            rest = rest.get(usize::from(next) / 2..)?;
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if self.is_reading {
            // SAFETY: the state is that of the read under way.
            unsafe { CancelIoEx(raw(&self.folder), &raw const (*self.read).state) };
            self.finish();
        }
        // SAFETY: it came from a box, and no read is under way.
        drop(unsafe { Box::from_raw(self.read) });
    }
}

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self { root: None, event: event::unnamed()?, keys: BTreeMap::new(), last_key: ROOT })
    }

    /// Returns the key that changes to `path` are reported under. Every folder but the first must be
    /// in the first.
    pub fn add(&mut self, path: &Path) -> io::Result<i32> {
        let usual = Opening::EXAMINE.through_links();
        let access = usual.access | FILE_LIST_DIRECTORY;
        let folder =
            Opening { access, flags: usual.flags | FILE_FLAG_OVERLAPPED, ..usual }.open(path)?;
        if self.root.is_some() {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            self.last_key = self.last_key.wrapping_add(1).max(ROOT + 1);
            return Ok(*self.keys.entry(name).or_insert(self.last_key));
        }
        let read = Box::into_raw(Box::new(Read { state: OVERLAPPED::default(), buffer: [0; _] }));
        let root = Watched { path: path.into(), folder, read, is_reading: false };
        self.root.insert(root).begin(&self.event).map(|()| ROOT)
    }

    /// Ready when there are changes to take.
    pub fn source(&self) -> Option<Source<'_>> {
        Some(Source::of(&self.event))
    }

    /// Each changed folder's key with the name of the entry, or `None` if anything may have changed.
    /// The name is empty if the folder itself has gone.
    pub fn take(&mut self) -> Option<Vec<(i32, String)>> {
        let Some(root) = self.root.as_mut().filter(|_| event::is_set(&self.event)) else {
            return Some(Vec::new());
        };
        let reported = root.is_reading.then(|| root.finish()).flatten();
        if root.begin(&self.event).is_err() || !is_at(&root.folder, &root.path) {
            return Some(vec![(ROOT, String::new())]);
        }
        let mut changes = Vec::new();
        for (action, path) in reported? {
            match (path.split_once('\\'), action) {
                (Some((folder, name)), _) => {
                    changes.extend(self.keys.get(folder).map(|key| (*key, name.into())));
                }
                (None, FILE_ACTION_MODIFIED) => {}
                (None, FILE_ACTION_REMOVED | FILE_ACTION_RENAMED_OLD_NAME) => {
                    changes.extend(self.keys.remove(&path).map(|key| (key, String::new())));
                }
                (None, _) => changes.push((ROOT, path)),
            }
        }
        Some(changes)
    }
}
