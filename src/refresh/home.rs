//! Where a value is kept, and what its writers hold while they change it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::judge::Fault;
use crate::core::{Ending, Note, Outcome};
use crate::error::{Error, Result};
use crate::lease::{self, Caller, Guard, Lease};
use crate::once::Precheck;
use crate::os;
use crate::path::{FileGuard, FileLock, Stored, ValueFile};

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is kept behind a pointer")]
pub(crate) enum Home {
    /// In the file that this locks, with no lease.
    File(FileLock),
    /// Under a lease: in a file if there is one, and otherwise in the store.
    Leased(Precheck, Option<PathBuf>),
}

/// The right to change a value. Dropping it before the work has begun leaves no trace.
pub(crate) enum Held {
    Lock(FileGuard, u64),
    Lease(Guard),
}

impl Home {
    pub fn lease(&self) -> Option<&Lease> {
        if let Self::Leased(precheck, _) = self { Some(precheck.lease()) } else { None }
    }

    pub(super) fn file(&self) -> Option<&Path> {
        match self {
            Self::File(lock) => Some(lock.path()),
            Self::Leased(_, file) => file.as_deref(),
        }
    }

    pub fn warn(&self, text: fmt::Arguments<'_>) {
        if let Some(lease) = self.lease() {
            lease.warn(text);
        }
    }

    pub(super) fn explain(&self, text: fmt::Arguments<'_>) {
        if let Some(lease) = self.lease() {
            lease.explain(text);
        }
    }

    /// Refuses options that do not go together.
    pub(super) fn check(&self) -> Result<()> {
        let Self::Leased(Precheck { request, .. }, file) = self else { return Ok(()) };
        if file.is_some() {
            let store = request.lease.store();
            store
                .admit_local("a value in a file of your choosing", "keep the value in the store")?;
        }
        request.check_exclusive("a refresh")?;
        request.check_lasting("a value")?;
        request.check().map(drop)
    }

    pub(super) async fn hold(&self, caller: Caller) -> Result<Held> {
        self.check()?;
        match self {
            Self::File(lock) => {
                let guard = caller.lock(lock).await?;
                Ok(Held::Lock(guard, os::now().wall.as_microsecond().unsigned_abs()))
            }
            Self::Leased(precheck, file) => {
                let mut request = precheck.scheduled_request();
                request.flock = request.flock.or(file.as_deref().map(FileLock::of_value));
                Ok(Held::Lease(caller.acquire(request).await?.traceless_on_drop()))
            }
        }
    }

    pub(super) fn read(&self, held: Option<&Held>) -> Result<Option<Stored>> {
        match self {
            Self::File(lock) => ValueFile::read_file(lock.path()),
            Self::Leased(_, Some(file)) => ValueFile::read_file(file),
            Self::Leased(precheck, None) => {
                lease::read(precheck.lease(), held.and_then(Held::guard), |reader| reader.value())
            }
        }
    }

    /// Where a new value is drafted. It fails if none could be saved.
    pub(super) fn value_file(&self, held: &Held) -> Result<Arc<ValueFile>> {
        let in_store = |lease| lease::read(lease, held.guard(), |reader| reader.value_file());
        let value_file = match self {
            Self::File(lock) => ValueFile::around(lock.path(), || None),
            Self::Leased(precheck, Some(file)) => {
                ValueFile::around(file, || Some(in_store(precheck.lease())))
            }
            Self::Leased(precheck, None) => in_store(precheck.lease()),
        };
        value_file.map(Arc::new)
    }

    /// The error for a stored value that `fault` describes.
    pub fn unreadable(&self, fault: Fault) -> Error {
        match self {
            Self::Leased(_, None) => fault.into_error(format_args!("the value of {self}"), ""),
            _ => fault.into_error(self.file().unwrap_or(Path::new("")).display(), ""),
        }
    }

    pub fn warn_of_expired_arrival(&self) {
        self.warn(format_args!(
            "the new value of {self} has expired already, so the next call will refresh it again; \
             check its expiry and this machine's clock"
        ));
    }
}

/// The lease's name, or else the file's.
impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(lock) => lock.path().display().fmt(f),
            Self::Leased(precheck, _) => precheck.lease().valid_name().fmt(f),
        }
    }
}

impl Held {
    pub fn guard(&self) -> Option<&Guard> {
        if let Self::Lease(guard) = self { Some(guard) } else { None }
    }

    /// A number that no earlier writer had: the fence, or else the time.
    pub fn writer(&self) -> u64 {
        match self {
            Self::Lock(_, time) => *time,
            Self::Lease(guard) => guard.fence(),
        }
    }

    /// Fails if the lease has been lost.
    pub(super) fn check(&self) -> Result<()> {
        self.guard().map_or(Ok(()), Guard::check)
    }

    /// Has dropping it count as a crash.
    pub(super) fn at_work(self) -> Self {
        match self {
            Self::Lease(guard) => Self::Lease(guard.expecting_an_ending()),
            lock => lock,
        }
    }

    /// Ends the lease's claim, if there is one.
    pub fn end(&self, ending: Ending, note: Option<Note>) -> Result<()> {
        self.guard().map_or(Ok(()), |guard| guard.end_with(ending, &[], note))
    }

    pub(super) fn fail(&self) {
        _ = self.end(Outcome::Failed.into(), None);
    }
}
