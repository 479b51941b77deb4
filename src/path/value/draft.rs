//! A new value on its way to becoming the stored one.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;

use super::kept::Series;
use super::stored::{MAX_VALUE_BYTES, Stored, read_open};
use super::user_file::overwrite;
use super::{DRAFT, ValueFile};
use crate::error::{Error, ErrorKind, Result};
use crate::os;

/// A file that a new value is written into.
pub(crate) struct Draft {
    pub value_file: Arc<ValueFile>,
    pub(super) name: OsString,
    pub(super) file: File,
}

impl Draft {
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> PathBuf {
        self.value_file.path.join(&self.name)
    }

    pub(super) fn is_by(&self, writer: u64) -> bool {
        self.name.to_string_lossy().contains(&format!("{DRAFT}{writer}-"))
    }

    /// Whether `contents` are the whole of what a closure returned.
    pub fn is_meant(&self, contents: &Stored) -> bool {
        let ending = format!("-{}b{}", contents.bytes.len(), self.lineage());
        self.name.to_string_lossy().contains(&ending)
    }

    /// Whether `old` is the value that this draft was to replace.
    pub fn follows(&self, old: Option<&Stored>) -> bool {
        let is_after = |version: String| self.lineage().ends_with(&format!("-after-{version}"));
        old.map(Stored::old_version).is_some_and(is_after) || is_after(Stored::version(old))
    }

    /// The end of its name, which has its series and the version of the value that it follows.
    fn lineage(&self) -> String {
        let name = self.name.to_string_lossy();
        let own = name.rsplit(DRAFT).next().unwrap_or_default();
        own.find("-for-").or(own.find("-after-")).map_or("", |start| &own[start..]).into()
    }

    pub fn series(&self) -> Series {
        Series::parse(self.lineage().strip_prefix("-for-").unwrap_or_default())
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

    /// Writes the value that a closure has made, and returns its file's time.
    pub fn fill(&mut self, writer: u64, bytes: &[u8]) -> Result<Timestamp> {
        let name = self.value_file.draft_name(writer, Some(bytes.len()), &self.lineage());
        let failed = |cause| Error::file("write", &self.value_file.path.join(&name), cause);
        match os::if_found(self.value_file.folder.rename(&self.name, &name)).map_err(failed)? {
            Some(()) => self.name = name,
            // A successor has cleared the blank draft away.
            None => *self = self.value_file.create(name.clone(), 0).map_err(failed)?,
        }
        self.write(bytes)
    }

    pub(super) fn write(&self, bytes: &[u8]) -> Result<Timestamp> {
        let written = (&self.file).write_all(bytes).and_then(|()| self.file.metadata());
        written
            .map(|it| os::modified(&it))
            .map_err(|cause| Error::file("write", &self.path(), cause))
    }

    /// Moves `contents`, read from this draft, to a draft of `writer` that no other
    /// process knows. A daemon that a command left could otherwise write into the value, and a holder
    /// that lost the lease could move it aside. With no room for a copy, the draft stays as it is.
    pub fn detach(&mut self, writer: u64, contents: &Stored) {
        let length = self.is_meant(contents).then_some(contents.bytes.len());
        let (folder, name) =
            (&self.value_file.folder, self.value_file.draft_name(writer, length, &self.lineage()));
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

    /// Makes a sealed draft the value.
    pub fn install(&self) -> Result<()> {
        let ValueFile { folder, name, in_place, .. } = &*self.value_file;
        let target = in_place.clone().unwrap_or_else(|| self.value_file.path.join(name));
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
    pub fn sync_folder(&self) -> Result<()> {
        self.value_file.sync_folder()
    }

    pub fn discard(&self) {
        _ = self.value_file.folder.remove(&self.name);
    }

    /// Keeps the draft where it will not be adopted, and returns where. A blank draft is dropped.
    pub fn set_aside(&self) -> Option<PathBuf> {
        let contents = self.exists().then(|| self.read())?;
        if let Ok(None) = contents {
            self.discard();
            return None;
        }
        let (value_file, contents) = (&self.value_file, contents.ok().flatten());
        let name =
            value_file.next_in(&self.series().of_outputs(), contents.as_ref().map(|it| &*it.bytes));
        _ = self.seal();
        if value_file.folder.rename(&self.name, &name).is_err() {
            return self.exists().then(|| self.path());
        }
        _ = self.sync_folder();
        value_file.drop_outputs(&self.series(), true);
        Some(value_file.path.join(name))
    }

    pub fn holds(&self, bytes: &[u8]) -> bool {
        self.exists() && self.read().is_ok_and(|held| held.is_some_and(|held| held.bytes == bytes))
    }

    /// [`Draft::set_aside`] for `bytes`, whether or not this draft has them.
    pub fn rescue(&self, bytes: &[u8]) -> Option<PathBuf> {
        if self.holds(bytes) {
            return self.set_aside();
        }
        self.value_file.keep(&self.series().of_outputs(), bytes).inspect(|_| self.discard())
    }
}
