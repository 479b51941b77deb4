//! Hearing of changes in folders.

use std::fs::File;
use std::io;
use std::os::windows::io::OwnedHandle;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_OVERLAPPED, FILE_LIST_DIRECTORY, FILE_NOTIFY_CHANGE_DIR_NAME,
    FILE_NOTIFY_CHANGE_FILE_NAME, FILE_NOTIFY_CHANGE_LAST_WRITE, ReadDirectoryChangesW,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};

use super::event;
use super::file::Opening;
use super::handle::{check, raw};
use super::user_file::is_at;
use super::wait::Source;

/// Reports which of some folders have had their contents changed.
pub(crate) struct FolderWatch {
    folders: Vec<Watched>,
    /// For each of the folders, the event that is set when its read is complete.
    events: Vec<OwnedHandle>,
    last_key: i32,
}

/// A folder with a read of its changes under way.
struct Watched {
    key: i32,
    path: PathBuf,
    folder: File,
    /// A box, which the system writes to until the read is complete.
    read: *mut Read,
    is_reading: bool,
}

struct Read {
    state: OVERLAPPED,
    buffer: [u32; 1024],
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
                0,
                kinds,
                null_mut(),
                state,
                None,
            )
        })?;
        self.is_reading = true;
        Ok(())
    }

    /// Waits for the read to be complete. Returns the names that have changed, unless some were lost.
    fn finish(&mut self) -> Option<Vec<String>> {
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
            let (&[next, _, _, _, length, _], name) = rest.split_first_chunk()?;
            names.push(String::from_utf16_lossy(name.get(..usize::from(length) / 2)?));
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
        Ok(Self { folders: Vec::new(), events: Vec::new(), last_key: 0 })
    }

    /// Returns the key that changes to `path` are reported under.
    pub fn add(&mut self, path: &Path) -> io::Result<i32> {
        let is_it = |it: &&Watched| it.path == path && is_at(&it.folder, path);
        if let Some(known) = self.folders.iter().find(is_it) {
            return Ok(known.key);
        }
        let usual = Opening::EXAMINE.through_links();
        let (access, flags) =
            (usual.access | FILE_LIST_DIRECTORY, usual.flags | FILE_FLAG_OVERLAPPED);
        let (folder, event) = (Opening { access, flags, ..usual }.open(path)?, event::unnamed()?);
        let read =
            Box::into_raw(Box::new(Read { state: OVERLAPPED::default(), buffer: [0; 1024] }));
        self.last_key += 1;
        let mut watched =
            Watched { key: self.last_key, path: path.into(), folder, read, is_reading: false };
        watched.begin(&event)?;
        self.folders.push(watched);
        self.events.push(event);
        Ok(self.last_key)
    }

    /// Ready when there are changes to take.
    pub fn source(&self) -> Option<Source<'_>> {
        Some(Source(&self.events))
    }

    /// Each changed folder's key with the name of the entry, or `None` if anything may have changed.
    /// The name is empty if the folder itself has gone.
    pub fn take(&mut self) -> Option<Vec<(i32, String)>> {
        let (mut changes, mut is_complete) = (Vec::new(), true);
        for index in (0..self.folders.len()).rev() {
            let (watched, event) = (&mut self.folders[index], &self.events[index]);
            if !event::is_set(event) {
                continue;
            }
            let (key, names) = (watched.key, watched.finish());
            if watched.begin(event).is_ok() && is_at(&watched.folder, &watched.path) {
                is_complete &= names.is_some();
                changes.extend(names.into_iter().flatten().map(|name| (key, name)));
            } else {
                changes.push((key, String::new()));
                self.folders.swap_remove(index);
                self.events.swap_remove(index);
            }
        }
        is_complete.then_some(changes)
    }
}
