//! What a job makes, which is put in place whole and only if the job succeeds.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Job;
use super::command::Command;
use super::supervisor::{Halt, Supervisor};
use crate::error::{Error, Result};
use crate::once::Staging;
use crate::os;

/// How often output that is still being written is looked at, and when that wait is announced.
const PAUSE: Duration = Duration::from_millis(20);
const ANNOUNCE: Duration = Duration::from_secs(1);

pub(super) enum Output {
    /// Its standard output.
    Stream(Staging, File),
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
    os::track_writers(&file);
    Ok(Output::Stream(staging, file))
}

impl Output {
    /// Has `command` write to it.
    pub fn direct<'a>(&'a self, command: &mut Command<'a>) {
        match self {
            Self::Stream(_, file) => command.streams[1] = Some(file),
            Self::Built(staging) => {
                command.variables.push(("TENURE_OUTPUT", staging.path().into()))
            }
        }
    }

    /// Syncs the output and renames it into place, if the lease is still held after the sync.
    /// If it `yields`, what someone else has put there meanwhile stays.
    pub fn install(self, yields: bool, supervisor: &mut Supervisor<'_>) -> Result<(), Halt> {
        let staging = match self {
            Self::Built(staging) => staging,
            Self::Stream(staging, file) => {
                drop(file);
                await_writers(staging.path(), supervisor)?;
                staging
            }
        };
        staging.finish(yields, || supervisor.guard.check())?;
        Ok(())
    }
}

/// Waits, as a shell's `$(…)` does, for whatever the command left that still has its output open.
fn await_writers(path: &Path, supervisor: &mut Supervisor<'_>) -> Result<(), Halt> {
    let file = File::open(path).map_err(|cause| Error::file("open", path, cause))?;
    let mut announce_at = Some(Instant::now() + ANNOUNCE);
    while os::has_writers(&file, path) {
        if announce_at.take_if(|due| *due <= Instant::now()).is_some() {
            let lease = supervisor.guard.lease();
            lease.warn(format_args!(
                "waiting for a process of the job that still has its output open"
            ));
        }
        supervisor.next(Some(Instant::now() + PAUSE));
        if let Err(halt) = supervisor.may_go_on() {
            supervisor.stop();
            supervisor.next(None);
            return Err(halt);
        }
    }
    Ok(())
}
