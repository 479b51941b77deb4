//! A folder in a store. What is made in it is private, and no link in it is followed.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use super::file::{self, Opening};
use super::root::{create_private_folders, refuse_network_drive};
use super::security::is_anothers;
use super::user_file::sync_folder;
use crate::error::{Error, Result};
use crate::os::files::{FileInfo, Open, create_folders, file_error};

/// It is known by its path. A handle would keep it, and every folder above it, from being renamed.
pub(crate) struct Folder {
    path: PathBuf,
    store: PathBuf,
    /// Why someone was taken to be at work without our being able to look.
    pub(super) doubt: Cell<Option<io::Error>>,
    pub(super) occupancy: RefCell<Option<File>>,
}

impl Folder {
    /// The file that [`Folder::occupy`] keeps open.
    pub const OCCUPANCY: &str = "occupied";

    fn new(path: &Path, store: &Path) -> Self {
        Self { path: path.into(), store: store.into(), doubt: None.into(), occupancy: None.into() }
    }

    /// Opens a store's own folder, and refuses one that is not safe to use. Returns `None` if there
    /// is no such folder and `make` is false.
    pub fn open_store(path: &Path, make: bool) -> Result<Option<Self>> {
        refuse_network_drive(path)?;
        Self::new(path, path).admit(Opening::EXAMINE.through_links(), "the store", make)
    }

    /// Returns `None` if there is no such folder in this one and `make` is false.
    pub fn subfolder(&self, name: &str, make: bool) -> Result<Option<Self>> {
        Self::new(&self.path.join(name), &self.store).admit(Opening::EXAMINE, "the folder", make)
    }

    /// Checks that it is a folder, and no other user's. `what` is its name in a message.
    fn admit(self, opening: Opening, what: &str, make: bool) -> Result<Option<Self>> {
        let failed = |verb, cause| Error::file(&format!("{verb} {what}"), &self.path, cause);
        let folder = loop {
            match opening.find(&self.path).map_err(|cause| failed("open", cause))? {
                Some(folder) => break folder,
                None if !make => return Ok(None),
                None => create_folders(self.path.parent().unwrap_or(&self.path))
                    .and_then(|_| create_private_folders(&self.path))
                    .map_err(|cause| failed("create", cause))?,
            }
            if self.path.is_symlink() && !self.path.exists() {
                return Err(failed("open", file_error("it is a link that leads nowhere")));
            }
        };
        if !folder.metadata().map_err(|cause| failed("examine", cause))?.is_dir() {
            Err(failed("open", file_error("it is a file or a link; move it, or use another path")))
        } else if is_anothers(&folder).map_err(|cause| failed("examine", cause))? {
            Err(failed("use", file_error("it is another user's; each needs a store of their own")))
        } else {
            Ok(Some(self))
        }
    }

    pub fn parent(&self) -> Result<Self> {
        Ok(Self::new(self.path.parent().unwrap_or(&self.path), &self.store))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn error(&self, verb: &str, name: &str, cause: impl Into<io::Error>) -> Error {
        Error::file(verb, &self.path.join(name), cause)
    }

    /// Returns `None` if there is no such entry.
    pub fn info(&self, name: &str) -> Result<Option<FileInfo>> {
        let entry = Opening::EXAMINE.find(&self.path.join(name));
        let info = entry.and_then(|entry| entry.as_ref().map(file::info).transpose());
        info.map_err(|cause| self.error("examine", name, cause))
    }

    /// Opens a regular file, or returns `None` if there is none of that name.
    pub fn file(&self, name: &str, purpose: Open) -> Result<Option<(File, FileInfo)>> {
        self.open(name, opening_for(purpose), purpose)
    }

    /// Opens a regular file, creating it if need be. Returns `None` if the folder itself is gone.
    pub fn file_or_new(&self, name: &str, purpose: Open) -> Result<Option<(File, FileInfo)>> {
        self.open(name, opening_for(purpose).or_new(), purpose)
    }

    fn open(
        &self,
        name: &str,
        opening: Opening,
        purpose: Open,
    ) -> Result<Option<(File, FileInfo)>> {
        let prepare = |mut file: File| {
            if !file.metadata()?.is_file() {
                return Err(file_error("it is not a plain file; remove it"));
            }
            // A handle that can only append cannot undo a failed write. Appenders hold the record's lock.
            if matches!(purpose, Open::Append) {
                file.seek(io::SeekFrom::End(0))?;
            }
            file::info(&file).map(|info| (file, info))
        };
        let opened = opening.find(&self.path.join(name));
        let prepared = opened.and_then(|file| file.map(prepare).transpose());
        prepared.map_err(|cause| self.error("open", name, cause))
    }

    /// [`Folder::file_or_new`] for a caller that cannot start again in a new folder.
    pub fn writable(&self, name: &str, purpose: Open) -> Result<(File, FileInfo)> {
        let missing = || self.error("create", name, io::ErrorKind::NotFound);
        self.file_or_new(name, purpose)?.ok_or_else(missing)
    }

    /// Replaces `name` with a new file that no other user can read.
    pub fn private_file(&self, name: &str) -> Result<File> {
        _ = self.remove(name);
        Opening::CREATE.open(&self.path.join(name)).map_err(|it| self.error("create", name, it))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let renamed = file::rename(&self.path.join(from), &self.path.join(to));
        renamed.map_err(|cause| self.error("replace", to, cause))
    }

    /// Removes a file, if there is one. A folder of that name is not ours, and is left.
    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        if name == Self::OCCUPANCY && matches!(file::has_writer(&path), Ok(Some(true))) {
            let fault =
                "a holder that has lost the lease has not yet noticed; end it, or try later";
            return Err(self.error("remove", name, file_error(fault)));
        }
        let removed = if path.is_dir() { Ok(()) } else { file::remove(&path, &self.store) };
        removed.map_err(|cause| self.error("remove", name, cause))
    }

    /// The names in it that are text, as all of ours are.
    pub fn names(&self) -> Result<Vec<String>> {
        let names = file::names_in(&self.path).map_err(|it| Error::file("list", &self.path, it))?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }

    /// Syncs the folder, and with `parents` the store's and the one above that.
    pub fn sync(&self, parents: bool) -> Result<()> {
        let mut folders = self.path.ancestors().take(if parents { 3 } else { 1 });
        folders.try_for_each(|folder| match sync_folder(folder) {
            // The lease has just been erased.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            synced => synced.map_err(|cause| Error::file("sync", folder, cause)),
        })
    }
}

fn opening_for(purpose: Open) -> Opening {
    match purpose {
        Open::Read => Opening::READ,
        Open::ReadWrite | Open::Append => Opening::WRITE,
    }
}
