//! A file that a job's standard output replaces, whole and only if the job succeeds.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::os;

/// Starts the name of a file that is on its way into place. It is locked while it is written.
const PREFIX: &str = ".tenure-output-";

pub(super) struct Output {
    target: PathBuf,
    temporary: NamedTempFile,
}

impl Output {
    /// Makes an empty file beside `path`, so that what cannot be replaced is refused before the job.
    pub fn begin(path: &Path) -> Result<Self> {
        Self::create(path).map_err(|cause| Error::file("write the output to", path, cause))
    }

    fn create(path: &Path) -> io::Result<Self> {
        let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        let old = match fs::metadata(path) {
            Ok(old) if old.is_file() => Some(old),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !names_a_folder => None,
            Err(cause) => return Err(cause),
            Ok(_) => return Err(os::file_error("it is not a regular file")),
        };
        let target = os::follow_symlinks(path)?;
        let folder = folder_of(&target);
        remove_leftovers(folder);
        loop {
            let temporary = os::temporary_like(old.as_ref(), folder, PREFIX)?;
            // Until it is locked, another job may take it for a leftover.
            if temporary.as_file().try_lock().is_ok() && temporary.path().exists() {
                return Ok(Self { target, temporary });
            }
        }
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Syncs the output and renames it into place, if `is_allowed` still holds after the sync.
    pub fn install(self, is_allowed: impl FnOnce() -> Result<()>) -> Result<()> {
        let Self { target, temporary } = self;
        os::sync_file(temporary.as_file()).map_err(|cause| Error::file("sync", &target, cause))?;
        is_allowed()?;
        let file = temporary.persist(&target).map_err(|failure| {
            let error = Error::file("replace", &target, failure.error);
            let kept = failure.file.keep().map(|(_, path)| path);
            kept.iter().fold(error, |error, path| {
                error.and(format_args!("the output is in {} until the next run", path.display()))
            })
        })?;
        // A daemon that the job left still has the file open, and so would keep it locked.
        _ = file.unlock();
        let folder = folder_of(&target);
        os::sync_folder(folder).map_err(|it| Error::file("sync", folder, it))
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Removes what jobs that crashed had written.
fn remove_leftovers(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        let file = is_ours.then(|| File::open(entry.path()).ok()).flatten();
        if file.as_ref().is_some_and(|file| file.try_lock().is_ok()) {
            _ = fs::remove_file(entry.path());
        }
    }
}
