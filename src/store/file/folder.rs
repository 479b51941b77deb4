//! One lease's folder. Everything in it is reached through its descriptor, and no symlink is
//! followed.

use std::cell::Cell;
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

const CREATE_TRIES: usize = 8;

pub(super) struct Folder {
    fd: OwnedFd,
    pub path: PathBuf,
    pub access: Access,
    /// Why someone was taken to be at work without our being able to look.
    doubt: Cell<Option<Errno>>,
    /// This descriptor has the lock that [`Folder::occupy`] takes.
    ours: Cell<bool>,
}

/// The name of a participant's file of the kind that `suffix` gives.
pub(super) fn name_for(token: Token, suffix: &str) -> CString {
    CString::new(format!("{token}{suffix}")).unwrap_or_default()
}

/// Whether a folder that is open has been removed, so that nothing can be made in it.
fn is_removed(folder: impl AsFd) -> bool {
    sys::info(folder, c"").map_or(true, |info| info.links == 0)
}

/// Makes an entry with `make`, and gives it its permissions before anyone else can meet it. If it
/// is deleted half-way, it is made again.
fn create<N: rustix::path::Arg + Copy>(
    parent: BorrowedFd<'_>,
    name: N,
    access: Access,
    kind: FileType,
    make: impl Fn(&CStr) -> Result<OwnedFd, Errno>,
) -> Result<OwnedFd, Errno> {
    for _ in 1..CREATE_TRIES {
        match try_create(parent, name, access, kind, &make) {
            Err(Errno::NOENT) if !is_removed(parent) => {}
            made => return made,
        }
    }
    try_create(parent, name, access, kind, make)
}

fn try_create<N: rustix::path::Arg + Copy>(
    parent: BorrowedFd<'_>,
    name: N,
    access: Access,
    kind: FileType,
    make: impl Fn(&CStr) -> Result<OwnedFd, Errno>,
) -> Result<OwnedFd, Errno> {
    if access == Access::Private {
        return name.into_with_c_str(make);
    }
    let is_folder = kind == FileType::Directory;
    let removal = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    let discard = |name: &CStr| _ = rustix::fs::unlinkat(parent, name, removal);
    let make_and_share = |name: &CStr| {
        let fd = make(name)?;
        // A FIFO or a folder is made and opened in two steps, between which another user could
        // put a private file in its place.
        let shared = sys::info(&fd, c"").and_then(|info| match info.kind == kind {
            true => access.apply(&fd, is_folder),
            false => Err(Errno::PERM),
        });
        shared.inspect_err(|_| discard(name)).map(|()| fd)
    };
    let temporary = name_for(Uuid::new_v4(), TEMPORARY);
    let fd = make_and_share(&temporary)?;
    let placed =
        rustix::fs::renameat_with(parent, &temporary, parent, name, RenameFlags::NOREPLACE);
    match placed.inspect_err(|_| discard(&temporary)) {
        // Some filesystems have no such rename. There, others may be refused for a moment.
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => name.into_with_c_str(make_and_share),
        placed => placed.map(|()| fd),
    }
}

pub(super) fn create_folder(
    parent: BorrowedFd<'_>,
    name: &OsStr,
    access: Access,
) -> Result<OwnedFd, Errno> {
    create(parent, name, access, FileType::Directory, |name| {
        rustix::fs::mkdirat(parent, name, Mode::RWXU)?;
        rustix::fs::openat(parent, name, OPEN | OFlags::DIRECTORY, Mode::empty())
    })
}

impl Folder {
    /// Returns `None` if there is no such folder and `make` is false.
    pub fn open(store: &Path, name: &str, make: bool) -> Result<Option<Self>> {
        let Some(Root { fd: root, access }) = Root::open(store, make)? else { return Ok(None) };
        let path = store.join(name);
        let flags = OPEN | OFlags::DIRECTORY;
        let at = |fd, path| {
            Some(Self { fd, path, access, doubt: Cell::new(None), ours: Cell::new(false) })
        };
        loop {
            match rustix::fs::openat(&root, name, flags, Mode::empty()) {
                Ok(fd) => return Ok(at(fd, path)),
                Err(Errno::NOENT) if make => {}
                Err(Errno::NOENT) => return Ok(None),
                Err(errno) => return Err(Error::file("open", &path, errno)),
            }
            match create_folder(root.as_fd(), name.as_ref(), access) {
                Ok(fd) => return Ok(at(fd, path)),
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(Error::file("create", &path, errno)),
            }
        }
    }

