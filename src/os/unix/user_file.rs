//! Files that the user chose: what can be done to them, and replacing them.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};

use super::access::OPEN;
use super::platform::{self, is_fixed_in_place, sync};
use crate::os::files::Entry;

/// Looks at what is at `path`, and with `follows` at the end of any symlink.
pub(crate) fn examine(path: &Path, follows: bool) -> io::Result<Entry> {
    let flags = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
    Ok(platform::entry(CWD, path, flags)?)
}

pub(in crate::os) fn examine_open(file: &File) -> io::Result<Entry> {
    Ok(platform::open_entry(file.as_fd())?)
}

/// Whether every view of `folder`'s filesystem is known to share its locks.
pub(crate) fn is_local(folder: &Path) -> bool {
    matches!(File::open(folder).and_then(platform::shared_filesystem), Ok(None))
}

/// Hands a file or a folder to the drive. It outlasts a power cut once anything on that drive is synced.
pub(crate) fn flush(path: &Path, _is_folder: bool) -> io::Result<()> {
    Ok(rustix::fs::fsync(File::open(path)?)?)
}

/// Makes a file outlast a power cut, as far as its filesystem can. On macOS `File::sync_all` fails on
/// one that cannot flush a drive's cache.
pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    Ok(sync(file)?)
}

/// [`sync_file`] for a file that someone else wrote.
pub(crate) fn sync_path(file: &Path) -> io::Result<()> {
    sync_file(&File::open(file)?)
}

/// Puts `from` in the place of `to`, in one step.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::rename(from, to)
}

/// Removes a file that may be open, so that its name is free at once.
pub(crate) fn remove_open(file: &Path) -> io::Result<()> {
    std::fs::remove_file(file)
}

/// [`rename`] over a file that is open, which on some systems takes two steps.
pub(crate) use rename as rename_over_open;

/// Lists a folder. Some systems refuse for a moment while it is being changed.
pub(crate) fn read_folder(folder: &Path) -> io::Result<std::fs::ReadDir> {
    folder.read_dir()
}

/// Makes the names in a folder outlast a power cut.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    sync_path(folder)
}

pub(crate) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// It leaves the file's position alone, which a command that is writing shares.
pub(crate) fn read_start(file: &File, bytes: &mut [u8]) -> io::Result<usize> {
    file.read_at(bytes, 0)
}

/// Makes a file that no other user can read, where there is none.
pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

pub(crate) fn open_to_write(target: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(target, OPEN | OFlags::WRONLY, Mode::empty())?.into())
}

pub(crate) fn can_create_in(folder: &Path) -> bool {
    rustix::fs::accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS).is_ok()
}

pub(crate) fn can_rename_over(target: &Path, file: &Metadata, folder: &Path) -> bool {
    // In a sticky folder, such as /tmp, only the owner of the file or of the folder may.
    let is_sticky = |folder: Metadata| folder.mode() & 0o1000 != 0 && is_anothers(&folder);
    let is_protected = is_anothers(file) && folder.metadata().is_ok_and(is_sticky);
    !is_protected && !is_fixed_in_place(target)
}

/// Whether a new, private file in its place would cut off another user or a hard link.
pub(crate) fn is_shared(file: &Path) -> bool {
    let Ok(file) = &file.metadata() else { return false };
    let is_for_its_group = file.mode() & 0o067 == 0o060;
    is_anothers(file) || is_for_its_group || file.nlink() > 1
}

/// Root acts for any owner.
fn is_anothers(file: &Metadata) -> bool {
    let user = rustix::process::geteuid();
    !user.is_root() && file.uid() != user.as_raw()
}

/// Whether only its owner has access to it.
#[cfg(feature = "postgres")]
pub(crate) fn is_private(file: &Metadata) -> bool {
    file.mode() & 0o077 == 0
}

/// Whether `path` leads to the file that is open.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let both = file.metadata().ok().zip(path.metadata().ok());
    both.is_some_and(|(ours, now)| (ours.dev(), ours.ino()) == (now.dev(), now.ino()))
}

/// Swaps what is at two paths in one step. Not every system or filesystem can.
pub(crate) fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    Ok(rustix::fs::renameat_with(CWD, one, CWD, other, rustix::fs::RenameFlags::EXCHANGE)?)
}
