//! A value in a file of the caller's choosing, which a rename cannot always replace.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use super::{Stored, ValueFile, read_value};
use crate::error::{Error, Result};
use crate::os::{self, ValueFolder, can_create_in, can_rename_over, is_shared, open_to_write};

impl ValueFile {
    /// Reads a file that the caller chose.
    pub fn read_file(file: &Path) -> Result<Option<Stored>> {
        read_value(os::open_value(file)).map_err(|cause| Error::file("read", file, cause))
    }

    /// Syncs a file that someone else wrote, and the folder that it may have been renamed in.
    pub fn sync_file(file: &Path) -> Result<()> {
        let sync = |file: PathBuf| {
            os::sync_path(&file)?;
            file.parent().map_or(Ok(()), os::sync_folder)
        };
        file.canonicalize().and_then(sync).map_err(|cause| Error::file("sync", file, cause))
    }

    /// Finds a way to save to `file`, or fails while no token has been spent. Drafts go beside the
    /// file, or if its folder is read-only, to the place that `in_store` gives, or else to the temporary folder.
    pub fn around(file: &Path, in_store: impl FnOnce() -> Option<Result<Self>>) -> Result<Self> {
        let (folder, name) =
            locate(file).map_err(|cause| Error::file("keep a value in", file, cause))?;
        let target = folder.join(&name);
        let takes_drafts = can_create_in(&folder);
        let present = target.metadata().ok();
        let can_rename =
            takes_drafts && present.as_ref().is_none_or(|it| can_rename_over(&target, it, &folder));
        let in_place = match (!can_rename || is_shared(&target)).then(|| open_to_write(&target)) {
            None => false,
            Some(Ok(_)) => true,
            Some(Err(cause)) if can_rename && cause.kind() == io::ErrorKind::PermissionDenied => {
                false
            }
            Some(Err(cause)) => {
                return Err(
                    Error::file("replace or write", file, cause).and("no refresh was started")
                );
            }
        };
        let value_file = if takes_drafts {
            Self::new(folder.clone(), name, |name| ValueFolder::open(&folder, name))?
        } else if let Some(own) = in_store().transpose()? {
            let leases = own.path.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
            let leases: Vec<_> = leases.map(|lease| lease.path()).collect();
            let mut own = own.for_file(file).also_in(leases.into_iter());
            own.others.extend(Self::temporary_for(file).map(Arc::new));
            own
        } else {
            Self::temporary_for(file)?
        };
        Ok(Self { in_place: in_place.then_some(target), ..value_file })
    }

    /// Removes the value's file, or blanks one that is written in place, and syncs that.
    pub fn remove_value(&self) -> Result<()> {
        let target = self.in_place.clone().unwrap_or_else(|| self.path.join(&self.name));
        let removed = match self.in_place {
            Some(_) => overwrite(&target, b""),
            None => self.folder.remove(&self.name),
        };
        removed.map_err(|cause| Error::file("remove", &target, cause))?;
        self.sync_folder()
    }
}

/// The folder and the name that `file` leads to, though no file need be there. The folder is made if
/// it is missing.
fn locate(file: &Path) -> io::Result<(PathBuf, OsString)> {
    let target = os::follow_symlinks(file)?;
    let (folder, name) =
        target.parent().zip(target.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    if !folder.is_dir() {
        os::create_folders(folder.parent().unwrap_or(folder))?;
        os::create_private_folders(folder)?;
        os::give_to_owner_of_folder(folder);
    }
    Ok((folder.into(), name.into()))
}

/// The file that is locked in the place of `file` while that cannot be.
pub(in crate::path) fn stand_in_for(file: &Path) -> io::Result<PathBuf> {
    let (folder, name) = locate(file)?;
    Ok(folder
        .join([".".as_ref(), &*name, ".tenure-lock".as_ref()].into_iter().collect::<OsString>()))
}

/// The same for every spelling of `file`, whether or not it exists yet.
pub(super) fn id_of(file: &Path) -> impl Display {
    let target = os::follow_symlinks(file).unwrap_or_else(|_| file.into());
    let real =
        target.parent().and_then(|folder| folder.canonicalize().ok()).zip(target.file_name());
    let real = real.map_or_else(|| target.clone(), |(folder, name)| folder.join(name));
    Uuid::new_v5(&Uuid::nil(), real.as_os_str().as_encoded_bytes()).simple()
}

/// Writes `bytes` into the file itself, and syncs it. The caller keeps a synced copy until then.
pub(super) fn overwrite(target: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = open_to_write(target)?;
    os::reserve(&file, bytes.len().max(1) as u64)?;
    // One write covers all of the old value, so that no reader finds its tail after the new one.
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all(&padded)?;
    file.set_len(bytes.len() as u64)?;
    os::sync_file(&file)
}
