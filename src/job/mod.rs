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
//! A log, an output file, a refresh and a store on a server each need a helper process, which is this
//! same program started again. The library takes that over before `main`. It cannot from a shared
//! library or in a setuid program, where such a job fails before its command starts.
//!
//! ```
//! # if !cfg!(unix) { return Ok(()); }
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
mod copier;
mod ending;
mod hooks;
mod log;
mod output;
mod refresh;
mod run;
mod scripts;
mod supervisor;
#[cfg(feature = "sweep")]
mod sweep;
mod watchdog;

use std::ffi::OsString;
use std::fs::File;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use refresh::Refreshed;
pub use scripts::notify;
#[cfg(feature = "sweep")]
pub use sweep::{Dispatch, Swept};

pub use crate::os::{Exit, Signal, Stream};

use crate::core::Retries;
use crate::lease::{Request, Supervision};
use crate::os;

os::serve_at_start!(&[copier::COPIER, watchdog::WATCHDOG, os::EXIT_FILE_WRITER]);

const DEFAULT_GRACE: Duration = Duration::from_secs(10);

/// The most characters of a program's name that a record keeps.
const MAX_PROGRAM: usize = 255;

/// A command to run under a lease: once, for each item of a sweep, or to refresh a value.
///
/// An option that only [`Job::run`] has, such as [`Job::makes`], gives a `Job<RunOnly>`, which cannot
/// sweep or refresh.
///
/// ```compile_fail,E0599
/// # let lease = tenure::Store::open("store")?.lease("api")?;
/// let job = tenure::job::Job::new("./rotate").output("token");
/// job.refresh(lease.request().refresh(), &tenure::Credential::new())?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job<Use = AnyUse> {
    spec: Spec,
    usage: PhantomData<Use>,
}

/// Marks a [`Job`] that can run, sweep or refresh.
#[derive(Debug)]
pub enum AnyUse {}

/// Marks a [`Job`] that can only run. `into` makes one of any job.
#[derive(Debug)]
pub enum RunOnly {}

/// A job's command and its options.
#[derive(Debug, Default)]
struct Spec {
    /// The program, then its arguments.
    words: Vec<OsString>,
    grace: Duration,
    signal: Option<Signal>,
    conditions: Vec<OsString>,
    notify: Option<OsString>,
    unless: Option<OsString>,
    output: Option<PathBuf>,
    makes: Option<PathBuf>,
    in_place: bool,
    stdout: Option<File>,
    stderr: Option<File>,
    has_log: bool,
    ok_exit: Vec<u32>,
    retries: Retries,
    on_success: Option<OsString>,
    on_failure: Option<OsString>,
}

impl Job {
    /// A job that runs `program`, which is looked up in `PATH` as a shell would.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self::of(Spec { words: vec![program.into()], grace: DEFAULT_GRACE, ..Spec::default() })
    }
}

impl From<Job> for Job<RunOnly> {
    fn from(job: Job) -> Self {
        Self::of(job.spec)
    }
}

impl<Use> Job<Use> {
    fn of(spec: Spec) -> Self {
        Self { spec, usage: PhantomData }
    }

