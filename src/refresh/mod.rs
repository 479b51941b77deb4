//! A stored value that one caller at a time replaces, while the rest reuse the result.

mod credential;
mod expiry;
mod typed;

use std::path::PathBuf;
use std::time::Duration;

pub use credential::Credential;
pub use expiry::is_unexpired;
pub use typed::RefreshError;

use crate::core::{Change, Ending, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Guard, Lease, Request};
use crate::once::Gate;
use crate::store::{Draft, Plan, Shelf, Stored, Write};

/// A value that is refreshed under a lease, made by [`Request::refresh`].
///
/// A usable value is returned without taking the lease. Otherwise the caller takes it and looks
/// again, so it is never handed a stale copy and a token that works once is spent once. A new value
/// is saved whole, synced and with mode 0600 before it is returned. A failure leaves the old value
/// as it was, and those who waited for that attempt get [`LeaderFailed`](ErrorKind::LeaderFailed).
#[derive(Clone, Debug)]
#[must_use = "a refresh does nothing until a value is asked of it"]
pub struct Refresh {
    pub(crate) gate: Gate,
    file: Option<PathBuf>,
}

/// Makes sense of a value's bytes.
pub(crate) trait Judge {
    type Value;

    /// The value if it is usable. `is_ours` tells that `stored.obtained` is when it was issued. An
    /// error is a clause that says what is wrong without quoting the value.
    fn usable(&mut self, stored: &Stored, is_ours: bool) -> Result<Option<Self::Value>, String>;

    /// Whether a draft that its writer never finished with is a whole successor to `old`.
    fn is_whole(&self, draft: &Stored, old: Option<&Stored>) -> bool;
}

impl Request {
    /// A value kept under this lease.
    pub fn refresh(self) -> Refresh {
        Refresh { gate: Gate::new(self, true), file: None }
    }
}