    /// The store's own folder.
    pub fn parent(&self) -> Result<Self> {
        let path = self.path.parent().unwrap_or(&self.path).to_owned();
        let fd = rustix::fs::openat(self, c"..", OPEN | OFlags::DIRECTORY, Mode::empty());
        let fd = fd.map_err(|errno| Error::file("open", &path, errno))?;
        Ok(Self { fd, path, access: self.access, doubt: Cell::new(None), ours: Cell::new(false) })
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
            let make = |name: &CStr| rustix::fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR);
            match self.create(name, FileType::RegularFile, make) {
                Ok(_) | Err(Errno::EXIST) => {}
                Err(Errno::NOENT) => return Ok(None),
                Err(errno) => return Err(self.error("create", name, errno)),
            }
        }
    }

    /// [`Folder::file_or_new`] for a caller that cannot start again in a new folder.
    pub fn writable(&self, name: &CStr, flags: OFlags) -> Result<(File, FileInfo)> {
        self.file_or_new(name, flags)?.ok_or_else(|| self.error("create", name, Errno::NOENT))
    }

    /// Replaces `name` with a new file that no other user can read, even in a shared store.
    pub fn private_file(&self, name: &CStr) -> Result<File, Errno> {
        let access = if self.is_shared() { Access::Private } else { self.access };
        let flags = OPEN | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let make = |name: &CStr| rustix::fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR);
        self.remove(name);
        create(self.as_fd(), name, access, FileType::RegularFile, make).map(File::from)
    }

    pub fn create(
        &self,
        name: &CStr,
        kind: FileType,
        make: impl Fn(&CStr) -> Result<OwnedFd, Errno>,
    ) -> Result<OwnedFd, Errno> {
        create(self.as_fd(), name, self.access, kind, make)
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

    pub fn names(&self) -> Result<Vec<CString>> {
        let names = self.reopen().and_then(Dir::new).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_owned())).collect::<Result<Vec<_>, _>>()
        });
        let mut names = names.map_err(|errno| Error::file("list", &self.path, errno))?;
        names.retain(|name| !matches!(name.to_bytes(), b"." | b".."));
        Ok(names)
    }

    /// Syncs the folder, and with `parents` those above it that may have been made along with it.
    pub fn sync(&self, parents: bool) -> Result<()> {
        rustix::fs::fsync(self).map_err(|errno| Error::file("sync", &self.path, errno))?;
        for (height, parent) in self.path.ancestors().skip(1).enumerate().filter(|_| parents) {
            let failed = |errno| Error::file("sync", parent, errno);
            let fd = match rustix::fs::open(parent, OFlags::CLOEXEC, Mode::empty()) {
                // One that we may not read is not one that we made.
                Err(Errno::ACCESS) => break,
                opened => opened.map_err(failed)?,
            };
            match rustix::fs::fsync(&fd) {
                // The store may be mounted on a filesystem that has nothing to sync.
                Err(Errno::INVAL | Errno::ROFS) => break,
                synced => synced.map_err(failed)?,
            }
            // The folders that we make are private or setgid, so the first that is neither is older.
            let mode = Mode::from_raw_mode(rustix::fs::fstat(&fd).map_err(failed)?.st_mode);
            if height > 0 && mode.intersects(Mode::RWXG | Mode::RWXO) && !mode.contains(Mode::SGID)
            {
                break;
            }
        }
        Ok(())
    }

    /// Takes the shared lock that tells of someone at work when the files cannot, and that keeps
    /// systemd-tmpfiles out of the folder. Returns false if it had it already.
    pub fn occupy(&self) -> Result<bool> {
        if self.ours.get() {
            return Ok(false);
        }
        // Others lock it exclusively only for the moment that it takes to test it.
        for _ in 0..5000 {
            match rustix::fs::flock(self, FlockOperation::NonBlockingLockShared) {
                Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
                Err(errno) => return Err(Error::file("lock", &self.path, errno)),
                Ok(()) => {
                    self.ours.set(true);
                    return Ok(true);
                }
            }
        }
        Err(super::record::stalled(&self.path, sys::info(self, c"").ok().map(|info| info.id)))
    }

    /// Unlocks for every copy of the descriptor, so that a daemon which inherited one holds nothing.
    pub fn vacate(&self) {
        if self.ours.take() {
            _ = rustix::fs::flock(self, FlockOperation::Unlock);
        }
    }

    /// Whether anyone has called [`Folder::occupy`]. When in doubt, someone has.
    pub fn is_occupied(&self) -> bool {
        self.test_lock().inspect_err(|errno| self.note_doubt(*errno)).unwrap_or(true)
    }

    /// Notes that `errno` kept us from seeing whether someone is at work.
    pub fn note_doubt(&self, errno: Errno) {
        self.doubt.set(Some(errno));
    }

    /// The doubt noted since the last call, as an error: it must not pass for "busy".
    pub fn take_doubt(&self) -> Result<()> {
        let doubt = self.doubt.take();
        doubt.map_or(Ok(()), |errno| Err(Error::file("see who holds", &self.path, errno)))
    }

    fn test_lock(&self) -> Result<bool, Errno> {
        let fd = self.reopen()?;
        let admits = |lock| match rustix::fs::flock(&fd, lock) {
            Ok(()) => rustix::fs::flock(&fd, FlockOperation::Unlock).map(|()| true),
            Err(Errno::WOULDBLOCK) => Ok(false),
            Err(errno) => Err(errno),
        };
        // Someone else's test refuses ours too, but it is over in a moment, and refuses a shared lock.
        let mut refusals = 0;
        for _ in 0..1000 {
            if admits(FlockOperation::NonBlockingLockExclusive)? {
                return Ok(false);
            } else if !admits(FlockOperation::NonBlockingLockShared)? {
                refusals = 0;
                std::thread::sleep(Duration::from_millis(1));
            } else if refusals == 2 {
                break;
            } else {
                refusals += 1;
            }
        }
        Ok(true)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
