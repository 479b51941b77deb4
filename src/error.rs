//! The library's errors.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use crate::core::{HolderInfo, Loss, printable};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Match on [`Error::kind`]; show the message, which is one line that names the
/// cause and, where there is one, the remedy.
#[derive(Debug)]
pub struct Error(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    io: Option<io::Error>,
    hint: Option<Hint>,
    holders: Vec<HolderInfo>,
}

/// A cause whose remedy is an option or a subcommand, which only the `tenure` command can name.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    EmptyList,
    OtherCommand,
    LargeBatch,
    NoExpiry,
    NoField,
    BadStoredValue,
    NothingMade,
    NeedsInPlace,
    NotOurs,
    NothingRejected,
    Unstoppable,
}

/// The kinds of [`Error`] that a caller may want to treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else has the lease or the lock, and the caller would not wait.
    Busy,
    /// The wait reached its time limit.
    TimedOut,
    /// The wait was cancelled through a [`Cancel`](crate::Cancel).
    Cancelled,
    /// The lease is no longer the caller's.
    Lost(Loss),
    /// The wait could never end: the caller itself has what it would be waiting for.
    Deadlock,
    /// The last run failed too recently for `retry_after`.
    BackingOff,
    /// The caller waited for someone else to do the work, and that attempt failed.
    LeaderFailed {
        /// The exit code of the leader's command, if it ran one.
        exit_code: Option<u32>,
    },
    /// The `unless` test passes, but an earlier run did not finish, so what the test found may be
    /// half done. [`Task::force`](crate::Task::force) does the work, and
    /// [`Lease::forget`](crate::Lease::forget) accepts what is there.
    Unfinished,
    /// A job's program was not found or could not be run.
    CannotRun {
        /// What a shell would exit with: 127 if it was not found, else 126.
        exit_code: u32,
    },
    /// A name, an option or an input is not acceptable, or is past a limit.
    Invalid,
    /// A stored or newly made value cannot be used. It has not been overwritten or thrown away.
    BadValue,
    /// The store's folder is refused, since a lease there would not keep two holders apart: its
    /// filesystem is not known to be local, or strangers can write to it. A
    /// [`FileLock`](crate::FileLock) or a [`CacheEntry`](crate::CacheEntry) works there.
    UnsafeStore,
    /// The store was written by a newer release.
    NewerFormat,
    /// A process has stalled in the middle of changing the lease's record.
    Stalled,
    /// The store, or the operating system, failed.
    Io,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = printable(&message.to_string()).into_owned();
        Self(Box::new(Details { kind, message, io: None, hint: None, holders: Vec::new() }))
    }

    #[cold]
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[cold]
    pub(crate) fn unsafe_store(message: impl Display) -> Self {
        Self::new(ErrorKind::UnsafeStore, message)
    }

    /// `doing` completes "cannot …".
    #[cold]
    pub(crate) fn os(doing: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        Self::new(ErrorKind::Io, format!("cannot {doing}: {cause}{}", crate::os::remedy(&cause)))
            .caused_by(cause)
    }

    pub(crate) fn caused_by(mut self, cause: io::Error) -> Self {
        self.0.io = Some(cause);
        self
    }

    #[cold]
    pub(crate) fn file(verb: &str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::os(format_args!("{verb} {}", path.display()), cause)
    }

    pub(crate) fn lost(lease: impl Display, loss: Loss) -> Self {
        Self::new(
            ErrorKind::Lost(loss),
            format_args!("{lease} is no longer yours: {}", loss.cause()),
        )
    }

    pub(crate) fn newer_format(what: impl Display, version: u64) -> Self {
        Self::new(
            ErrorKind::NewerFormat,
            format!(
                "{what} has format version {version}, newer than this release reads; upgrade tenure"
            ),
        )
    }

    /// `locker` is the pid of the process that has `lease` locked, if that is known.
    pub(crate) fn stalled(lease: &Path, locker: Option<u32>) -> Self {
        let who = locker.map_or("a process".into(), |pid| format!("pid {pid}"));
        let lease = lease.display();
        Self::new(
            ErrorKind::Stalled,
            format_args!("{who} has stalled while it has {lease} locked; continue or kill it"),
        )
    }

    /// Adds a clause to the message.
    pub(crate) fn and(mut self, more: impl Display) -> Self {
        self.0.message = format!("{}; {}", self.0.message, printable(&more.to_string()));
        self
    }

    pub(crate) fn and_maybe(self, more: Option<impl Display>) -> Self {
        if let Some(more) = more { self.and(more) } else { self }
    }

    pub(crate) fn with_hint(mut self, hint: Hint) -> Self {
        self.0.hint = Some(hint);
        self
    }

    pub(crate) fn with_holders(mut self, holders: Vec<HolderInfo>) -> Self {
        self.0.holders = holders;
        self
    }

    /// Who was in the way, if this is [`Busy`](ErrorKind::Busy) or [`TimedOut`](ErrorKind::TimedOut).
    /// There may be nobody, as when the lease was being handed to a waiter.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// let _held = lease.acquire()?;
    /// let busy = lease.try_acquire().unwrap_err();
    /// assert_eq!(busy.holders()[0].pid, Some(std::process::id()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn holders(&self) -> &[HolderInfo] {
        &self.0.holders
    }

    #[doc(hidden)]
    pub fn hint(&self) -> Option<Hint> {
        self.0.hint
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operating system's error behind it, if there is one, which is also its `source`. The message
    /// includes it.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_ref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.io_error()?)
    }
}

