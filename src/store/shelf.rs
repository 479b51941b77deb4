//! A value in a file, and the drafts beside it.
//!
//! A new value is written to a draft, synced, and renamed over the old one. A draft that is not
//! adopted is renamed aside, since it may hold the only copy of a token.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::core::without_bom;
use crate::error::{Error, ErrorKind, Result};
use crate::sys;

/// The size of the largest value that can be stored: 16 MiB.
pub const MAX_VALUE_BYTES: u64 = 16 << 20;

/// The room set aside for a draft, on top of twice the size of the old value.
const HEADROOM: u64 = 64 << 10;

const OPEN: OFlags = OFlags::CLOEXEC.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK);

/// A value, with no `Debug` form so that it cannot end up in one.
pub(crate) struct Stored {
    pub bytes: Vec<u8>,
    pub obtained: Timestamp,
}

impl Stored {
    /// The value without a byte order mark.
    pub fn text(&self) -> &[u8] {
        without_bom(&self.bytes)
    }

    /// Tells this value from those before and after it, and gives nothing of it away.
    pub fn edition(stored: Option<&Self>) -> String {
        stored.map_or("none".into(), |stored| {
            format!("{:x}-{:x}", stored.obtained.as_nanosecond(), stored.bytes.len())
        })
    }
}

/// The folder that holds a value's file.
pub(crate) struct Shelf {
    folder: OwnedFd,
    path: PathBuf,
    name: OsString,
    /// The user that root makes files for, in a folder of that user's.
    owner: Option<(u32, u32)>,
    /// Others can write to the folder, so a file of theirs is not believed.
    shared: bool,
}

/// Reads a value's file. One that is missing or blank holds no value.
pub(super) fn read_value(
    folder: BorrowedFd<'_>,
    name: &OsStr,
    flags: OFlags,
    shared: bool,
) -> io::Result<Option<Stored>> {
    match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Ok(file) => read_open(&file.into(), shared),
        Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

fn read_open(file: &File, shared: bool) -> io::Result<Option<Stored>> {
    let metadata = file.metadata()?;
    check(&metadata, shared)?;
    let mut bytes = vec![0; metadata.len() as usize];
    let length = file.read_at(&mut bytes, 0)?;
    bytes.truncate(length);
    let stored = Stored { bytes, obtained: sys::modified(&metadata) };
    Ok(Some(stored).filter(|stored| !stored.text().trim_ascii().is_empty()))
}

fn check(metadata: &Metadata, shared: bool) -> io::Result<()> {
    if !metadata.is_file() {
        Err(sys::file_error("it is not a regular file"))
    } else if shared
        && (metadata.uid() != rustix::process::geteuid().as_raw() || metadata.nlink() > 1)
    {
        Err(sys::file_error(
            "it is another user's; each user needs a lease name of their own for a value",
        ))
    } else if metadata.len() > MAX_VALUE_BYTES {
        Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            "it is over the limit of 16 MiB for a value",
        ))
    } else {
        Ok(())
    }
}

impl Shelf {
    pub(super) const IN_STORE: OFlags = OPEN;

