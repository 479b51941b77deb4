//! A stored value that one caller at a time replaces, while the rest reuse the result.
//!
//! The command, the blocking call and the async call all take the same steps: [`Refresh::start`]
//! gives a usable value or a [`Turn`], the new value is written to [`Turn::draft`] and saved by
//! [`Turn::save`], and after any failure [`Refresh::fall_back`] looks for a value that still works.

#[cfg(feature = "tokio")]
mod asynchronous;
mod credential;
mod error;
mod expiry;
mod fault;
mod fields;
mod file_lock;
mod formats;
mod freshness;
mod merge;
mod turn;
mod typed;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

pub use self::credential::Credential;
pub use self::error::RefreshError;
pub(crate) use self::fault::Fault;
use self::file_lock::FileLock;
pub use self::freshness::{Freshness, is_unexpired};
use self::turn::Found;
pub(crate) use self::turn::Turn;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{self, Guard, Lease, Request};
use crate::once::{Entry, Precheck};
use crate::os;
use crate::store::{Shelf, Stored};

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
    file: Option<PathBuf>,
}

/// Makes sense of a value's bytes.
pub(crate) trait Judge {
    type Value;

    /// The value if it is usable. `is_ours` tells that `stored.obtained` is when it was issued. An
    /// error is a clause that says what is wrong without quoting the value.
    fn usable(&mut self, stored: &Stored, is_ours: bool) -> Result<Option<Self::Value>, Fault>;

    /// The value if it still works, though it may be due for a refresh.
    fn unexpired(&mut self, stored: &Stored) -> Option<Self::Value>;

    /// Whether its expiry counts from `stored.obtained`.
    fn goes_by_age(&self, _stored: &Stored) -> bool {
        false
    }

    /// Whether a draft that its writer never finished with is a whole successor to `old`. It
    /// `has_receipt` if that writer was a command, and exited 0.
    fn is_whole(&self, draft: &Stored, old: Option<&Stored>, has_receipt: bool) -> bool;
}

