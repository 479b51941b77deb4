//! When a part of a value was first seen, so that `touch` or a copy makes it no younger.
//!
//! The note is a hash and a time. Without it the file's own time counts, so a failure to read or
//! write it stops nothing.

use std::ffi::OsString;
use std::io::Write;

use jiff::Timestamp;
use uuid::Uuid;

use super::ValueFile;

/// A value, or a part of one that has an age of its own.
#[derive(PartialEq)]
pub(crate) struct Part {
    /// Its dotted path, or `None` for the whole.
    pub path: Option<String>,
    pub hash: String,
}

impl Part {
    pub fn new(path: Option<String>, contents: &[u8]) -> Self {
        Self { path, hash: hash(contents) }
    }
}

impl ValueFile {
    pub fn set_first_seen(&self, part: &Part, time: Timestamp) {
        // Every note is as long as the last, so one write replaces it.
        let (name, note) =
            (self.note_of(part), format!("{} {:<40}\n", part.hash, time.to_string()));
        if let Some(mut file) =
            self.folder.create(&name).ok().or_else(|| self.folder.open_own(&name))
        {
            _ = file.write_all(note.as_bytes());
        }
    }

    /// `None` if the note is of other bytes.
    pub fn first_seen(&self, part: &Part) -> Option<Timestamp> {
        let note = self.read(&self.note_of(part)).ok()??;
        str::from_utf8(&note.bytes).ok()?.strip_prefix(&part.hash)?.trim().parse().ok()
    }

    fn note_of(&self, part: &Part) -> OsString {
        let which = part.path.as_ref().map(|path| format!("-{}", hash(path.as_bytes())));
        self.sibling("", &format!(".seen{}", which.unwrap_or_default()))
    }
}

fn hash(bytes: &[u8]) -> String {
    Uuid::new_v5(&Uuid::nil(), bytes).simple().to_string()
}
