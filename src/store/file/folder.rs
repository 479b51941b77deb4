//! One lease's folder. Everything in it is reached through its descriptor, and no symlink is
//! followed.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, Dir, FileType, FlockOperation, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use uuid::Uuid;

use super::root::{Access, Root};
use crate::core::Token;
use crate::error::{Error, Result};
use crate::sys::{self, FileInfo};

/// Non-blocking, so that a FIFO in a file's place cannot hang us.
pub(super) const OPEN: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

pub(super) const TEMPORARY: &str = ".tmp";

pub(super) struct Folder {
    fd: OwnedFd,
    pub path: PathBuf,
    pub access: Access,
}

/// The name of a participant's file of the kind that `suffix` gives.
pub(super) fn name_for(token: Token, suffix: &str) -> CString {
    CString::new(format!("{token}{suffix}")).unwrap_or_default()
}

/// Makes an entry with `make`, and gives it its permissions before anyone else can meet it.
fn create<N: rustix::path::Arg + Copy>(
    parent: BorrowedFd<'_>,
    name: N,
    access: Access,
    is_folder: bool,
    make: impl Fn(&CStr) -> Result<OwnedFd, Errno>,
) -> Result<OwnedFd, Errno> {
    if access == Access::Private {
        return name.into_with_c_str(make);
    }
    let temporary = name_for(Uuid::new_v4(), TEMPORARY);
    let fd = make(&temporary)?;
    let placed = access.apply(&fd, is_folder).and_then(|()| {
        rustix::fs::renameat_with(parent, &temporary, parent, name, RenameFlags::NOREPLACE)
    });
    if placed.is_err() {
        _ = rustix::fs::unlinkat(
            parent,
            &temporary,
            if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        );
    }
    placed.map(|()| fd)
}

impl Folder {
    /// Returns `None` if there is no such folder and `make` is false.
    pub fn open(store: &Path, name: &str, make: bool) -> Result<Option<Self>> {
        let Some(Root { fd: root, access }) = Root::open(store, make)? else { return Ok(None) };
        let path = store.join(name);
        let flags = OPEN | OFlags::DIRECTORY;
        loop {
            match rustix::fs::openat(&root, name, flags, Mode::empty()) {
                Ok(fd) => return Ok(Some(Self { fd, path, access })),
                Err(Errno::NOENT) if make => {}
                Err(Errno::NOENT) => return Ok(None),
                Err(errno) => return Err(Error::file("open", &path, errno)),
            }
            let made = create(root.as_fd(), name, access, true, |name| {
                rustix::fs::mkdirat(&root, name, Mode::RWXU)?;
                // Someone may have forgotten the lease already, and then it is made again.
                rustix::fs::openat(&root, name, flags, Mode::empty())
                    .map_err(|errno| if errno == Errno::NOENT { Errno::EXIST } else { errno })
            });
            match made {
                Ok(fd) => return Ok(Some(Self { fd, path, access })),
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(Error::file("create", &path, errno)),
            }
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.access, Access::Group(_))
    }

    pub fn error(&self, verb: &str, name: &CStr, cause: impl Into<io::Error>) -> Error {
        Error::file(verb, &self.path.join(OsStr::from_bytes(name.to_bytes())), cause)
    }