/// How a call goes on once it has looked at the value.
pub(crate) enum Start<V> {
    Usable(V),
    Turn(Box<Turn>),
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
        self.precheck.retry_after = Some(pause);
        self
    }

    fn lease(&self) -> &Lease {
        self.precheck.lease()
    }

    /// Returns a usable value, or else waits for the caller's turn to refresh it.
    pub(crate) fn start<J: Judge>(&self, judge: &mut J) -> Result<Start<J::Value>> {
        loop {
            if let Some(value) = self.look_first(judge)? {
                return Ok(Start::Usable(value));
            }
            let mut wait = Wait::new(self, judge)?;
            let entry = wait.precheck.clone().enter(|guard: Option<&Guard>| wait.look(guard))?;
            if let Some(start) = wait.finish(entry) {
                return Ok(start);
            }
        }
    }

    fn look_first<J: Judge>(&self, judge: &mut J) -> Result<Option<J::Value>> {
        if self.file.is_some() {
            self.lease()
                .store()
                .admit_local("a value in a file of your choosing", "keep the value in the store")?;
        }
        self.precheck.request.check_exclusive("a refresh")?;
        self.precheck.request.check()?;
        // What cannot be read may be a login tool's write in progress, so it gets a second look.
        let stored = self.read_with_age(judge)?;
        let usable = stored.and_then(|stored| judge.usable(&stored, self.file.is_none()).ok()?);
        Ok(usable.inspect(|_| self.lease().explain(format_args!("the stored value is usable"))))
    }

    /// After `failure`, the stored value if it works: the old one, or one that was saved meanwhile.
    pub(crate) fn fall_back<J: Judge>(
        &self,
        judge: &mut J,
        failure: &dyn Display,
    ) -> Option<J::Value> {
        let stored = self.read_with_age(judge).ok()??;
        let value = judge.usable(&stored, false).ok()?.or_else(|| judge.unexpired(&stored))?;
        self.lease().warn(format_args!("{failure}; using the stored value, which has not expired"));
        Some(value)
    }

    /// [`Refresh::fall_back`], unless the caller must hear of `error` whatever is stored.
    pub(crate) fn fall_back_after<J: Judge>(
        &self,
        judge: &mut J,
        error: &Error,
    ) -> Option<J::Value> {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Cancelled | ErrorKind::Deadlock => None,
            // Another read would only wait for the server again.
            ErrorKind::Io if error.io_error().is_none() => None,
            // A usable value may be the one that could not be synced.
            ErrorKind::Io if self.look_first(judge).is_ok_and(|usable| usable.is_some()) => None,
            _ => self.fall_back(judge, error),
        }
    }

    fn read(&self, guard: Option<&Guard>) -> Result<Option<Stored>> {
        match &self.file {
            Some(file) => Shelf::read_file(file),
            None => lease::read(self.lease(), guard, |reader| reader.value()),
        }
    }

    fn read_with_age(&self, judge: &impl Judge) -> Result<Option<Stored>> {
        let mut stored = self.read(None)?;
        if let Some(stored) = &mut stored {
            stored.obtained = self.age_starts(judge, None, stored);
        }
        Ok(stored)
    }

    /// The earlier of the value's own time and when its bytes were first seen.
    fn age_starts(&self, judge: &impl Judge, guard: Option<&Guard>, stored: &Stored) -> Timestamp {
        let Some(notes) = judge.goes_by_age(stored).then(|| self.notes(guard, stored)).flatten()
        else {
            return stored.obtained;
        };
        let noted = notes.first_seen(stored);
        let earliest = noted.map_or(stored.obtained, |noted| noted.min(stored.obtained));
        // Only a holder moves the note back: a refresh that gave the same bytes may have just set it.
        if noted.is_none() || (guard.is_some() && noted != Some(earliest)) {
            notes.set_first_seen(stored, earliest.min(os::now().wall));
        }
        earliest
    }

    /// Where the store notes when the value was first seen.
    fn notes(&self, guard: Option<&Guard>, value: &Stored) -> Option<Shelf> {
        let shelf = || lease::read(self.lease(), guard, |reader| reader.shelf());
        let shelf = value.is_dated_by_file.then(shelf)?.ok()?;
        Some(self.file.iter().fold(shelf, |shelf, file| shelf.for_file(file)))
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

/// One wait for the lease and the file's lock, with the second look that follows it.
struct Wait<'a, J> {
    refresh: &'a Refresh,
    judge: &'a mut J,
    precheck: Precheck,
    lock: Option<FileLock>,
    due: Option<(Option<Stored>, Shelf)>,
}

impl<'a, J: Judge> Wait<'a, J> {
    fn new(refresh: &'a Refresh, judge: &'a mut J) -> Result<Self> {
        let mut precheck = refresh.precheck.clone();
        let file = refresh.file.as_deref().filter(|_| precheck.request.flock.is_none());
        let lock = file.map(FileLock::choose).transpose()?;
        if let Some(lock) = &lock {
            precheck.request = precheck.request.flock(lock.path());
        }
        Ok(Self { refresh, judge, precheck, lock, due: None })
    }

    /// Settles the wait with a usable value, or with none if it must be made again.
    fn look(&mut self, guard: Option<&Guard>) -> Result<Option<Option<J::Value>>> {
        let Some(guard) = guard else { return Ok(None) };
        Ok(match self.refresh.look_again(self.judge, guard, self.lock.as_ref())? {
            Found::Usable(value) => Some(Some(value)),
            Found::Replaced => Some(None),
            Found::Due(old, shelf) => {
                self.due = Some((old, shelf));
                None
            }
        })
    }

    fn finish(self, entry: Entry<Option<J::Value>>) -> Option<Start<J::Value>> {
        match entry {
            Entry::Done(value) => value.map(Start::Usable),
            Entry::Turn(guard) => {
                let ((old, shelf), refresh) = (self.due?, self.refresh.clone());
                Some(Start::Turn(Turn { refresh, guard, old, shelf, _lock: self.lock }.into()))
            }
        }
    }
}
