//! The library's errors.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use crate::core::{Loss, printable};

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
}

/// The kinds of [`Error`] that a caller may want to treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else has the lease, and the request would not wait.
    Busy,
    /// The wait reached its time limit.
    TimedOut,
    /// The wait was cancelled through a [`Cancel`](crate::Cancel).
    Cancelled,
    /// The lease is no longer the caller's.
    Lost(Loss),
    /// The wait could never end: the caller runs under a claim that it would be waiting for.
    Deadlock,
    /// The last run failed too recently for `retry_after`.
    BackingOff,
    /// The caller waited for someone else to do the work, and that attempt failed.
    LeaderFailed {
        /// The exit code of the leader's command, if it ran one.
        exit_code: Option<u8>,
    },
    /// The `unless` test passes, but an earlier run did not finish, so what the test found may be
    /// half done. [`Task::force`](crate::Task::force) does the work, and
    /// [`Lease::forget`](crate::Lease::forget) accepts what is there.
    Unfinished,
    /// A job's program was not found or could not be run.
    CannotRun {
        /// What a shell would exit with: 127 if it was not found, else 126.
        exit_code: u8,
    },
    /// A name, an option or an input is not acceptable, or is past a limit.
    Invalid,
    /// A stored or newly made value cannot be used. It has not been overwritten or thrown away.
    BadValue,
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
        Self(Box::new(Details { kind, message, io: None }))
    }

    #[cold]
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// `doing` completes "cannot …".
    #[cold]
    pub(crate) fn os(doing: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let mut error =
            Self::new(ErrorKind::Io, format!("cannot {doing}: {cause}{}", remedy(&cause)));
        error.0.io = Some(cause);
        error
    }

    #[cold]
    pub(crate) fn file(verb: &str, path: &Path, cause: impl Into<io::Error>) -> Self {
        Self::os(format_args!("{verb} {}", path.display()), cause)
    }

    pub(crate) fn newer_format(what: impl Display, version: u64) -> Self {
        Self::new(
            ErrorKind::NewerFormat,
            format!(
                "{what} has format version {version}, newer than this release reads; upgrade tenure"
            ),
        )
    }

    /// Adds a clause to the message.
    pub(crate) fn and(mut self, more: impl Display) -> Self {
        self.0.message = format!("{}; {}", self.0.message, printable(&more.to_string()));
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operating system's error behind an [`ErrorKind::Io`]. The message already includes it.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_ref()
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "; check its owner and permissions, or use another path"
        }
        Some(libc::ENOSPC | libc::EDQUOT) => "; free some space there and try again",
        Some(libc::EROFS) => "; use a path on a writable filesystem",
        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
        Some(libc::ELOOP) => "; symlinks inside a store are not followed, so remove it",
        Some(libc::ENOTDIR) => {
            "; a file or symlink is where a folder should be, so move it or use another path"
        }
        _ => "",
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// The error of a call that runs a closure under a lease.
#[derive(Debug)]
pub enum RunError<E> {
    /// The lease could not be taken, kept or released.
    Lease(Error),
    /// The closure's own error.
    Work(E),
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

impl<E: Display + fmt::Debug> std::error::Error for RunError<E> {}