impl Refresh {
    /// Keeps the value in `file`, which a login tool may also write, and not in the store.
    pub fn file(self, file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// Fails with [`BackingOff`](ErrorKind::BackingOff) rather than refresh within `pause` of an
    /// attempt that failed.
    pub fn retry_after(mut self, pause: Duration) -> Self {
        self.gate.retry_after = Some(pause);
        self
    }

    fn lease(&self) -> &Lease {
        self.gate.lease()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.file.is_some() && self.lease().store().backend.is_remote() {
            return Err(Error::invalid(
                "a value in a file of your choosing is on one host, but this store is shared between hosts; \
                 keep the value in the store, or use a local store for this lease",
            ));
        }
        self.gate.request.check_exclusive("a refresh")
    }

    fn read(&self, guard: Option<&Guard>) -> Result<Option<Stored>> {
        match &self.file {
            Some(file) => Shelf::read_file(file),
            None => self.lease().look(guard, |session| session.value()),
        }
    }

    pub(crate) fn shelf(&self, guard: &Guard) -> Result<Shelf> {
        self.file.as_deref().map_or_else(|| guard.held().main.session()?.shelf(), Shelf::around)
    }

    /// The error for a stored value that `fault` describes.
    pub(crate) fn unreadable(&self, fault: &str) -> Error {
        let what = self.file.as_ref().map_or_else(
            || format!("the value of {}", self.lease().key()),
            |file| file.display().to_string(),
        );
        Error::new(ErrorKind::BadValue, format_args!("{what} {fault}"))
    }

    /// [`Refresh::unreadable`], with the way out for a value whose file the caller does not know.
    fn unusable(&self, fault: &str) -> Error {
        match self.file {
            Some(_) => self.unreadable(fault),
            None => self.unreadable(fault).and("'tenure forget' deletes the value"),
        }
    }

    /// One look for a usable value. Under the lease it leaves the one that it found in `old`.
    pub(crate) fn look<J: Judge>(
        &self,
        judge: &mut J,
        guard: Option<&Guard>,
        old: &mut Option<Stored>,
    ) -> Result<Option<J::Value>> {
        let stored = self.read(guard)?;
        let Some(guard) = guard else {
            // What cannot be read may be a login tool's write in progress, so it gets a second look.
            let usable =
                stored.and_then(|stored| judge.usable(&stored, self.file.is_none()).ok()?);
            return Ok(usable
                .inspect(|_| self.lease().explain(format_args!("the stored value is usable"))));
        };
        let saved = guard.held().main.session()?.inspect(false)?.record.value_obtained;
        *old = stored;
        if let Some(stored) = old {
            let is_ours = self.file.is_none() || saved == Some(stored.obtained);
            if let Some(value) =
                judge.usable(stored, is_ours).map_err(|fault| self.unusable(&fault))?
            {
                self.lease().explain(format_args!("the value is usable at a second look"));
                return Ok(Some(value));
            }
        }
        let Some(adopted) = self.adopt_leftover(judge, guard, old.as_ref())? else {
            return Ok(None);
        };
        judge.usable(old.insert(adopted), true).map_err(|fault| self.unusable(&fault))
    }

    /// Adopts what a killed holder had obtained but not saved, and sets any other draft aside. One
    /// that has expired since is adopted too, because it holds the only token that still works.
    fn adopt_leftover(
        &self,
        judge: &impl Judge,
        guard: &Guard,
        old: Option<&Stored>,
    ) -> Result<Option<Stored>> {
        let (shelf, mut adopted) = (self.shelf(guard)?, None);
        let leftovers = shelf.leftovers();
        // If the lease has passed on, one may be the new holder's, as is the token to spend.
        guard.check()?;
        for mut draft in leftovers {
            let is_next =
                |new: &Stored| adopted.is_none() && draft.follows(old) && judge.is_whole(new, old);
            // One that cannot be read just now is left for a later caller to adopt.
            let contents = draft.read().or_else(|error| {
                if error.kind() == ErrorKind::Io { Err(error) } else { Ok(None) }
            })?;
            if let Some(new) = contents.filter(is_next) {
                draft.detach(guard.fence(), old, &new);
                draft.seal()?;
                let plan = Plan { writes: &[Write::Value(&draft, &new)], ..Plan::default() };
                guard.held().main.act(&plan, |change, key| {
                    change.verify(key).map(drop).map(|()| note(change, &new))
                })?;
                self.lease().explain(format_args!(
                    "adopted the value that an interrupted refresh had obtained"
                ));
                adopted = Some(new);
            } else if let Some(path) = draft.set_aside() {
                self.lease().warn(format_args!(
                    "the output of an interrupted refresh was not adopted; it is kept in {}",
                    path.display()
                ));
            }
        }
        Ok(adopted)
    }

    /// Makes `new`, which `draft` holds, the value, and releases the lease in the same step.
    pub(crate) fn save(
        &self,
        guard: &Guard,
        draft: &Draft<'_>,
        new: &Stored,
        exit_code: Option<u8>,
    ) -> Result<()> {
        draft.seal()?;
        let ending = Ending::Ran { outcome: Outcome::Succeeded, exit_code };
        guard.end_with(ending, &[Write::Value(draft, new)], |change| note(change, new))
    }

    /// Adds to `error` where the new value is, after keeping it safe if it did not become the value.
    pub(crate) fn account_for(
        &self,
        error: Error,
        draft: &Draft<'_>,
        new: Option<&Stored>,
    ) -> Error {
        let is_stored = |new: &Stored| {
            self.read(None)
                .is_ok_and(|stored| stored.is_some_and(|stored| stored.bytes == new.bytes))
        };
        if !draft.exists() && new.is_some_and(is_stored) {
            return error.and("the new value is in place nonetheless");
        }
        // The value is sound and the store is at fault, so the next holder must not spend the old one.
        if error.kind() == ErrorKind::Io && new.is_some_and(|new| draft.holds(&new.bytes)) {
            let path = draft.path();
            return error
                .and(format_args!("the output is kept in {} for the next call", path.display()));
        }
        match new.map_or_else(|| draft.set_aside(), |new| draft.rescue(&new.bytes)) {
            Some(path) => error.and(format_args!("the output is kept in {}", path.display())),
            None => error,
        }
    }
}

/// serde's own message may quote the value, so only the position is passed on.
fn place_of(error: &serde_json::Error) -> String {
    format!(" (line {}, column {})", error.line(), error.column())
}

fn note(change: &mut Change<'_>, new: &Stored) {
    change.record.value_obtained = Some(new.obtained);
}
