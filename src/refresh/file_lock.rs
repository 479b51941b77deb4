//! The lock that makes all who refresh one file take turns, whatever their lease, store or user.
//!
//! It is a `flock` on the file itself, the one thing that every symlink, hard link and bind mount of
//! it has in common. Until the file exists, and where a lock would keep its readers out, a lock file
//! beside it stands in. Saving usually puts a new file in the old one's place, so whoever gets the
//! lock must check that it is still current.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use crate::error::{Error, Result};
use crate::os;
use crate::store::ValueFile;

/// The file to lock. [`Request::flock`](crate::Request::flock) does the locking.
pub(super) struct FileLock {
    value: PathBuf,
    stand_in: Option<PathBuf>,
    /// Kept open so that no later file can have its inode number.
    opened: Arc<File>,
}

/// The files that are kept open. All in this process who wait for one share a descriptor.
static OPENED: Mutex<Vec<(PathBuf, Weak<File>)>> = Mutex::new(Vec::new());

/// An earlier descriptor of the file at `path`, or else the one that `open` gives.
fn shared<E>(path: &Path, open: impl FnOnce() -> Result<File, E>) -> Result<Arc<File>, E> {
    let mut all = os::lock(&OPENED);
    all.retain(|(_, file)| file.strong_count() > 0);
    let earlier = all.iter().rfind(|(other, _)| other == path).and_then(|(_, it)| it.upgrade());
    if let Some(earlier) = earlier.filter(|earlier| os::is_at(earlier, path)) {
        return Ok(earlier);
    }
    let file = Arc::new(open()?);
    all.push((path.into(), Arc::downgrade(&file)));
    Ok(file)
}

impl FileLock {
    pub fn choose(value: &Path) -> Result<Self> {
        if !os::LOCKS_BAR_READERS
            && let Ok(opened) = shared(value, || os::open_value(value).ok().flatten().ok_or(()))
        {
            return Ok(Self { value: value.into(), stand_in: None, opened });
        }
        let (folder, name) = ValueFile::locate(value)?;
        let name =
            [OsStr::new("."), name.as_os_str(), OsStr::new(".tenure-lock")].join(OsStr::new(""));
        let stand_in = folder.join(name);
        let opened = shared(&stand_in, || os::open_stand_in(&stand_in, true))
            .map_err(|cause| Error::file("keep a value in", value, cause))?;
        Ok(Self { value: value.into(), stand_in: Some(stand_in), opened })
    }

    pub fn path(&self) -> &Path {
        self.stand_in.as_ref().unwrap_or(&self.value)
    }

    /// Whether a caller that came now would lock the same file.
    pub fn is_current(&self) -> bool {
        self.is_in_place()
            && (self.stand_in.is_none() || os::LOCKS_BAR_READERS || !self.value.exists())
    }

    fn is_in_place(&self) -> bool {
        os::is_at(&self.opened, self.path())
    }
}

impl Drop for FileLock {
    /// Removes the stand-in unless someone holds it, who then does so in turn.
    fn drop(&mut self) {
        let Some(path) = &self.stand_in else { return };
        let Ok(file) = os::open_stand_in(path, false) else { return };
        self.opened = file.into();
        if self.opened.try_lock().is_ok() && self.is_in_place() {
            _ = fs::remove_file(path);
        }
    }
}