    /// A descriptor of the folder that shares no lock with this one.
    pub fn reopen(&self) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(self, c".", OPEN | OFlags::DIRECTORY, Mode::empty())
    }

    /// Opens a regular file, or returns `None` if there is none of that name.
    pub fn file(&self, name: &CStr, flags: OFlags) -> Result<Option<(File, FileInfo)>> {
        let file = match rustix::fs::openat(self, name, OPEN | flags, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            opened => opened.map_err(|errno| self.error("open", name, errno))?,
        };
        let info = sys::info(&file, c"").map_err(|errno| self.error("examine", name, errno))?;
        // In a shared store, a hard link could aim our writes at a file that is not the store's.
        if info.kind != FileType::RegularFile || (info.links > 1 && self.access != Access::Private)
        {
            return Err(self.error(
                "use",
                name,
                sys::file_error("it is not a plain file; remove it"),
            ));
        }
        Ok(Some((file.into(), info)))
    }

    /// Opens a regular file, creating it if need be. Returns `None` if the folder itself is gone.
    pub fn file_or_new(&self, name: &CStr, flags: OFlags) -> Result<Option<(File, FileInfo)>> {
        loop {
            if let Some(found) = self.file(name, flags)? {
                return Ok(Some(found));
            }
            let flags = OPEN | flags | OFlags::CREATE | OFlags::EXCL;
            match self
                .create(name, |name| rustix::fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR))
            {
                Ok(_) | Err(Errno::EXIST) => {}
                Err(Errno::NOENT) => return Ok(None),
                Err(errno) => return Err(self.error("create", name, errno)),
            }
        }
    }

    /// [`Folder::file_or_new`] for a caller that cannot start again in a new folder.
    pub fn writable(&self, name: &CStr, flags: OFlags) -> Result<(File, FileInfo)> {
        self.file_or_new(name, OFlags::WRONLY | flags)?
            .ok_or_else(|| self.error("create", name, Errno::NOENT))
    }

    pub fn create(
        &self,
        name: &CStr,
        make: impl Fn(&CStr) -> Result<OwnedFd, Errno>,
    ) -> Result<OwnedFd, Errno> {
        create(self.as_fd(), name, self.access, false, make)
    }

    /// Appends at most `limit` bytes of a file to `bytes`. A missing file has none.
    pub fn read(&self, name: &CStr, limit: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let Some((file, info)) = self.file(name, OFlags::RDONLY)? else { return Ok(()) };
        let length = info.size.min(limit);
        let reserved = bytes.try_reserve(length as usize).map_err(io::Error::from);
        reserved
            .and_then(|()| file.take(length).read_to_end(bytes))
            .map(drop)
            .map_err(|cause| self.error("read", name, cause))
    }

    pub fn rename(&self, from: &CStr, to: &CStr) -> Result<()> {
        rustix::fs::renameat(self, from, self, to).map_err(|errno| self.error("replace", to, errno))
    }

    pub fn remove(&self, name: &CStr) {
        _ = rustix::fs::unlinkat(self, name, AtFlags::empty());
    }

    pub fn names(&self) -> Vec<CString> {
        let entries = self.reopen().and_then(Dir::new).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.file_name().to_owned())
            .filter(|name| !matches!(name.to_bytes(), b"." | b".."))
            .collect()
    }

    /// Syncs the folder, and with `parents` the two above it, which may be as new as it is.
    pub fn sync(&self, parents: bool) -> Result<()> {
        rustix::fs::fsync(self).map_err(|errno| Error::file("sync", &self.path, errno))?;
        for parent in [c"..", c"../.."].into_iter().filter(|_| parents) {
            // One that we may not read is not one that we made.
            if let Ok(fd) =
                rustix::fs::openat(self, parent, OPEN | OFlags::DIRECTORY, Mode::empty())
            {
                rustix::fs::fsync(fd).map_err(|errno| self.error("sync", parent, errno))?;
            }
        }
        Ok(())
    }

    /// Takes the shared lock that tells of someone at work when the files cannot, and that keeps
    /// systemd-tmpfiles out of the folder.
    pub fn occupy(&self) -> Result<()> {
        // Others lock it exclusively only for the moment that it takes to test it.
        for _ in 0..5000 {
            match rustix::fs::flock(self, FlockOperation::NonBlockingLockShared) {
                Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
                locked => return locked.map_err(|errno| Error::file("lock", &self.path, errno)),
            }
        }
        Err(super::record::stalled(&self.path, sys::info(self, c"").ok().map(|info| info.id)))
    }

    /// Unlocks for every copy of the descriptor, so that a daemon which inherited one holds nothing.
    pub fn vacate(&self) {
        _ = rustix::fs::flock(self, FlockOperation::Unlock);
    }

    /// Whether anyone has called [`Folder::occupy`]. When in doubt, someone has.
    pub fn is_occupied(&self) -> bool {
        let Ok(fd) = self.reopen() else { return true };
        let admits = |lock| {
            rustix::fs::flock(&fd, lock)
                .and_then(|()| rustix::fs::flock(&fd, FlockOperation::Unlock))
                .is_ok()
        };
        // Someone else's test refuses ours too, but it is over in a moment, and refuses a shared lock.
        let mut refusals = 0;
        for _ in 0..1000 {
            if admits(FlockOperation::NonBlockingLockExclusive) {
                return false;
            } else if !admits(FlockOperation::NonBlockingLockShared) {
                refusals = 0;
                std::thread::sleep(Duration::from_millis(1));
            } else if refusals == 2 {
                break;
            } else {
                refusals += 1;
            }
        }
        true
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
