//! Running a command under a lease, as the `tenure` command does.
//!
//! The lease is held for exactly as long as the job. The command stays in the caller's process
//! group with the caller's streams, descriptors and signal dispositions, and inherits descriptors
//! that keep the lease held if the caller is killed.
//!
//! While it supervises, a [`Job`] takes over its process: it catches signals to pass them on, reaps
//! children, and counts any process started meanwhile as part of the job. So a process runs one at
//! a time. On Linux a daemon that the job leaves behind becomes a child of that process.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let lease = tenure::Store::open(folder.path())?.lease("backup")?;
//! use std::time::Duration;
//!
//! let job = tenure::job::Job::new("sh").args(["-c", "exit 3"]);
//! let exit = job.run(lease.request().ttl(Duration::from_secs(60)))?;
//! assert_eq!(exit.map(|exit| exit.code()), Some(3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod command;
mod drain;
mod exit;
mod keeper;
mod output;
mod refresh;
mod run;
mod supervisor;
mod sweep;

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use exit::Exit;
pub use refresh::Refreshed;
pub use sweep::{Dispatch, Swept};

use crate::core::Process;
use crate::lease::{Request, Supervision};
use crate::sys::{self, Reaper};

const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// The most characters of a program's name that a record keeps.
const MAX_PROGRAM: usize = 255;

/// A command to run under a lease.
#[derive(Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    program: OsString,
    arguments: Vec<OsString>,
    grace: Duration,
    unless: Option<OsString>,
    output: Option<PathBuf>,
    stdout: Option<OwnedFd>,
    stderr: Option<OwnedFd>,
}

impl Job {
    /// A job that runs `program`, which is looked up in `PATH` as a shell would.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program: program.into(),
            arguments: Vec::new(),
            grace: DEFAULT_GRACE,
            unless: None,
            output: None,
            stdout: None,
            stderr: None,
        }
    }

    /// Adds arguments. They are never written to the store.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// The time between TERM and KILL whenever this job is stopped. The default is 10 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: crate::core::Secs::from(grace).get(), ..self }
    }

    /// A shell command that [`Job::run`] tries first, under the lease. If it exits 0 there is nothing
    /// to do. It gets no standard input, and its standard output is dropped.
    pub fn unless(self, test: impl Into<OsString>) -> Self {
        Self { unless: Some(test.into()), ..self }
    }

    /// Has the standard output of [`Job::run`] replace `file`, whole and synced, only if the job
    /// succeeds. A symlink is followed, and the file keeps its owner and mode.
    pub fn output(self, file: impl Into<PathBuf>) -> Self {
        Self { output: Some(file.into()), ..self }
    }

    /// Where the command's standard output goes, in place of this process's. A refresh ignores it.
    pub fn stdout(self, to: impl Into<OwnedFd>) -> Self {
        Self { stdout: Some(to.into()), ..self }
    }

    /// Where the command's standard error goes, in place of this process's.
    pub fn stderr(self, to: impl Into<OwnedFd>) -> Self {
        Self { stderr: Some(to.into()), ..self }
    }

    fn name(&self) -> String {
        let name = Path::new(&self.program).file_name().unwrap_or(&self.program);
        name.to_string_lossy().chars().take(MAX_PROGRAM).collect()
    }

    /// Makes `request` one for this job. Returns the processes that are here already, and so are no
    /// part of it.
    fn enlist(&self, request: &mut Request) -> Vec<Process> {
        let spared = Reaper::descendants();
        request.supervise(Supervision {
            program: self.name(),
            grace: self.grace,
            spared: spared.clone(),
        });
        spared
    }
}

/// Sets up a program that has its own C `main`, in place of Rust's runtime.
///
/// That runtime ignores SIGPIPE and opens any closed standard stream, so a job started from an
/// ordinary Rust `main` gets SIGPIPE's default and open streams, whatever the program was given.
/// Calling this first from `#![no_main]` protects the program as well, and hides it from the job.
pub fn prepare_process() {
    sys::prepare_process();
}
