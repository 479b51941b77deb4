//! Learning which leases have changed, at no cost to those who change them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{FileStore, SUFFIX};
use crate::core::Name;
use crate::error::{Error, Result};
use crate::os::{Folder, FolderWatch, RecordFile, Source};
use crate::store::Changes;

pub(super) struct FolderChanges {
    store: Arc<FileStore>,
    /// The folder of the one lease that matters, if only one does.
    only: Option<String>,
    watch: FolderWatch,
    root: i32,
    folders: BTreeMap<i32, String>,
    /// The lease of each folder. A long name cannot be read from a folder that has gone.
    names: BTreeMap<String, Name>,
    /// Those past the system's limit on watches, each with when its record was last seen to change.
    unwatched: BTreeMap<String, Option<SystemTime>>,
    started: bool,
}

/// A file's time moves in steps, so one this new may change again and keep it.
const UNSETTLED: Duration = Duration::from_millis(100);

fn failure(store: &FileStore, cause: io::Error) -> Error {
    Error::file("watch", &store.path, cause)
}

impl FolderChanges {
    pub fn new(store: Arc<FileStore>, only: Option<Name>) -> Result<Self> {
        Folder::open_store(&store.path, true)?;
        let mut watch = FolderWatch::new().map_err(|cause| failure(&store, cause))?;
        let root = watch.add(&store.path).map_err(|cause| failure(&store, cause))?;
        Ok(Self {
            store,
            only: only.as_ref().map(FileStore::folder_name),
            names: only.map(|name| (FileStore::folder_name(&name), name)).into_iter().collect(),
            watch,
            root,
            folders: BTreeMap::new(),
            unwatched: BTreeMap::new(),
            started: false,
        })
    }

    /// The unwatched folders whose records may have changed since the last call.
    fn poll_unwatched(&mut self) -> Vec<String> {
        let mut changed = Vec::new();
        self.unwatched.retain(|folder, seen| {
            let path = self.store.path.join(folder);
            let modified = path.join(RecordFile::NAME).metadata().and_then(|it| it.modified()).ok();
            let settled = modified.filter(|it| it.elapsed().is_ok_and(|age| age > UNSETTLED));
            if settled.is_none() || std::mem::replace(seen, settled) != settled {
                changed.push(folder.clone());
            }
            modified.is_some() || path.exists()
        });
        changed
    }
}

impl Changes for FolderChanges {
    fn source(&self) -> Option<Source<'_>> {
        self.watch.source().filter(|_| self.unwatched.is_empty())
    }

    fn take(&mut self) -> Result<Vec<Name>> {
        let mut changed = BTreeSet::new();
        let mut entries = Vec::new();
        match self.watch.take().filter(|_| std::mem::replace(&mut self.started, true)) {
            None => {
                changed.extend(self.folders.values().cloned());
                entries =
                    self.only.clone().map_or_else(|| self.store.folders(), |only| Ok(vec![only]))?
            }
            Some(events) => {
                for (key, entry) in events {
                    if key == self.root && entry.is_empty() {
                        let removed = io::Error::other("the store was removed");
                        return Err(failure(&self.store, removed));
                    } else if key == self.root {
                        entries.push(entry);
                    } else if entry.is_empty() {
                        changed.extend(self.folders.remove(&key));
                    } else if entry == RecordFile::NAME {
                        changed.extend(self.folders.get(&key).cloned());
                    }
                }
            }
        }
        for folder in entries.into_iter().filter(|folder| {
            self.only.as_ref().map_or(folder.ends_with(SUFFIX), |only| only == folder)
        }) {
            match self.watch.add(&self.store.path.join(&folder)) {
                Ok(key) => _ = self.folders.insert(key, folder.clone()),
                Err(cause) if cause.kind() == io::ErrorKind::QuotaExceeded => {
                    self.unwatched.insert(folder.clone(), None);
                }
                // It has gone again, or is not ours to read. Looking at the lease will tell which.
                Err(_) => {}
            }
            changed.insert(folder);
        }
        changed.extend(self.poll_unwatched());
        let name_of = |folder: String| {
            let name = self.names.remove(&folder).or_else(|| self.store.name_of(&folder))?;
            if self.only.is_some() || self.store.path.join(&folder).exists() {
                self.names.insert(folder, name.clone());
            }
            Some(name)
        };
        Ok(changed.into_iter().filter_map(name_of).collect())
    }
}
