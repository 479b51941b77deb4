//! The store in a local folder: one subfolder for each lease, guarded by `flock`.

mod blobs;
mod changes;
mod floor;
mod folder;
mod owner;
mod participant;
mod presence;
mod record;
mod root;
mod session;
mod survivors;
mod witness;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

pub(super) use root::create_private_folders;
pub(crate) use root::default_path;

use super::{Backend, Changes, Session};
use crate::core::{Name, Token};
use crate::error::{Error, Result};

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
        if folder.len() > LONGEST_PLAIN {
            folder.truncate(KEPT_OF_LONG);
            folder = format!(
                "{folder}~{}",
                Uuid::new_v5(&Uuid::nil(), name.as_str().as_bytes()).simple()
            );
        }
        folder + SUFFIX
    }

    /// The lease that a folder belongs to. Only the record knows a name that was too long for it.
    fn name_of(&self, folder: &str) -> Option<Name> {
        Name::unescape(folder.strip_suffix(SUFFIX)?).or_else(|| {
            let name = record::name_in(&folder::Folder::open(&self.path, folder, false).ok()??)?;
            (Self::folder_name(&name) == folder).then_some(name)
        })
    }

    fn folders(&self) -> Result<Vec<String>> {
        if root::Root::open(&self.path, false)?.is_none() {
            return Ok(Vec::new());
        }
        let entries = self
            .path
            .read_dir()
            .map_err(|cause| Error::file("list the store", &self.path, cause))?;
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| name.ends_with(SUFFIX)).collect())
    }
}

impl Backend for FileStore {
    fn address(&self) -> &OsStr {
        self.path.as_os_str()
    }

    fn location(&self) -> String {
        self.path.display().to_string()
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