    pub(super) fn new(
        folder: OwnedFd,
        path: PathBuf,
        name: OsString,
        shared: bool,
    ) -> Result<Self> {
        let stat = rustix::fs::statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW)
            .or_else(|_| rustix::fs::fstat(&folder));
        let stat = stat.map_err(|errno| Error::file("examine", &path, errno))?;
        let for_another = !shared && stat.st_uid != 0 && rustix::process::geteuid().is_root();
        Ok(Self {
            folder,
            path,
            name,
            owner: for_another.then_some((stat.st_uid, stat.st_gid)),
            shared,
        })
    }

    /// The shelf of a file that the caller chose. A symlink to it stays a symlink.
    pub fn around(file: &Path) -> Result<Self> {
        let failed = |cause| Error::file("keep a value in", file, cause);
        let mut target = std::path::absolute(file).map_err(failed)?;
        for _ in 0..40 {
            let Ok(link) = target.read_link() else { break };
            target.pop();
            target.push(link);
        }
        let (parent, name) =
            target.parent().zip(target.file_name()).ok_or_else(|| failed(Errno::ISDIR.into()))?;
        super::file::create_private_folders(parent).map_err(failed)?;
        Self::new(File::open(parent).map_err(failed)?.into(), parent.into(), name.into(), false)
    }

    /// Reads a file that the caller chose.
    pub fn read_file(file: &Path) -> Result<Option<Stored>> {
        read_value(rustix::fs::CWD, file.as_os_str(), OPEN - OFlags::NOFOLLOW, false)
            .map_err(|cause| Error::file("read", file, cause))
    }

    fn sibling(&self, before: &str, after: &str) -> OsString {
        [OsStr::new(before), &self.name, OsStr::new(after)].into_iter().collect()
    }

    /// The names that start with `prefix`, in order.
    fn list(&self, prefix: &OsStr) -> Vec<OsString> {
        let entries = Dir::read_from(&self.folder).into_iter().flatten().flatten();
        let names = entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        let mut names: Vec<_> =
            names.filter(|name| name.as_bytes().starts_with(prefix.as_bytes())).collect();
        names.sort();
        names
    }

    /// Starts the draft of a successor to `old`, with room set aside for it.
    pub fn draft(&self, fence: u64, old: Option<&Stored>) -> Result<Draft<'_>> {
        let room = HEADROOM + 2 * old.map_or(0, |old| old.bytes.len() as u64);
        self.create(self.draft_name(fence, old), room)
            .map_err(|cause| Error::file("make room for a new value in", &self.path, cause))
    }

    fn draft_name(&self, fence: u64, old: Option<&Stored>) -> OsString {
        self.sibling(".", &format!(".draft-{fence}-after-{}", Stored::edition(old)))
    }

    fn create(&self, name: OsString, room: u64) -> io::Result<Draft<'_>> {
        let flags = (OPEN - OFlags::NONBLOCK) | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        let file = rustix::fs::openat(&self.folder, &name, flags, Mode::RUSR | Mode::WUSR)?;
        let draft = Draft { shelf: self, name, file: file.into() };
        let owned = self.owner.map_or(Ok(()), |(user, group)| {
            std::os::unix::fs::fchown(&draft.file, Some(user), Some(group))
        });
        owned.and_then(|()| sys::reserve(&draft.file, room)).inspect_err(|_| draft.discard())?;
        Ok(draft)
    }

    /// Keeps `bytes` in a new private file here, or else in the temporary folder, which may be on a
    /// disk that is not full.
    pub fn keep(&self, bytes: &[u8]) -> Option<PathBuf> {
        [self.path.clone(), std::env::temp_dir()].iter().find_map(|folder| {
            let file = tempfile::Builder::new()
                .prefix(&self.sibling("", ".kept-"))
                .tempfile_in(folder)
                .ok()?;
            file.as_file().write_all_at(bytes, 0).and_then(|()| file.as_file().sync_all()).ok()?;
            Some(file.keep().ok()?.1)
        })
    }

    /// Drafts that earlier holders left behind, newest first.
    pub fn leftovers(&self) -> Vec<Draft<'_>> {
        let open = |name: OsString| {
            let file = File::from(
                rustix::fs::openat(&self.folder, &name, OPEN | OFlags::RDWR, Mode::empty()).ok()?,
            );
            let user = self.owner.map_or(rustix::process::geteuid().as_raw(), |(user, _)| user);
            let is_ours =
                file.metadata().is_ok_and(|it| it.is_file() && it.uid() == user && it.nlink() == 1);
            is_ours.then_some(Draft { shelf: self, name, file })
        };
        self.list(&self.sibling(".", ".draft-")).into_iter().rev().filter_map(open).collect()
    }
}

/// A file that a new value is written into.
pub(crate) struct Draft<'a> {
    shelf: &'a Shelf,
    name: OsString,
    file: File,
}

