//! When a file's present bytes were first seen, so that `touch` or a copy makes them no younger.
//!
//! The note is a hash and a time. Without it the file's own time counts, so a failure to read or
//! write it stops nothing.

use std::io::Write;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Shelf, Stored};

impl Shelf {
    pub fn set_first_seen(&self, value: &Stored, time: Timestamp) {
        // Every note is as long as the last, so one write replaces it.
        let note = format!("{} {:<40}\n", hash(value), time.to_string());
        let name = self.sibling("", ".seen");
        if let Some(mut file) =
            self.folder.create(&name).ok().or_else(|| self.folder.open_own(&name))
        {
            _ = file.write_all(note.as_bytes());
        }
    }

    /// `None` if the note is of other bytes.
    pub fn first_seen(&self, value: &Stored) -> Option<Timestamp> {
        let name = self.sibling("", ".seen");
        let note = self.read(&name).ok()??;
        str::from_utf8(&note.bytes).ok()?.strip_prefix(&hash(value))?.trim().parse().ok()
    }
}

fn hash(value: &Stored) -> String {
    Uuid::new_v5(&Uuid::nil(), &value.bytes).simple().to_string()
}