/// Lets `?` work in a function that gives an [`io::Result`]. A busy lease is
/// [`WouldBlock`](io::ErrorKind::WouldBlock), as a busy file lock is.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Busy => io::ErrorKind::WouldBlock,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Deadlock => io::ErrorKind::Deadlock,
            ErrorKind::Invalid => io::ErrorKind::InvalidInput,
            _ => error.io_error().map_or(io::ErrorKind::Other, io::Error::kind),
        };
        Self::new(kind, error)
    }
}

/// The error of a call that runs a closure under a lease.
///
/// `?` works on it whatever the closure's error is, but then keeps only that error's message: types
/// such as `anyhow::Error` are not [`std::error::Error`]s, so this cannot offer their sources.
/// [`RunError::flatten`] and [`RunError::convert`] keep the error itself, with all its causes.
#[derive(Debug)]
pub enum RunError<E> {
    /// The lease could not be taken, kept or released.
    Lease(Error),
    /// The closure's own error.
    Work(E),
}

impl<E> RunError<E> {
    /// The closure's own kind of error, for one that can also hold an [`Error`]: `anyhow::Error`,
    /// `Box<dyn Error>`, [`io::Error`], or an enum with a variant for it.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// use anyhow::Context;
    ///
    /// let ran = lease.request().run(|_| std::fs::read("missing").context("no index"));
    /// let error = ran.map_err(tenure::RunError::flatten).unwrap_err();
    /// assert!(error.root_cause().is::<std::io::Error>());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn flatten(self) -> E
    where
        E: From<Error>,
    {
        self.convert()
    }

    /// Any kind of error that can hold both, as in `.map_err(RunError::convert::<anyhow::Error>)`.
    pub fn convert<F: From<Error> + From<E>>(self) -> F {
        match self {
            Self::Lease(error) => error.into(),
            Self::Work(error) => error.into(),
        }
    }
}

impl<E> From<Error> for RunError<E> {
    fn from(error: Error) -> Self {
        Self::Lease(error)
    }
}

impl<E: Display> Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease(error) => error.fmt(f),
            Self::Work(error) => error.fmt(f),
        }
    }
}

impl<E: Display + fmt::Debug> std::error::Error for RunError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Lease(error) = self { error.source() } else { None }
    }
}
