//! The store's own folder: where it is, whether it is safe to use, and who shares it.

use std::fs::{DirBuilder, File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid, getgroups};

use super::access::Access;
use super::platform;
use crate::error::{Error, Result};
use crate::os::files::{admit_filesystem, create_folders};

const SET_GROUP: u32 = 0o2000;
const GROUP_WRITE: u32 = 0o020;
const WORLD_WRITE: u32 = 0o002;

/// `XDG_*` and `TMPDIR` are ignored, because cron and a login shell must find the same store.
pub(crate) fn default_store() -> Result<PathBuf> {
    if geteuid().is_root() {
        return Ok("/var/lib/tenure".into());
    }
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    home.map(|home| home.join(".local/state/tenure")).ok_or_else(|| {
        Error::invalid("this user has no home folder to keep a store in; set TENURE_STORE")
    })
}

pub(crate) fn create_private_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a store's folder, which is private, and those above it, which follow the umask. In a setgid
/// folder that one of our groups can write to, as a volume that containers share is, all are the group's.
fn create_store(store: &Path) -> io::Result<()> {
    let missing: Vec<_> = store.ancestors().take_while(|folder| !folder.exists()).collect();
    for folder in missing.into_iter().rev() {
        let (Some(above), Some(name)) = (folder.parent(), folder.file_name()) else { continue };
        let parent = above.metadata()?;
        let (user, group) = (Uid::from_raw(parent.uid()), Gid::from_raw(parent.gid()));
        let is_shared = parent.mode() & (SET_GROUP | GROUP_WRITE) == SET_GROUP | GROUP_WRITE;
        let is_root = geteuid().is_root();
        let access = if is_shared && (is_root || is_ours(group)) {
            Access::Group(group)
        } else if folder != store {
            create_folders(folder)?;
            continue;
        } else if is_root && !user.is_root() && parent.mode() & WORLD_WRITE == 0 {
            Access::OnBehalf(user, group)
        } else {
            return create_private_folders(store);
        };
        match access.create_folder(File::open(above)?.as_fd(), name) {
            Ok(_) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

fn is_ours(group: Gid) -> bool {
    getegid() == group || getgroups().is_ok_and(|groups| groups.contains(&group))
}

/// Returns `None` if there is no such folder and `create` is false.
pub(super) fn open_root(path: &Path, create: bool) -> Result<Option<(OwnedFd, Access)>> {
    let open = || rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    let opened = match open() {
        Err(Errno::NOENT) if !create => return Ok(None),
        Err(Errno::NOENT) => {
            refuse_squatters(path)?;
            create_store(path).map_err(|cause| Error::file("create the store", path, cause))?;
            open()
        }
        opened => opened,
    };
    let failed = |errno| Error::file("open the store", path, errno);
    let fd = opened.map_err(failed)?;
    let stat = rustix::fs::fstat(&fd).map_err(failed)?;
    refuse_squatters(path)?;
    let mode = Mode::from_raw_mode(stat.st_mode);
    if mode.contains(Mode::WOTH) {
        return Err(Error::unsafe_store(format_args!(
            "any user can write to the store {}; use a new folder inside it, or share it by group (chmod 2770)",
            path.display()
        )));
    }
    let kind = platform::shared_filesystem(&fd).map_err(|it| Error::file("examine", path, it))?;
    admit_filesystem(path, kind.as_deref())?;
    let (user, group) = (Uid::from_raw(stat.st_uid), Gid::from_raw(stat.st_gid));
    let access = if mode.contains(Mode::WGRP) {
        Access::Group(group)
    } else if !user.is_root() && geteuid().is_root() {
        Access::OnBehalf(user, group)
    } else {
        Access::Private
    };
    Ok(Some((fd, access)))
}

/// Refuses a path through something that another user made in a folder where anyone can, unless
/// they have shared it with a group of ours.
fn refuse_squatters(store: &Path) -> Result<()> {
    let me = geteuid().as_raw();
    let is_shared_with_us = |entry: &Metadata| {
        entry.is_dir()
            && entry.mode() & (GROUP_WRITE | WORLD_WRITE) == GROUP_WRITE
            && is_ours(Gid::from_raw(entry.gid()))
    };
    for (path, parent) in store.ancestors().zip(store.ancestors().skip(1)) {
        let Ok(entry) = path.symlink_metadata() else { continue };
        if entry.is_symlink()
            && let Ok(target) = path.canonicalize()
        {
            refuse_squatters(&target)?;
        }
        if ![0, me].contains(&entry.uid())
            && parent.metadata().is_ok_and(|parent| parent.mode() & WORLD_WRITE != 0)
            && !is_shared_with_us(&entry)
        {
            return Err(Error::unsafe_store(format_args!(
                "the store {} is not safe: user {} made {} in a folder that anyone can write to; use another path",
                store.display(),
                entry.uid(),
                path.display()
            )));
        }
    }
    Ok(())
}
