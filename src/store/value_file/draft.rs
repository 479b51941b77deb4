//! A new value on its way to becoming the stored one.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use super::ValueFile;
use super::stored::{MAX_VALUE_BYTES, Stored, read_open};
use super::user_file::overwrite;
use crate::error::{Error, ErrorKind, Result};
use crate::os;

/// A file that a new value is written into.
pub(crate) struct Draft<'a> {
    pub value_file: &'a ValueFile,
    pub(super) name: OsString,
    pub(super) file: File,
}

impl Draft<'_> {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> PathBuf {
        self.value_file.path.join(&self.name)
    }

    /// The file that will hold the value once this draft is installed.
    pub fn carrier(&self) -> PathBuf {
        self.value_file.in_place.clone().unwrap_or_else(|| self.path())
    }

    /// Whether `old` is the value that this draft was to replace.
    pub fn follows(&self, old: Option<&Stored>) -> bool {
        self.name
            .as_encoded_bytes()
            .ends_with(format!("-after-{}", Stored::version(old)).as_bytes())
    }

    pub fn is_oversized(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.len() > MAX_VALUE_BYTES)
    }

    /// Whether it is still a draft, and so has not become the value or been moved aside.
    pub fn exists(&self) -> bool {
        self.value_file.folder.has(&self.name)
    }

    pub fn read(&self) -> Result<Option<Stored>> {
        read_open(&self.file).map_err(|cause| match cause.kind() {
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
        let (folder, name) = (&self.value_file.folder, self.value_file.draft_name(fence, old));
        let unfinished = [&name, OsStr::new(".copy")].into_iter().collect();
        let Ok(copy) = self.value_file.create(unfinished, contents.bytes.len() as u64) else {
            return;
        };
        let fill = || {
            (&copy.file).write_all(&contents.bytes)?;
            copy.file.set_modified(contents.obtained.try_into().map_err(io::Error::other)?)?;
            folder.rename_over_open(&copy.name, &name)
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
            os::sync_file(&self.file)
        });
        sealed.map_err(|cause| Error::file("sync", &self.path(), cause))
    }

    /// Makes a sealed draft the value, unless another has been put there since it was started.
    pub(in crate::store) fn install(&self) -> Result<()> {
        let ValueFile { folder, name, in_place, .. } = self.value_file;
        let target = in_place.clone().unwrap_or_else(|| self.value_file.path.join(name));
        let present = match in_place {
            Some(_) => ValueFile::read_file(&target)?,
            None => {
                self.value_file.read(name).map_err(|cause| Error::file("read", &target, cause))?
            }
        };
        if !self.follows(present.as_ref()) {
            let message = format!(
                "someone else rewrote {} during the refresh, and theirs stands",
                target.display()
            );
            return Err(Error::new(ErrorKind::BadValue, message));
        }
        let renamed = in_place.is_none().then(|| folder.rename(&self.name, name));
        // Not every system tells beforehand that a file is a mount point.
        let is_busy = |renamed: &io::Result<()>| {
            renamed.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::ResourceBusy)
        };
        match renamed {
            Some(renamed) if !is_busy(&renamed) => renamed,
            _ => {
                let bytes = self.read()?.map(|new| new.bytes).unwrap_or_default();
                overwrite(&target, &bytes).map(|()| self.discard())
            }
        }
        .map_err(|cause| Error::file("replace", &target, cause))
    }

    /// Makes the last rename in the draft's folder durable.
    pub(in crate::store) fn sync_folder(&self) -> Result<()> {
        self.value_file
            .folder
            .sync()
            .map_err(|cause| Error::file("sync", &self.value_file.path, cause))
    }

    pub fn discard(&self) {
        self.value_file.folder.remove(&self.name);
    }

    /// Keeps the draft where it will not be adopted, and returns where. A blank draft is dropped,
    /// and so is a copy of what is kept already, or a command that fails alike would fill the disk.
    pub fn set_aside(&self) -> Option<PathBuf> {
        let value_file = self.value_file;
        let contents = self.exists().then(|| self.read())?;
        if let Ok(None) = contents {
            self.discard();
            return None;
        }
        let is_copy = |name: &&OsString| {
            let Ok(Some(Stored { bytes, .. })) = &contents else { return false };
            value_file.read(name).is_ok_and(|kept| kept.is_some_and(|kept| kept.bytes == *bytes))
        };
        let fresh = || {
            value_file
                .sibling("", &format!(".kept-{}", os::now().wall.strftime("%Y%m%dT%H%M%S%.6fZ")))
        };
        let name = value_file
            .list(&value_file.sibling("", ".kept-"))
            .iter()
            .rev()
            .take(16)
            .find(is_copy)
            .cloned()
            .unwrap_or_else(fresh);
        _ = self.seal();
        if value_file.folder.rename(&self.name, &name).is_err() {
            return self.exists().then(|| self.path());
        }
        _ = self.sync_folder();
        Some(value_file.path.join(name))
    }

    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.exists() && self.read().is_ok_and(|held| held.is_some_and(|held| held.bytes == bytes))
    }

    /// Sets `bytes` aside, through this draft if it has them.
    pub fn rescue(&self, bytes: &[u8]) -> Option<PathBuf> {
        if self.holds(bytes) {
            return self.set_aside();
        }
        self.value_file.keep(bytes).inspect(|_| self.discard())
    }
}
