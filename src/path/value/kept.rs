//! Copies of what may be the only token that works.
//!
//! There are two series: outputs that were not adopted, and old values that had something which their
//! successors lack. Of each, the first and the latest are kept, so nothing piles up.

use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::stored::short_hash;
use super::user_file::id_of;
use super::{DRAFT, EXIT_FILE, KEPT, LOGIN, Stored, ValueFile};
use crate::error::{Error, Result};
use crate::os::{self, ValueFolder};

/// One caller's tries to replace one token. A file may have the tokens of several callers, and a
/// success of one says nothing of the others' outputs.
pub(crate) struct Series {
    caller: String,
    token: String,
}

impl Series {
    pub fn new(caller: &str, token: &[u8]) -> Self {
        Self { caller: short_hash(caller.as_bytes()), token: short_hash(token) }
    }

    /// Reads what `Display` wrote at the start of `text`.
    pub(super) fn parse(text: &str) -> Self {
        let mut parts = text.split('-').map(str::to_owned);
        Self { caller: parts.next().unwrap_or_default(), token: parts.next().unwrap_or_default() }
    }

    pub(super) fn of_outputs(&self) -> String {
        format!("output-{self}")
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.caller, self.token)
    }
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

    /// Removes the outputs of the caller of `series`: all, or only those of its `earlier` series.
    pub fn drop_outputs(&self, series: &Series, earlier: bool) {
        let own = self.list(&self.sibling("", &format!("{KEPT}{}", series.of_outputs())));
        for name in self.list(&self.sibling("", &format!("{KEPT}output-{}-", series.caller))) {
            if !(earlier && own.contains(&name)) {
                _ = self.folder.remove(&name);
            }
        }
    }

    /// The names of its drafts and its copies.
    pub fn copies(&self) -> Vec<OsString> {
        let prefixes = [(".", DRAFT), (".", LOGIN), (".", EXIT_FILE), ("", KEPT)]
            .map(|it| self.sibling(it.0, it.1));
        let is_copy = |name: &OsString| {
            prefixes.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_encoded_bytes()))
        };
        self.folder.names().filter(is_copy).collect()
    }

    /// Whether a draft or a copy of any value is in its folder.
    pub fn has_copies(&self) -> bool {
        let is_copy = |name: &str| name.contains(DRAFT) || name.contains(KEPT);
        self.folder.names().any(|name| is_copy(&name.to_string_lossy()))
    }

    /// Makes a `change`, then removes the drafts and copies that there were before it, and syncs that.
    pub fn remove_copies_after(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let temporary = self.in_temporary_folder();
        let places = [self].into_iter().chain(self.others.iter().map(|it| &**it)).chain(&temporary);
        let listed: Vec<_> = places.map(|place| (place, place.copies())).collect();
        change()?;
        for (place, names) in listed.iter().filter(|(_, names)| !names.is_empty()) {
            for name in names {
                let removed = place.folder.remove(name);
                removed.map_err(|cause| Error::file("remove", &place.path.join(name), cause))?;
            }
            place.sync_folder()?;
        }
        Ok(())
    }
}
