//! Refreshing a value of the caller's own type, kept as JSON.

use std::io::Write;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fields::place_of;
use super::merge::with_unknown_fields;
use super::{Freshness, Refresh, RefreshError, Start, Turn, Validator};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Lease, ThreadClaims};
use crate::os;
use crate::store::{Draft, MAX_VALUE_BYTES, Stored};

/// Reads a value as a `T`, and puts it to the caller's test.
pub(super) struct Typed<T, F> {
    pub test: F,
    value: PhantomData<fn() -> T>,
}

impl<T, F> Typed<T, F> {
    pub fn new(test: F) -> Self {
        Self { test, value: PhantomData }
    }
}

pub(super) fn parse<T: DeserializeOwned>(stored: &Stored) -> Result<T, String> {
    serde_json::from_slice(stored.text()).map_err(|error| {
        let fault =
            if error.is_data() { "is not of the expected type" } else { "is not JSON in UTF-8" };
        format!("{fault}{}; mend or remove it", place_of(&error))
    })
}

impl<T: DeserializeOwned, U: Into<Freshness>, F: FnMut(&T) -> U> Validator for Typed<T, F> {
    type Value = T;

    fn usable(&mut self, stored: &Stored, _: bool) -> Result<Option<T>, super::Fault> {
        Ok(Some(parse(stored)?).filter(|value| (self.test)(value).into() == Freshness::Fresh))
    }

    fn unexpired(&mut self, stored: &Stored) -> Option<T> {
        parse(stored).ok().filter(|value| (self.test)(value).into() != Freshness::Expired)
    }

    fn is_whole(&self, draft: &Stored, _: Option<&Stored>, _: bool) -> bool {
        parse::<T>(draft).is_ok()
    }
}

/// `is_usable`, but for `rejected`. Saving may round a time or skip a field, so the stored value is
/// compared with what `rejected` reads back as too.
pub(super) fn unless_rejected<T: Serialize + DeserializeOwned + PartialEq, U: Into<Freshness>>(
    rejected: &T,
    mut is_usable: impl FnMut(&T) -> U,
) -> impl FnMut(&T) -> bool {
    let read_back: Option<T> =
        serde_json::to_vec(rejected).and_then(|json| serde_json::from_slice(&json)).ok();
    move |stored| {
        stored != rejected
            && Some(stored) != read_back.as_ref()
            && is_usable(stored).into() == Freshness::Fresh
    }
}

impl Lease {
    /// The stored value if `is_usable` accepts it, and otherwise the one that `rotate` makes from it.
    /// Of many callers, one rotates and the rest get its result. Short for [`Refresh::get`].
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("api")?;
    /// use std::time::{Duration, SystemTime};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Token { secret: String, expires_at: SystemTime, lifetime: Duration }
    ///
    /// let token = lease.refresh(
    ///     |token: &Token| tenure::Freshness::of(token.expires_at, token.lifetime),
    ///     |_old| {
    ///         let lifetime = Duration::from_secs(3600);
    ///         let expires_at = SystemTime::now() + lifetime;
    ///         Ok::<_, std::io::Error>(Token { secret: "new".into(), expires_at, lifetime })
    ///     },
    /// )?;
    /// assert_eq!(token.secret, "new");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn refresh<T: Serialize + DeserializeOwned, E, U: Into<Freshness>>(
        &self,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.request().refresh().get(is_usable, rotate)
    }
}

impl Refresh {
    /// The stored value if `is_usable` accepts it, and otherwise the one that `rotate` makes from
    /// it. `rotate` gets `None` the first time, and runs under the lease.
    ///
    /// `is_usable` gives a `bool` or a [`Freshness`]. If the refresh fails while the stored value is
    /// [`Expiring`](Freshness::Expiring), or someone has saved a usable one meanwhile, that is
    /// returned with a [`Warning`](crate::NoticeKind::Warning).
    ///
    /// The fields of a [`file`](Refresh::file) that `T` lacks are kept, apart from the expiry of a
    /// token that has changed.
    pub fn get<T: Serialize + DeserializeOwned, E, U: Into<Freshness>>(
        &self,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        let mut validator = Typed::new(is_usable);
        let rotated = match self.start(&mut validator) {
            Ok(Start::Usable(value)) => return Ok(value),
            Ok(Start::Turn(turn)) => turn.rotate(rotate),
            Err(error) => Err(error.into()),
        };
        match rotated {
            Ok(new) => Ok(self.arrived(new, &mut validator.test)),
            Err(failure) => {
                self.recover(&mut Typed::new(failure.test_for(validator.test)), failure)
            }
        }
    }

