//! The store in a local folder: one subfolder for each lease.

mod blobs;
mod changes;
mod floor;
mod local;
mod peers;
mod record;
mod session;
mod survivors;
mod transaction;

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

use super::{Backend, Changes, Session};
use crate::core::{Name, Token};
use crate::error::{Error, Result};
use crate::os::{self, Folder};

/// Marks the folders that are ours, in case the store's folder holds other things too.
const SUFFIX: &str = ".lease";

/// The longest escaped name that is a folder's name as it is, and what is kept of a longer one.
const LONGEST_PLAIN: usize = 200;
const KEPT_OF_LONG: usize = 100;

pub(crate) struct FileStore {
    /// Absolute, so that a job which changes directory still finds it.
    path: PathBuf,
}

impl FileStore {
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)
            .map_err(|cause| Error::file("find the store", path, cause))?;
        Ok(Self { path: path.components().collect() })
    }

    fn folder_name(name: &Name) -> String {
        let mut folder = name.escaped();
        if os::is_reserved_name(&folder) {
            folder = format!("%{:02x}{}", folder.as_bytes()[0], &folder[1..]);
        }
        if folder.len() > LONGEST_PLAIN {
            folder.truncate(KEPT_OF_LONG);
            folder = format!(
                "{folder}~{}",
                Uuid::new_v5(&Uuid::nil(), name.as_str().as_bytes()).simple()
            );
        }
        folder + SUFFIX
    }

    /// The lease that a folder belongs to. Only the record knows a name that was too long for it, or reserved.
    fn name_of(&self, folder: &str) -> Option<Name> {
        Name::unescape(folder.strip_suffix(SUFFIX)?).or_else(|| {
            let name = record::name_in(&self.open(folder, false).ok()??)?;
            (Self::folder_name(&name) == folder).then_some(name)
        })
    }

    /// Returns `None` if the lease has no folder and `make` is false.
    fn open(&self, folder: &str, make: bool) -> Result<Option<Folder>> {
        Folder::open_store(&self.path, make)?.map_or(Ok(None), |it| it.subfolder(folder, make))
    }

    /// [`FileStore::open`] for a holder. If the store has been deleted, that was meant, and it is not made again.
    fn reopen(&self, folder: &str) -> Result<Option<Folder>> {
        let deleted = || Error::file("open the store", &self.path, io::ErrorKind::NotFound);
        Folder::open_store(&self.path, false)?.ok_or_else(deleted)?.subfolder(folder, true)
    }

    fn folders(&self) -> Result<Vec<String>> {
        let Some(store) = Folder::open_store(&self.path, false)? else { return Ok(Vec::new()) };
        Ok(store.names()?.into_iter().filter(|name| name.ends_with(SUFFIX)).collect())
    }
}

impl Backend for FileStore {
    fn address(&self) -> &OsStr {
        self.path.as_os_str()
    }

    fn location(&self) -> String {
        self.path.display().to_string()
    }

    /// Its callers are all on this machine.
    fn admit_local(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    fn waiter_cost(&self) -> usize {
        1
    }

    fn new_token(&self) -> Token {
        Token::new_v4()
    }

    fn session(self: Arc<Self>, name: Name, token: Token) -> Box<dyn Session> {
        Box::new(session::FileSession::new(self, name, token))
    }

    fn names(&self) -> Result<Vec<Name>> {
        Ok(self.folders()?.iter().filter_map(|folder| self.name_of(folder)).collect())
    }

    fn changes(self: Arc<Self>, only: Option<Name>) -> Result<Box<dyn Changes>> {
        Ok(Box::new(changes::FolderChanges::new(self, only)?))
    }
}
