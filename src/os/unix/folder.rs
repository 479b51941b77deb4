//! A folder in a store. Everything in it is reached through its descriptor, and no symlink is
//! followed.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::access::{Access, OPEN};
use super::platform;
use super::root::open_root;
use crate::error::{Error, Result};
use crate::os::files::{FileInfo, Open, file_error};

/// A folder that is this many nanoseconds older than a store was not made along with it.
const MADE_TOGETHER: i64 = 60_000_000_000;

pub(crate) struct Folder {
    pub(super) fd: OwnedFd,
    path: PathBuf,
    pub(super) access: Access,
    /// Why someone was taken to be at work without our being able to look.
    pub(super) doubt: Cell<Option<Errno>>,
    /// This descriptor has the lock that [`Folder::occupy`] takes.
    pub(super) is_ours: Cell<bool>,
}

fn flags_for(purpose: Open) -> OFlags {
    OPEN | match purpose {
        Open::Read => OFlags::RDONLY,
        Open::ReadWrite => OFlags::RDWR,
        Open::Append => OFlags::WRONLY | OFlags::APPEND,
    }
}

impl Folder {
    /// A file that [`Folder::occupy`] leaves, on systems where it needs one.
    pub const OCCUPANCY: &str = "occupied";

    fn new(fd: OwnedFd, path: PathBuf, access: Access) -> Self {
        Self { fd, path, access, doubt: Cell::new(None), is_ours: Cell::new(false) }
    }

    /// Opens a store's own folder, and refuses one that is not safe to use. Returns `None` if there
    /// is no such folder and `make` is false.
    pub fn open_store(path: &Path, make: bool) -> Result<Option<Self>> {
        Ok(open_root(path, make)?.map(|(fd, access)| Self::new(fd, path.into(), access)))
    }

    /// Returns `None` if there is no such folder in this one and `make` is false.
    pub fn subfolder(&self, name: &str, make: bool) -> Result<Option<Self>> {
        let found = |fd| Ok(Some(Self::new(fd, self.path.join(name), self.access)));
        let mut tries = 0;
        loop {
            match self.open_folder(name) {
                Ok(fd) => return found(fd),
                Err(Errno::NOENT) if make => {}
                Err(Errno::NOENT) => return Ok(None),
                Err(errno) => return Err(self.error("open", name, errno)),
            }
            match self.access.create_folder(self.fd.as_fd(), name.as_ref()) {
                Ok(fd) => return found(fd),
                Err(Errno::EXIST) => {}
                // Whoever erased the last folder of that name may have removed this one too.
                Err(Errno::NOENT) if tries < 100 => tries += 1,
                Err(errno) => return Err(self.error("create", name, errno)),
            }
        }
    }

    pub fn parent(&self) -> Result<Self> {
        let path = self.path.parent().unwrap_or(&self.path);
        let fd = self.open_folder("..").map_err(|errno| Error::file("open", path, errno))?;
        Ok(Self::new(fd, path.into(), self.access))
    }

    /// With "." as the name, it gives a descriptor that shares no lock with this one.
    pub(super) fn open_folder(&self, name: &str) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(&self.fd, name, OPEN | OFlags::DIRECTORY, Mode::empty())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether other users can write to it.
    pub fn is_shared(&self) -> bool {
        matches!(self.access, Access::Group(_))
    }

    pub fn error(&self, verb: &str, name: &str, cause: impl Into<io::Error>) -> Error {
        Error::file(verb, &self.path.join(name), cause)
    }

    /// Returns `None` if there is no such entry.
    pub fn info(&self, name: &str) -> Result<Option<FileInfo>> {
        match platform::info(&self.fd, name) {
            Ok((info, _)) => Ok(Some(info)),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(self.error("examine", name, errno)),
        }
    }

    /// Opens a regular file, or returns `None` if there is none of that name.
    pub fn file(&self, name: &str, purpose: Open) -> Result<Option<(File, FileInfo)>> {
        match rustix::fs::openat(&self.fd, name, flags_for(purpose), Mode::empty()) {
            Ok(file) => self.check_plain(file, name).map(Some),
            Err(Errno::NOENT) => Ok(None),
            Err(errno) => Err(self.error("open", name, errno)),
        }
    }

