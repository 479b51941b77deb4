//! A value in a file of the caller's choosing, which a rename cannot always replace.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::{Stored, ValueFile, read_value};
use crate::error::{Error, Result};
use crate::os::{self, ValueFolder, can_create_in, can_rename_over, is_shared, open_to_write};

const DRAFTS: &str = "drafts";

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

    /// The folder and the name that `file` leads to, though no file need be there. The folder is
    /// made if it is missing.
    pub fn locate(file: &Path) -> Result<(PathBuf, PathBuf)> {
        let failed = |cause| Error::file("keep a value in", file, cause);
        let target = os::follow_symlinks(file).map_err(failed)?;
        let parts = target.parent().zip(target.file_name());
        let (folder, name) = parts.ok_or_else(|| failed(io::ErrorKind::IsADirectory.into()))?;
        os::create_private_folders(folder).map_err(failed)?;
        Ok((folder.into(), name.into()))
    }

    /// Finds a way to save to `file`, or fails while no token has been spent. Drafts go beside the
    /// file, or if its folder is read-only, to the place that `in_store` gives.
    pub fn around(file: &Path, in_store: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let (folder, name) = Self::locate(file)?;
        let target = folder.join(&name);
        let takes_drafts = can_create_in(&folder);
        let present = target.metadata().ok();
        let can_rename =
            takes_drafts && present.as_ref().is_none_or(|it| can_rename_over(&target, it, &folder));
        let in_place = if can_rename {
            is_shared(&target) && open_to_write(&target).is_ok()
        } else {
            open_to_write(&target).map(|_| true).map_err(|cause| {
                Error::file("replace or write", file, cause).and("no refresh was started")
            })?
        };
        let value_file = if takes_drafts {
            Self::new(folder.clone(), name.into(), |name| ValueFolder::open(&folder, name))?
        } else {
            in_store()?.for_file(file)
        };
        let mut value_file = Self { in_place: in_place.then_some(target), ..value_file };
        if in_place {
            value_file.look_also_at(os::os_string(os::label(file, DRAFTS)).as_ref());
        }
        Ok(value_file)
    }

    /// Labels a file that is written in place with where its drafts are. Nothing else leads from
    /// one of its hard links to another.
    pub(super) fn leave_word_of_drafts(&self) {
        if let Some(file) = &self.in_place
            && let Ok(own) = std::path::absolute(self.path.join(&self.name))
        {
            os::set_label(file, DRAFTS, own.as_os_str().as_encoded_bytes());
        }
    }

    /// This folder, as the place for what belongs to `file` but is not kept beside it.
    pub fn for_file(self, file: &Path) -> Self {
        let path = file.canonicalize().unwrap_or_else(|_| file.into());
        let id = Uuid::new_v5(&Uuid::nil(), path.as_os_str().as_encoded_bytes());
        Self { name: format!("file-{}", id.simple()).into(), ..self }
    }
}

/// Writes `bytes` into the file itself, and syncs it. The caller keeps a synced copy until then.
pub(super) fn overwrite(target: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = open_to_write(target)?;
    os::reserve(&file, bytes.len() as u64)?;
    // One write covers all of the old value, so that no reader finds its tail after the new one.
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().max(file.metadata()?.len() as usize), b'\n');
    file.write_all(&padded)?;
    file.set_len(bytes.len() as u64)?;
    os::sync_file(&file)
}
