//! What a job makes, which is put in place whole and only if the job succeeds.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Job;
use super::command::Command;
use crate::error::{Error, Result};
use crate::once::Staging;
use crate::os;

pub(super) enum Output {
    /// Its standard output, which is to replace the file at this path.
    Stream(Staging, File, PathBuf),
    /// What it builds at a path that it is told.
    Built(Staging),
}

impl Job {
    /// Called before the command, so that what cannot be replaced is refused first.
    pub(super) fn begin_output(&self) -> Result<Option<Output>> {
        match (&self.makes, &self.output) {
            (Some(path), _) => Staging::beside(path).map(Output::Built).map(Some),
            (_, Some(path)) => {
                let stream =
                    stream(path).map_err(|it| Error::file("write the output to", path, it));
                stream.map(Some)
            }
            (None, None) => Ok(None),
        }
    }
}

fn stream(path: &Path) -> io::Result<Output> {
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    let old = match fs::metadata(path) {
        Ok(old) if old.is_file() => Some(path),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !names_a_folder => None,
        Err(cause) => return Err(cause),
        Ok(_) => return Err(os::file_error("it is not a regular file")),
    };
    let (staging, file) = Staging::with_file(path, old)?;
    Ok(Output::Stream(staging, file, path.into()))
}

impl Output {
    /// Has `command` write to it.
    pub fn direct<'a>(&'a self, command: &mut Command<'a>) {
        match self {
            Self::Stream(_, file, _) => command.streams[1] = Some(file),
            Self::Built(staging) => {
                command.variables.push(("TENURE_OUTPUT", staging.path().into()))
            }
        }
    }

    /// Syncs the output and renames it into place, if `is_allowed` still holds after the sync.
    pub fn install(self, is_allowed: impl FnOnce() -> Result<()>) -> Result<()> {
        match self {
            Self::Stream(staging, file, target) => {
                os::sync_file(&file).map_err(|cause| Error::file("sync", &target, cause))?;
                staging.install(is_allowed)
            }
            Self::Built(staging) => staging.finish(is_allowed),
        }
    }
}