impl Draft<'_> {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> PathBuf {
        self.shelf.path.join(&self.name)
    }

    /// Whether `old` is the value that this draft was to replace.
    pub fn follows(&self, old: Option<&Stored>) -> bool {
        self.name.as_bytes().ends_with(format!("-after-{}", Stored::edition(old)).as_bytes())
    }

    pub fn is_oversized(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() > MAX_VALUE_BYTES)
    }

    /// Whether it is still a draft, and so has not become the value or been moved aside.
    pub fn exists(&self) -> bool {
        !matches!(
            rustix::fs::statat(&self.shelf.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW),
            Err(Errno::NOENT)
        )
    }

    pub fn read(&self) -> Result<Option<Stored>> {
        read_open(&self.file, false).map_err(|cause| match cause.kind() {
            io::ErrorKind::FileTooLarge => {
                Error::new(ErrorKind::BadValue, format_args!("the new value is refused: {cause}"))
            }
            _ => Error::file("read", &self.path(), cause),
        })
    }

    /// Moves `contents`, read from this draft, to a draft of the holder of `fence` that no other
    /// process knows. A daemon that a command left could otherwise write into the value, and a holder
    /// that lost the lease could move it aside. With no room for a copy, the draft stays as it is.
    pub fn detach(&mut self, fence: u64, old: Option<&Stored>, contents: &Stored) {
        let (folder, name) = (&self.shelf.folder, self.shelf.draft_name(fence, old));
        let unfinished = [&name, OsStr::new(".copy")].into_iter().collect();
        let Ok(copy) = self.shelf.create(unfinished, contents.bytes.len() as u64) else { return };
        let fill = || {
            copy.file.write_all_at(&contents.bytes, 0)?;
            copy.file.set_modified(contents.obtained.try_into().map_err(io::Error::other)?)?;
            io::Result::Ok(rustix::fs::renameat(folder, &copy.name, folder, &name)?)
        };
        if fill().is_err() {
            return copy.discard();
        } else if name != self.name {
            self.discard();
        }
        (self.name, self.file) = (name, copy.file);
    }

    /// Gives back the room that was not used, and syncs.
    pub fn seal(&self) -> Result<()> {
        let sealed = self.file.metadata().and_then(|metadata| {
            self.file.set_len(metadata.len())?;
            // The time of the last write is when the value was obtained, and truncating moves it.
            self.file.set_modified(metadata.modified().unwrap_or_else(|_| SystemTime::now()))?;
            self.file.sync_all()
        });
        sealed.map_err(|cause| Error::file("sync", &self.path(), cause))
    }

    /// Makes a sealed draft the value, unless another has been put there since it was started.
    pub(super) fn install(&self) -> Result<()> {
        let Shelf { folder, path, name, shared, .. } = self.shelf;
        let present = read_value(folder.as_fd(), name, OPEN, *shared);
        let present = present.map_err(|cause| Error::file("read", &path.join(name), cause))?;
        if !self.follows(present.as_ref()) {
            let message = format!(
                "someone else rewrote {} during the refresh, and theirs stands",
                path.join(name).display()
            );
            return Err(Error::new(ErrorKind::BadValue, message));
        }
        rustix::fs::renameat(folder, &self.name, folder, name)
            .map_err(|errno| Error::file("replace", &path.join(name), errno))
    }

    /// Makes the last rename in the draft's folder durable.
    pub(super) fn sync_folder(&self) -> Result<()> {
        rustix::fs::fsync(&self.shelf.folder)
            .map_err(|errno| Error::file("sync", &self.shelf.path, errno))
    }

    pub fn discard(&self) {
        _ = rustix::fs::unlinkat(&self.shelf.folder, &self.name, AtFlags::empty());
    }

    /// Keeps the draft where it will not be adopted, and returns where. A blank draft is dropped,
    /// and so is a copy of what is kept already, or a command that fails alike would fill the disk.
    pub fn set_aside(&self) -> Option<PathBuf> {
        let shelf = self.shelf;
        let contents = self.exists().then(|| self.read())?;
        if let Ok(None) = contents {
            self.discard();
            return None;
        }
        let is_copy = |name: &&OsString| {
            let Ok(Some(Stored { bytes, .. })) = &contents else { return false };
            let kept =
                rustix::fs::openat(&shelf.folder, *name, OPEN, Mode::empty()).map(File::from);
            let mut theirs = Vec::new();
            kept.is_ok_and(|kept| {
                kept.take(bytes.len() as u64 + 1).read_to_end(&mut theirs).is_ok()
            }) && theirs == *bytes
        };
        let fresh = || {
            shelf.sibling("", &format!(".kept-{}", sys::now().wall.strftime("%Y%m%dT%H%M%S%.6fZ")))
        };
        let name = shelf
            .list(&shelf.sibling("", ".kept-"))
            .iter()
            .rev()
            .take(16)
            .find(is_copy)
            .cloned()
            .unwrap_or_else(fresh);
        _ = self.seal();
        if rustix::fs::renameat(&shelf.folder, &self.name, &shelf.folder, &name).is_err() {
            return self.exists().then(|| self.path());
        }
        _ = self.sync_folder();
        Some(shelf.path.join(name))
    }

    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.exists() && self.read().is_ok_and(|held| held.is_some_and(|held| held.bytes == bytes))
    }

    /// Sets `bytes` aside, through this draft if it has them.
    pub fn rescue(&self, bytes: &[u8]) -> Option<PathBuf> {
        if self.holds(bytes) {
            return self.set_aside();
        }
        self.shelf.keep(bytes).inspect(|_| self.discard())
    }
}
