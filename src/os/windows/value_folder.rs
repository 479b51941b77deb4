//! The folder that holds a value's file and its drafts. It may be a lease's, or any of the user's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::file::{self, Opening};
use super::folder::Folder;
use super::security::is_anothers;
use super::user_file::sync_folder;

/// A folder in which no link is followed.
pub(crate) struct ValueFolder(PathBuf);

impl ValueFolder {
    pub fn open(folder: &Path, _name: &OsStr) -> io::Result<Self> {
        Ok(Self(folder.into()))
    }

    pub fn open_shared(folder: &Path) -> io::Result<Self> {
        Ok(Self(folder.into()))
    }

    pub fn of_lease(folder: &Folder, name: &OsStr) -> io::Result<Self> {
        Self::open(folder.path(), name)
    }

    pub fn names(&self) -> impl Iterator<Item = OsString> {
        file::names_in(&self.0).into_iter().flatten()
    }

    pub fn has(&self, name: &OsStr) -> bool {
        !matches!(Opening::EXAMINE.find(&self.0.join(name)), Ok(None))
    }

    /// Opens a file to read, if there is one.
    pub fn open_value(&self, name: &OsStr) -> io::Result<Option<File>> {
        Opening::READ.or_folder().find(&self.0.join(name))
    }

    /// Makes a private file, where there is none.
    pub fn create(&self, name: &OsStr) -> io::Result<File> {
        Opening::CREATE.open(&self.0.join(name))
    }

    /// Opens a file to read and write, if [`ValueFolder::create`] could have made it.
    pub fn open_own(&self, name: &OsStr) -> Option<File> {
        let file = Opening::WRITE.open(&self.0.join(name)).ok()?;
        let is_plain = file.metadata().ok()?.is_file() && file::info(&file).ok()?.links <= 1;
        (is_plain && !is_anothers(&file).ok()?).then_some(file)
    }

    /// Fails with [`io::ErrorKind::ResourceBusy`] if some program keeps either file open.
    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        file::rename(&self.0.join(from), &self.0.join(to)).map_err(|cause| {
            let is_busy = file::may_be_in_use(&cause);
            if is_busy { io::Error::new(io::ErrorKind::ResourceBusy, cause) } else { cause }
        })
    }

    /// [`ValueFolder::rename`] over a file that is open. Not every filesystem can do that in one step.
    pub fn rename_over_open(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        file::rename_over_open(&self.0.join(from), &self.0.join(to))
    }

    /// Removes a file, if there is one.
    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        file::remove(&self.0.join(name), &self.0)
    }

    pub fn sync(&self) -> io::Result<()> {
        sync_folder(&self.0)
    }
}

impl Folder {
    /// [`ValueFolder::open_value`] in a lease's folder.
    pub fn open_value(&self, name: &str) -> io::Result<Option<File>> {
        ValueFolder(self.path().into()).open_value(name.as_ref())
    }
}

/// [`ValueFolder::open_value`] by path, through any link.
pub(crate) fn open_value(file: &Path) -> io::Result<Option<File>> {
    Opening::READ.or_folder().through_links().find(file)
}