    fn check_plain(&self, file: OwnedFd, name: &str) -> Result<(File, FileInfo)> {
        let (info, kind) =
            platform::info(&file, "").map_err(|it| self.error("examine", name, it))?;
        // In a shared store, a hard link could aim our writes at a file that is not the store's.
        if kind != FileType::RegularFile || (info.links > 1 && self.access != Access::Private) {
            return Err(self.error("use", name, file_error("it is not a plain file; remove it")));
        }
        Ok((file.into(), info))
    }

    /// Opens a regular file, creating it if need be. Returns `None` if the folder itself is gone.
    pub fn file_or_new(&self, name: &str, purpose: Open) -> Result<Option<(File, FileInfo)>> {
        loop {
            if let Some(found) = self.file(name, purpose)? {
                return Ok(Some(found));
            }
            match self.create_file(name, purpose, self.access) {
                Ok(file) => return self.check_plain(file, name).map(Some),
                Err(Errno::EXIST) => {}
                Err(Errno::NOENT) => return Ok(None),
                Err(errno) => return Err(self.error("create", name, errno)),
            }
        }
    }

    /// [`Folder::file_or_new`] for a caller that cannot start again in a new folder.
    pub fn writable(&self, name: &str, purpose: Open) -> Result<(File, FileInfo)> {
        self.file_or_new(name, purpose)?.ok_or_else(|| self.error("create", name, Errno::NOENT))
    }

    /// Replaces `name` with a new file that no other user can read, even in a shared store.
    pub fn private_file(&self, name: &str) -> Result<File> {
        let access = if self.is_shared() { Access::Private } else { self.access };
        _ = self.remove(name);
        let created = self.create_file(name, Open::ReadWrite, access);
        created.map(File::from).map_err(|errno| self.error("create", name, errno))
    }

    fn create_file(&self, name: &str, purpose: Open, access: Access) -> Result<OwnedFd, Errno> {
        let flags = flags_for(purpose) | OFlags::CREATE | OFlags::EXCL;
        let make =
            |name: &OsStr| rustix::fs::openat(&self.fd, name, flags, Mode::RUSR | Mode::WUSR);
        access.create(self.fd.as_fd(), name.as_ref(), FileType::RegularFile, make)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let renamed = rustix::fs::renameat(&self.fd, from, &self.fd, to);
        renamed.map_err(|errno| self.error("replace", to, errno))
    }

    /// Removes a file, if there is one. A folder of that name is not ours, and is left.
    pub fn remove(&self, name: &str) -> Result<()> {
        match rustix::fs::unlinkat(&self.fd, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT | Errno::ISDIR) => Ok(()),
            // That is how macOS refuses a folder.
            Err(Errno::PERM) if self.open_folder(name).is_ok() => Ok(()),
            Err(errno) => Err(self.error("remove", name, errno)),
        }
    }

    /// The names in it that are text, as all of ours are.
    pub fn names(&self) -> Result<Vec<String>> {
        let entries = self.open_folder(".").and_then(Dir::new).and_then(Iterator::collect);
        let entries: Vec<_> = entries.map_err(|errno| Error::file("list", &self.path, errno))?;
        let names = entries.iter().filter_map(|entry| entry.file_name().to_str().ok());
        Ok(names.filter(|name| !matches!(*name, "." | "..")).map(String::from).collect())
    }

    /// Syncs the folder, and with `parents` those above it that may have been made along with it.
    pub fn sync(&self, parents: bool) -> Result<()> {
        platform::sync(&self.fd).map_err(|errno| Error::file("sync", &self.path, errno))?;
        let mut store_born = None;
        for (height, parent) in self.path.ancestors().skip(1).enumerate().filter(|_| parents) {
            let failed = |errno| Error::file("sync", parent, errno);
            let fd = match rustix::fs::open(parent, OFlags::CLOEXEC, Mode::empty()) {
                // One that we may not read is not one that we made.
                Err(Errno::ACCESS) => break,
                opened => opened.map_err(failed)?,
            };
            match platform::sync(&fd) {
                // The store may be mounted on a filesystem that has nothing to sync.
                Err(Errno::INVAL | Errno::ROFS) => break,
                synced => synced.map_err(failed)?,
            }
            let born = platform::open_entry(fd.as_fd()).map_err(failed)?.born;
            if height == 0 {
                store_born = born;
            } else if born.zip(store_born).is_some_and(|(born, store)| born < store - MADE_TOGETHER)
            {
                break;
            }
        }
        Ok(())
    }
}