    /// Adds arguments. They are never written to the store.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.spec.words.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// The time between TERM and KILL whenever this job is stopped. The default is 10 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Job::of(Spec { grace: crate::core::Secs::from(grace).get(), ..self.spec })
    }

    /// Has the job asked to end by `signal` in place of TERM, whoever stops it.
    pub fn signal(self, signal: Signal) -> Self {
        Job::of(Spec { signal: Some(signal), ..self.spec })
    }

    /// A shell command that is the job's [condition](crate::Schedule::only_if), and is met if it exits 0 within a
    /// minute. It gets no standard input, and its standard output is dropped. Of several, all must be met.
    pub fn only_if(mut self, condition: impl Into<OsString>) -> Self {
        self.spec.conditions.push(condition.into());
        self
    }

    /// A shell command for [`notify`], which ends every call, even one that is busy or not due. If that fails,
    /// it is only a [`Warning`](crate::NoticeKind::Warning), and only then is a failed run's log printed.
    pub fn notify(self, command: impl Into<OsString>) -> Self {
        Job::of(Spec { notify: Some(command.into()), ..self.spec })
    }

    /// A shell command that [`Job::run`] tries first, under the lease. If it exits 0 there is nothing
    /// to do. It gets no standard input, and its standard output is dropped.
    pub fn unless(self, test: impl Into<OsString>) -> Job<RunOnly> {
        Job::of(Spec { unless: Some(test.into()), ..self.spec })
    }

    /// Has the standard output of [`Job::run`] replace `file`, whole and synced, only if the job
    /// succeeds. A symlink is followed, and the file keeps its owner, mode and access list.
    pub fn output(self, file: impl Into<PathBuf>) -> Job<RunOnly> {
        Job::of(Spec { output: Some(file.into()), ..self.spec })
    }

    /// Has [`Job::run`] make `path` as [`Task::ensure`](crate::Task::ensure) does. The command builds
    /// it at the path in `TENURE_OUTPUT`.
    pub fn makes(self, path: impl Into<PathBuf>) -> Job<RunOnly> {
        Job::of(Spec { makes: Some(path.into()), ..self.spec })
    }

    /// Has the command build the path of [`Job::makes`] at that path itself, as
    /// [`CacheEntry::in_place`](crate::CacheEntry::in_place) does.
    pub fn in_place(self) -> Job<RunOnly> {
        Job::of(Spec { in_place: true, ..self.spec })
    }

    /// Where the command's standard output goes, in place of this process's. A refresh ignores it.
    pub fn stdout(self, to: impl Into<Stream>) -> Self {
        Job::of(Spec { stdout: Some(to.into().into()), ..self.spec })
    }

    /// Where the command's standard error goes, in place of this process's.
    pub fn stderr(self, to: impl Into<Stream>) -> Self {
        Job::of(Spec { stderr: Some(to.into().into()), ..self.spec })
    }

    /// Keeps both streams, in order, for [`Lease::logs`](crate::Lease::logs), and prints them on
    /// standard error only if the job fails. Of a long output, the start and the end are kept. What
    /// goes to [`Job::output`] is not logged.
    pub fn log(self) -> Self {
        Job::of(Spec { has_log: true, ..self.spec })
    }

    /// Counts these exit codes as 0. The history keeps the real one.
    pub fn ok_exit(mut self, codes: impl IntoIterator<Item = u32>) -> Self {
        self.spec.ok_exit.extend(codes);
        self
    }

    /// Tries a command that fails up to `count` more times. All the tries are one run, under one TTL.
    /// What a try has left running is stopped before the next, with any child that another thread started meanwhile.
    pub fn retries(self, count: u32) -> Self {
        Job::of(Spec { retries: Retries { count, ..self.spec.retries }, ..self.spec })
    }

    /// The pause before the first retry, which doubles for each next. The default is one second.
    pub fn retry_delay(self, delay: Duration) -> Self {
        Job::of(Spec { retries: Retries { delay, ..self.spec.retries }, ..self.spec })
    }

    /// A shell command to run once a success is recorded, under the lease and for at most a minute. It gets
    /// `TENURE_OUTCOME`, `TENURE_EXIT_CODE` and `TENURE_LOG`. Its failure is only a
    /// [`Warning`](crate::NoticeKind::Warning).
    pub fn on_success(self, hook: impl Into<OsString>) -> Self {
        Job::of(Spec { on_success: Some(hook.into()), ..self.spec })
    }

    /// As [`Job::on_success`], for a run that fails or is stopped. It runs first for each earlier run
    /// that crashed, and that no hook has finished hearing of.
    pub fn on_failure(self, hook: impl Into<OsString>) -> Self {
        Job::of(Spec { on_failure: Some(hook.into()), ..self.spec })
    }
}

impl Spec {
    /// Whether a command that ended so has succeeded.
    fn is_ok(&self, exit: Exit) -> bool {
        command::is_ok(exit, &self.ok_exit)
    }

    fn has_hook(&self) -> bool {
        self.on_success.is_some() || self.on_failure.is_some()
    }

    /// Whether a hook, another try or a wait for its writers may follow its command.
    fn has_sequel(&self) -> bool {
        self.retries.count > 0 || self.has_hook() || self.makes.is_some() || self.output.is_some()
    }

    /// Makes `request` one for this job.
    fn enlist(&self, request: &mut Request) {
        let name = Path::new(&self.words[0]).file_name().unwrap_or(&self.words[0]);
        request.supervise(Supervision {
            program: name.to_string_lossy().chars().take(MAX_PROGRAM).collect(),
            grace: self.grace,
            signal: self.signal.map(Signal::number),
            has_failure_hook: self.on_failure.is_some(),
        });
    }
}

/// Sets up a program that has its own C `main`, in place of Rust's runtime.
///
/// That runtime ignores SIGPIPE and opens any closed standard stream, so a job started from an
/// ordinary Rust `main` gets SIGPIPE's default and open streams, whatever the program was given.
/// Calling this first from `#![no_main]` protects the program as well, and hides it from the job. The
/// program must set no signal handler of its own.
#[doc(hidden)]
pub fn prepare_process() {
    os::prepare_process();
}