    /// [`Refresh::get`] after a server has refused `rejected`, as with a 401. It rotates only if
    /// that is still the stored value, so many callers refused together cause one rotation. It never
    /// falls back on a value that is expiring.
    pub fn replace<T: Serialize + DeserializeOwned + PartialEq, E, U: Into<Freshness>>(
        &self,
        rejected: &T,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.get(unless_rejected(rejected, is_usable), rotate)
    }

    /// Warns of a new value that is of no use.
    pub(super) fn arrived<T, U: Into<Freshness>>(&self, new: T, test: impl FnOnce(&T) -> U) -> T {
        if self.lease().store().is_observed() && test(&new).into() == Freshness::Expired {
            self.warn_of_expired_arrival();
        }
        new
    }

    /// Falls back on the stored value, if `validator` accepts it.
    pub(super) fn recover<T, E>(
        &self,
        validator: &mut impl Validator<Value = T>,
        failure: RefreshError<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        let stored = match &failure {
            RefreshError::Lease(error) | RefreshError::Unsaved { error, .. } => {
                self.fall_back_after(validator, error)
            }
            // The closure's error may quote a token.
            RefreshError::Work(_) => self.fall_back(
                validator,
                &format_args!("the refresh of {} failed", self.lease().key()),
            ),
        };
        stored.ok_or(failure)
    }
}

impl<T, E> RefreshError<T, E> {
    /// The test that a stored value must pass to be returned in place of this failure. Only a fresh
    /// one, which someone else saved, is better than a new value that was not saved.
    pub(super) fn test_for<U: Into<Freshness>, F: FnMut(&T) -> U>(
        &self,
        mut test: F,
    ) -> impl FnMut(&T) -> Freshness + use<T, E, U, F> {
        let has_new = matches!(self, Self::Unsaved { .. });
        move |value| match test(value).into() {
            Freshness::Expiring if has_new => Freshness::Expired,
            freshness => freshness,
        }
    }
}

impl Turn {
    /// Runs `rotate`, saves what it makes, and releases the lease.
    pub(super) fn rotate<T: Serialize + DeserializeOwned, E>(
        self,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        let mut draft = self.draft()?;
        let old = self.old.as_ref().and_then(|old| parse(old).ok());
        let result = match ThreadClaims::of(&self.guard).during(|| rotate(old)) {
            Ok(value) => match self.save_value(&mut draft, &value) {
                Ok(()) => return Ok(value),
                Err(error) => RefreshError::Unsaved { value, error },
            },
            Err(error) => {
                draft.discard();
                RefreshError::Work(error)
            }
        };
        _ = self.guard.fail();
        Err(result)
    }

    fn save_value<T: Serialize + DeserializeOwned>(
        &self,
        draft: &mut Draft<'_>,
        value: &T,
    ) -> Result<()> {
        let refused =
            |fault| Error::new(ErrorKind::BadValue, format_args!("the new value {fault}"));
        let json = serde_json::to_vec(value)
            .map_err(|_| self.account_for(refused("cannot be written as JSON"), draft, None))?;
        let shared = self.old.as_ref().filter(|_| self.refresh.file.is_some());
        let bytes =
            shared.and_then(|old| with_unknown_fields::<T>(old.text(), &json)).unwrap_or(json);
        let mut new = Stored { bytes, obtained: os::now().wall, is_dated_by_file: true };
        let mut save = || {
            if new.bytes.len() as u64 > MAX_VALUE_BYTES {
                return Err(refused("is over the limit of 16 MiB"));
            }
            let written = draft.file().write_all(&new.bytes).and_then(|()| draft.file().metadata());
            new.obtained =
                os::modified(&written.map_err(|cause| Error::file("write", &draft.path(), cause))?);
            self.save(draft, &new, None, None)
        };
        save().map_err(|error| self.account_for(error, draft, Some(&new)))
    }
}
