//! Who may use a file or a folder: its owner, group, mode and access list.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::Path;

use rustix::fs::Mode;
use rustix::process::geteuid;

use super::access::OPEN;
use super::platform::AccessList;
use crate::os::files::file_error;

const WORLD_WRITE: u32 = 0o002;

/// Gives what root has just made in a user's folder to that user, or one `sudo` would lock them out.
pub(crate) fn give_to_owner_of_folder(made: &Path) {
    if geteuid().is_root()
        && let Some(Ok(folder)) = made.parent().map(|folder| folder.join(".").metadata())
        && folder.uid() != 0
        && folder.mode() & WORLD_WRITE == 0
    {
        _ = lchown(made, Some(folder.uid()), Some(folder.gid()));
    }
}

pub(crate) struct Rights {
    user: u32,
    group: u32,
    mode: u32,
    is_folder: bool,
    list: AccessList,
}

impl Rights {
    pub fn of(path: &Path) -> io::Result<Self> {
        let (found, list) = (path.metadata()?, AccessList::of(path)?);
        let (user, group, mode) = (found.uid(), found.gid(), found.mode() & 0o7777);
        Ok(Self { user, group, mode, is_folder: found.is_dir(), list })
    }

    /// Gives `path` these very rights.
    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        let file = open(path)?;
        let given = self.give_away(&file)?;
        if given.is_of_group {
            self.list.put_on(&file)?;
            file.set_permissions(Permissions::from_mode(self.mode))?;
        }
        match given.is_of_user && given.is_of_group {
            true => Ok(()),
            false => Err(file_error("this user cannot keep its owner and group")),
        }
    }

    /// Takes from `path` each right of others that is not among these.
    pub fn limit(&self, path: &Path) -> io::Result<()> {
        let file = open(path)?;
        let own = file.metadata()?.mode() & 0o7777;
        let mut allowed = self.mode;
        if !self.is_folder {
            // Whoever could read a file may run or search its successor.
            allowed |= (allowed & 0o444) >> 2;
        }
        if self.give_away(&file)?.is_of_group {
            self.list.put_on(&file)?;
        } else {
            // The two groups differ, so each has only what both the old one and everyone else had.
            let least = if self.list.is_empty() { allowed & (allowed >> 3) & 0o7 } else { 0 };
            allowed = least << 3 | least;
        }
        let mode = own & (allowed | !0o077);
        // A filesystem that has no modes may refuse even the present one.
        if file.metadata()?.mode() & 0o7777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(())
    }

    /// Gives `file` this owner and this group, as far as the caller may.
    fn give_away(&self, file: &File) -> io::Result<Given> {
        let found = file.metadata()?;
        Ok(Given {
            is_of_user: found.uid() == self.user || fchown(file, Some(self.user), None).is_ok(),
            is_of_group: found.gid() == self.group || fchown(file, None, Some(self.group)).is_ok(),
        })
    }
}

struct Given {
    is_of_user: bool,
    is_of_group: bool,
}

fn open(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OPEN, Mode::empty())?.into())
}
