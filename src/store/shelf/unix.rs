//! All that a shelf needs of Unix.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::stored::{Stored, read_open};
use crate::sys;

pub const OPEN: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

/// An open folder, in which no symlink is followed.
pub struct Folder {
    fd: OwnedFd,
    /// The user that root makes files for, in a folder of that user's.
    owner: Option<(u32, u32)>,
    /// Others can write to the folder, so a file of theirs is not believed.
    shared: bool,
}

impl Folder {
    /// Root makes files for the owner of the file `name`, or else of the folder.
    pub fn new(fd: OwnedFd, name: &OsStr, shared: bool) -> io::Result<Self> {
        let stat = rustix::fs::statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW)
            .or_else(|_| rustix::fs::fstat(&fd))?;
        let for_another = !shared && stat.st_uid != 0 && geteuid().is_root();
        Ok(Self { fd, owner: for_another.then_some((stat.st_uid, stat.st_gid)), shared })
    }

    pub fn names(&self) -> impl Iterator<Item = OsString> {
        let entries = Dir::read_from(&self.fd).into_iter().flatten().flatten();
        entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
    }

    pub fn has(&self, name: &OsStr) -> bool {
        !matches!(rustix::fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NOENT))
    }

    pub fn read(&self, name: &OsStr) -> io::Result<Option<Stored>> {
        read_value(self.fd.as_fd(), name, OPEN, self.shared)
    }

    /// Makes a private file, where there is none.
    pub fn create(&self, name: &OsStr) -> io::Result<File> {
        let flags = (OPEN - OFlags::NONBLOCK) | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file = rustix::fs::openat(&self.fd, name, flags, Mode::RUSR | Mode::WUSR)?;
        if let Some((user, group)) = self.owner {
            fchown(&file, Some(user), Some(group)).inspect_err(|_| self.remove(name))?;
        }
        Ok(file.into())
    }

    /// Opens a file to read and write, if [`Folder::create`] could have made it.
    pub fn open_own(&self, name: &OsStr) -> Option<File> {
        let file = rustix::fs::openat(&self.fd, name, OPEN | OFlags::RDWR, Mode::empty()).ok()?;
        let user = self.owner.map_or(geteuid().as_raw(), |(user, _)| user);
        Some(File::from(file))
            .filter(|file| file.metadata().is_ok_and(|it| it.is_file() && belongs_to(&it, user)))
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.fd, from, &self.fd, to)?)
    }

    pub fn remove(&self, name: &OsStr) {
        _ = rustix::fs::unlinkat(&self.fd, name, AtFlags::empty());
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::fsync(&self.fd)?)
    }
}

/// Reads a value's file. One that is missing or blank holds no value.
pub fn read_value(
    folder: BorrowedFd<'_>,
    name: &OsStr,
    flags: OFlags,
    shared: bool,
) -> io::Result<Option<Stored>> {
    let file = match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => File::from(opened?),
    };
    if shared && file.metadata().map(|it| it.is_file() && !belongs_to(&it, geteuid().as_raw()))? {
        return Err(sys::file_error(
            "it is another user's; each user needs a lease name of their own for a value",
        ));
    }
    read_open(&file)
}

/// [`read_value`], through any symlink.
pub fn read_path(file: &Path) -> io::Result<Option<Stored>> {
    read_value(CWD, file.as_os_str(), OPEN - OFlags::NOFOLLOW, false)
}

/// A hard link may be anyone's doing.
fn belongs_to(file: &Metadata, user: u32) -> bool {
    file.uid() == user && file.nlink() <= 1
}

/// It leaves the file's position alone, which a command that is writing shares.
pub fn read_start(file: &File, bytes: &mut [u8]) -> io::Result<usize> {
    file.read_at(bytes, 0)
}

pub fn open_to_write(target: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(target, OPEN | OFlags::WRONLY, Mode::empty())?.into())
}

pub fn can_create_in(folder: &Path) -> bool {
    rustix::fs::accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS).is_ok()
}

pub fn can_rename_over(target: &Path, file: &Metadata, folder: &Path) -> bool {
    // In a sticky folder, such as /tmp, only the owner of the file or of the folder may.
    let is_sticky = |folder: Metadata| folder.mode() & 0o1000 != 0 && is_anothers(&folder);
    let is_protected = is_anothers(file) && folder.metadata().is_ok_and(is_sticky);
    !is_protected && !is_fixed_in_place(target)
}

/// Whether a new, private file in its place would cut off another user or a hard link.
pub fn is_shared(file: &Metadata) -> bool {
    let is_for_its_group = file.mode() & 0o067 == 0o060;
    is_anothers(file) || is_for_its_group || file.nlink() > 1
}

/// Root acts for any owner.
fn is_anothers(file: &Metadata) -> bool {
    let user = rustix::process::geteuid();
    !user.is_root() && file.uid() != user.as_raw()
}

/// Whether it is a mount point, immutable or append-only.
#[cfg(target_os = "linux")]
fn is_fixed_in_place(file: &Path) -> bool {
    use rustix::fs::{StatxAttributes as Is, StatxFlags, statx};
    statx(CWD, file, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|it| it.stx_attributes.intersects(Is::MOUNT_ROOT | Is::IMMUTABLE | Is::APPEND))
}

#[cfg(target_os = "macos")]
fn is_fixed_in_place(file: &Path) -> bool {
    let fixed = libc::UF_IMMUTABLE | libc::SF_IMMUTABLE | libc::UF_APPEND | libc::SF_APPEND;
    rustix::fs::stat(file).is_ok_and(|it| it.st_flags & fixed != 0)
}
