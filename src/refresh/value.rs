//! A refreshed value: where it is kept, and reading it without the lease.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use super::fault::Fault;
use super::validator::Validator;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{self, Guard, Lease, Request};
use crate::once::Precheck;
use crate::store::{Stored, ValueFile};

/// A value that is refreshed under a lease, made by [`Request::refresh`].
///
/// A usable value is returned without taking the lease. Otherwise the caller takes it and looks
/// again, so it is never handed a stale copy and a token that works once is spent once. A new value
/// is saved whole, synced and with mode 0600 before it is returned. A failure leaves the old value
/// as it was, and those who waited for that attempt get [`LeaderFailed`](ErrorKind::LeaderFailed).
#[derive(Clone, Debug)]
#[must_use = "a refresh does nothing until a value is asked of it"]
pub struct Refresh {
    pub(crate) precheck: Precheck,
    pub(super) file: Option<PathBuf>,
}

impl Request {
    /// A value kept under this lease.
    pub fn refresh(self) -> Refresh {
        Refresh { precheck: Precheck::new(self, true), file: None }
    }
}

impl Refresh {
    /// Keeps the value in `file`, which a login tool may also write, and not in the store.
    ///
    /// All who refresh one file take turns, whatever their lease, store or user, through a `flock` on
    /// it. A file that is a mount point, is in a read-only folder, or is shared with another user or
    /// a hard link is written in place, and keeps its owner and mode.
    ///
    /// A [`Request::flock`] takes the place of the lock on `file`, so all must then name the same one.
    pub fn file(self, file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// Fails with [`BackingOff`](ErrorKind::BackingOff) rather than refresh within `pause` of an
    /// attempt that failed.
    pub fn retry_after(mut self, pause: Duration) -> Self {
        self.precheck.schedule.retry_after = Some(pause);
        self
    }

    pub(super) fn lease(&self) -> &Lease {
        self.precheck.lease()
    }

    pub(super) fn look_first<J: Validator>(&self, validator: &mut J) -> Result<Option<J::Value>> {
        self.check()?;
        let stored = self.read_with_age(validator)?;
        Ok(self.usable_at_first(validator, stored))
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.file.is_some() {
            self.lease()
                .store()
                .admit_local("a value in a file of your choosing", "keep the value in the store")?;
        }
        self.precheck.request.check_exclusive("a refresh")?;
        self.precheck.request.check_lasting("a value")?;
        self.precheck.request.check().map(drop)
    }

    pub(super) fn usable_at_first<J: Validator>(
        &self,
        validator: &mut J,
        stored: Option<Stored>,
    ) -> Option<J::Value> {
        // What cannot be read may be a login tool's write in progress, so it gets a second look.
        let usable =
            stored.and_then(|stored| validator.usable(&stored, self.file.is_none()).ok()?);
        usable.inspect(|_| self.lease().explain(format_args!("the stored value is usable")))
    }

    /// After `failure`, the stored value if it works: the old one, or one that was saved meanwhile.
    pub(crate) fn fall_back<J: Validator>(
        &self,
        validator: &mut J,
        failure: &dyn Display,
    ) -> Option<J::Value> {
        let stored = self.read_with_age(validator).ok()??;
        let value =
            validator.usable(&stored, false).ok()?.or_else(|| validator.unexpired(&stored))?;
        self.lease().warn(format_args!("{failure}; using the stored value, which has not expired"));
        Some(value)
    }

    /// [`Refresh::fall_back`], unless the caller must hear of `error` whatever is stored.
    pub(crate) fn fall_back_after<J: Validator>(
        &self,
        validator: &mut J,
        error: &Error,
    ) -> Option<J::Value> {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Cancelled | ErrorKind::Deadlock => None,
            // Another read would only wait for the server again.
            ErrorKind::Io if error.io_error().is_none() => None,
            // A usable value may be the one that could not be synced.
            ErrorKind::Io if self.look_first(validator).is_ok_and(|usable| usable.is_some()) => {
                None
            }
            _ => self.fall_back(validator, error),
        }
    }

    pub(super) fn read(&self, guard: Option<&Guard>) -> Result<Option<Stored>> {
        match &self.file {
            Some(file) => ValueFile::read_file(file),
            None => lease::read(self.lease(), guard, |reader| reader.value()),
        }
    }

    /// The error for a stored value that `fault` describes.
    pub(crate) fn unreadable(&self, fault: Fault) -> Error {
        let what = self.file.as_ref().map_or_else(
            || format!("the value of {}", self.lease().key()),
            |file| file.display().to_string(),
        );
        fault.into_error(what, "")
    }

    pub(crate) fn warn_of_expired_arrival(&self) {
        self.lease().warn(format_args!(
            "the new value of {} has expired already, so the next call will refresh it again; \
             check its expiry and this machine's clock",
            self.lease().key()
        ));
    }
}
