//! Learning which leases have changed, at no cost to those who change them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::record::RECORD;
use super::root::Root;
use super::{FileStore, SUFFIX};
use crate::core::Name;
use crate::error::{Error, Result};
use crate::store::Changes;
use crate::sys::FolderWatch;

pub(super) struct FolderChanges {
    store: Arc<FileStore>,
    /// The folder of the one lease that matters, if only one does.
    only: Option<String>,
    watch: FolderWatch,
    root: i32,
    folders: BTreeMap<i32, String>,
    /// The lease of each folder. A long name cannot be read from a folder that has gone.
    names: BTreeMap<String, Name>,
    started: bool,
}

fn failure(store: &FileStore, cause: io::Error) -> Error {
    let at_limit = matches!(cause.raw_os_error(), Some(libc::ENOSPC | libc::EMFILE));
    let cause = if at_limit {
        io::Error::other("too many files are open or watched; see ulimit -n and sysctl fs.inotify")
    } else {
        cause
    };
    Error::file("watch", &store.path, cause)
}

impl FolderChanges {
    pub fn new(store: Arc<FileStore>, only: Option<Name>) -> Result<Self> {
        Root::open(&store.path, true)?;
        let mut watch = FolderWatch::new().map_err(|cause| failure(&store, cause))?;
        let root = watch.add(&store.path).map_err(|cause| failure(&store, cause))?;
        Ok(Self {
            store,
            only: only.as_ref().map(FileStore::folder_name),
            names: only.map(|name| (FileStore::folder_name(&name), name)).into_iter().collect(),
            watch,
            root,
            folders: BTreeMap::new(),
            started: false,
        })
    }
}

impl Changes for FolderChanges {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.watch.fd()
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
                        return Err(failure(
                            &self.store,
                            io::Error::other("the store was removed"),
                        ));
                    } else if key == self.root {
                        entries.push(entry);
                    } else if entry.is_empty() {
                        changed.extend(self.folders.remove(&key));
                    } else if entry.as_bytes() == RECORD.to_bytes() {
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
                Err(cause) if cause.raw_os_error() == Some(libc::ENOSPC) => {
                    return Err(failure(&self.store, cause));
                }
                // It has gone again, or is not ours to read. Looking at the lease will tell which.
                Err(_) => {}
            }
            changed.insert(folder);
        }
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
