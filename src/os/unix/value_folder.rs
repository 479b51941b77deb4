//! The folder that holds a value's file and its drafts. It may be a lease's, or any of the user's.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::access::OPEN;
use super::folder::Folder;
use crate::os::files::{file_error, if_found};

/// An open folder, in which no symlink is followed.
pub(crate) struct ValueFolder {
    fd: OwnedFd,
    /// The user that root makes files for, in a folder of that user's.
    owner: Option<(u32, u32)>,
    /// Others can write to the folder, so a file of theirs is not believed.
    shared: bool,
}

impl ValueFolder {
    /// `name` is that of the value's file.
    pub fn open(folder: &Path, name: &OsStr) -> io::Result<Self> {
        Self::new(File::open(folder)?.into(), name, false)
    }

    /// For a folder that anyone can write to.
    pub fn open_shared(folder: &Path) -> io::Result<Self> {
        Ok(Self { fd: File::open(folder)?.into(), owner: None, shared: true })
    }

    pub fn of_lease(folder: &Folder, name: &OsStr) -> io::Result<Self> {
        Self::new(folder.open_folder(".")?, name, folder.is_shared())
    }

    /// Root makes files for the owner of the file `name`, or else of the folder.
    fn new(fd: OwnedFd, name: &OsStr, shared: bool) -> io::Result<Self> {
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

    /// Opens a file to read, if there is one.
    pub fn open_value(&self, name: &OsStr) -> io::Result<Option<File>> {
        open_in(&self.fd, name, OPEN, self.shared)
    }

    /// Makes a private file, where there is none.
    pub fn create(&self, name: &OsStr) -> io::Result<File> {
        let flags = (OPEN - OFlags::NONBLOCK) | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file = rustix::fs::openat(&self.fd, name, flags, Mode::RUSR | Mode::WUSR)?;
        if let Some((user, group)) = self.owner {
            fchown(&file, Some(user), Some(group)).inspect_err(|_| _ = self.remove(name))?;
        }
        Ok(file.into())
    }

    /// Opens a file to read and write, if [`ValueFolder::create`] could have made it.
    pub fn open_own(&self, name: &OsStr) -> Option<File> {
        let file = rustix::fs::openat(&self.fd, name, OPEN | OFlags::RDWR, Mode::empty()).ok()?;
        let user = self.owner.map_or(geteuid().as_raw(), |(user, _)| user);
        Some(File::from(file))
            .filter(|file| file.metadata().is_ok_and(|it| it.is_file() && belongs_to(&it, user)))
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::renameat(&self.fd, from, &self.fd, to)?)
    }

    /// [`ValueFolder::rename`] over a file that is open, which on some systems takes two steps.
    pub fn rename_over_open(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        self.rename(from, to)
    }

    /// Removes a file, if there is one.
    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        if_found(rustix::fs::unlinkat(&self.fd, name, AtFlags::empty()).map_err(Into::into))
            .map(drop)
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(super::platform::sync(&self.fd)?)
    }
}

impl Folder {
    /// [`ValueFolder::open_value`] in a lease's folder.
    pub fn open_value(&self, name: &str) -> io::Result<Option<File>> {
        open_in(&self.fd, name.as_ref(), OPEN, self.is_shared())
    }
}

/// [`ValueFolder::open_value`] by path, through any symlink.
pub(crate) fn open_value(file: &Path) -> io::Result<Option<File>> {
    open_in(CWD, file.as_os_str(), OPEN - OFlags::NOFOLLOW, false)
}

fn open_in(
    folder: impl AsFd,
    name: &OsStr,
    flags: OFlags,
    shared: bool,
) -> io::Result<Option<File>> {
    let file = match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => File::from(opened?),
    };
    if shared && file.metadata().map(|it| it.is_file() && !belongs_to(&it, geteuid().as_raw()))? {
        return Err(file_error(
            "it is another user's; each user needs a lease name of their own for a value",
        ));
    }
    Ok(Some(file))
}

/// A hard link may be anyone's doing.
fn belongs_to(file: &Metadata, user: u32) -> bool {
    file.uid() == user && file.nlink() <= 1
}
