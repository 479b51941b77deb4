//! Copies of what may be the only token that works.
//!
//! There are two series: outputs that were not adopted, and old values that had something which their
//! successors lack. Of each, the first and the latest are kept, so nothing piles up.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::draft::Draft;
use super::user_file::id_of;
use super::{DRAFT, KEPT, RECEIPT, Stored, ValueFile};
use crate::error::{Error, Result};
use crate::os::{self, ValueFolder};

const OUTPUTS: &str = "output-";

/// The series of the outputs that were to replace `value`. Each value starts a new one.
pub(super) fn outputs_after(value: Option<&Stored>) -> String {
    let hash = Uuid::new_v5(&Uuid::nil(), value.map_or(&[], |value| &value.bytes));
    format!("{OUTPUTS}{:08x}", hash.as_fields().0)
}

impl ValueFile {
    /// Where the temporary folder keeps what there is no room for here.
    pub(super) fn in_temporary_folder(&self) -> Result<Self> {
        Self::temporary_for(&self.in_place.clone().unwrap_or(self.path.join(&self.name)))
    }

    pub(super) fn temporary_for(file: &Path) -> Result<Self> {
        let (folder, name) = (std::env::temp_dir(), format!("tenure-{}", id_of(file)));
        Self::new(folder.clone(), name.into(), |_| ValueFolder::open_shared(&folder))
    }

    /// The name under which `series` keeps a new member.
    pub(super) fn next_in(&self, series: &str, bytes: Option<&[u8]>) -> OsString {
        let [first, latest] =
            ["first", "latest"].map(|it| self.sibling("", &format!("{KEPT}{series}-{it}")));
        let is_again =
            || self.read(&first).ok().flatten().is_some_and(|it| Some(&*it.bytes) == bytes);
        if !self.folder.has(&first) || is_again() { first } else { latest }
    }

    /// Keeps a copy of a value that is about to be replaced, and returns where.
    pub fn keep_old(&self, old: &Stored) -> Option<PathBuf> {
        self.keep("old", &old.bytes)
    }

    /// Keeps `bytes` here, or else in the temporary folder, which may be on a disk that is not full.
    pub(super) fn keep(&self, series: &str, bytes: &[u8]) -> Option<PathBuf> {
        let keep_in = |place: &Self| {
            let (new, name) =
                (place.sibling("", &format!("{KEPT}new")), place.next_in(series, Some(bytes)));
            _ = place.folder.remove(&new);
            let mut file = place.folder.create(&new).ok()?;
            let written = file.write_all(bytes).and_then(|()| os::sync_file(&file));
            let kept = written.and_then(|()| place.folder.rename(&new, &name));
            kept.inspect_err(|_| _ = place.folder.remove(&new)).ok()?;
            _ = place.sync_folder();
            Some(place.path.join(name))
        };
        keep_in(self).or_else(|| keep_in(&self.in_temporary_folder().ok()?))
    }

    /// Removes the outputs that were to replace an earlier value than `present`.
    pub fn drop_outputs_before(&self, present: Option<&Stored>) {
        let current = self.list(&self.sibling("", &format!("{KEPT}{}", outputs_after(present))));
        for name in self.list(&self.sibling("", &format!("{KEPT}{OUTPUTS}"))) {
            if !current.contains(&name) {
                _ = self.folder.remove(&name);
            }
        }
    }

    /// Whether a draft or a copy is here.
    pub fn has_copies(&self) -> bool {
        let is_copy = |name: &str| name.contains(DRAFT) || name.contains(KEPT);
        self.folder.names().any(|name| is_copy(&name.to_string_lossy()))
    }

    /// Removes every copy, and every draft but the caller's `own`, and syncs that.
    pub fn remove_copies(&self, own: Option<&Draft>) -> Result<()> {
        for place in [self].into_iter().chain(self.in_temporary_folder().as_ref()) {
            let prefixes =
                [place.sibling(".", DRAFT), place.sibling(".", RECEIPT), place.sibling("", KEPT)];
            let names = prefixes.iter().flat_map(|prefix| place.list(prefix));
            for name in names.filter(|name| own.is_none_or(|own| own.name != *name)) {
                let removed = place.folder.remove(&name);
                removed.map_err(|cause| Error::file("remove", &place.path.join(&name), cause))?;
            }
        }
        self.sync_folder()
    }
}
