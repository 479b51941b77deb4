//! Saving what a Rust caller has made. It is meant, so it is never judged and no old copy is kept.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::RefreshError;
use super::fields::place_of;
use super::freshness::Freshness;
use super::home::{Held, Home};
use super::judge::{Fault, Judge, Seen};
use super::merge::with_unknown_fields;
use super::start::{Fallback, Start, Test};
use super::turn::{Turn, install};
use crate::core::{Ending, Note, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Caller, ThreadClaims};
use crate::os;
use crate::path::{MAX_VALUE_BYTES, Stored, while_holding};
use crate::store::Write;

pub(super) fn parse<T: DeserializeOwned>(stored: &Stored) -> Result<T, Fault> {
    serde_json::from_slice(stored.text()).map_err(|error| {
        // Only this one of serde's messages is sure to quote nothing of the value.
        let message = error.to_string();
        if message.starts_with("missing field") {
            return format!("is not of the expected type: {message}").into();
        }
        let fault =
            if error.is_data() { "is not of the expected type" } else { "is not JSON in UTF-8" };
        format!("{fault}{}; mend or remove it", place_of(&error)).into()
    })
}

pub(super) fn judge_of<T: DeserializeOwned>() -> Judge {
    Judge::Typed(|stored| parse::<T>(stored).is_ok())
}

/// Reads a value as a `T`, and puts it to the caller's test.
pub(super) fn test_of<T: DeserializeOwned, U: Into<Freshness>>(
    mut is_usable: impl FnMut(&T) -> U,
) -> impl Test<T> {
    move |seen: &Seen| parse(&seen.stored).map(|value| (is_usable(&value).into(), value))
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

pub(super) fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    // serde's own message might quote the value.
    serde_json::to_vec(value).map_err(|_| refused("cannot be written as JSON"))
}

fn refused(fault: &str) -> Error {
    Error::new(ErrorKind::BadValue, format_args!("the new value {fault}"))
}

fn check_size(bytes: &[u8]) -> Result<()> {
    if bytes.len() as u64 > MAX_VALUE_BYTES {
        Err(refused("is over the limit of 16 MiB"))
    } else {
        Ok(())
    }
}

impl Home {
    /// Ends a refresh by a closure: warns of a new value that is of no use, or falls back on the stored one.
    pub(super) async fn settle<T: DeserializeOwned, E, U: Into<Freshness>>(
        self: &Arc<Self>,
        caller: Caller,
        rotated: Result<T, RefreshError<T, E>>,
        mut is_usable: impl FnMut(&T) -> U,
    ) -> Result<T, RefreshError<T, E>> {
        let fallback = match &rotated {
            Ok(new) => {
                if self.lease().is_some_and(|it| it.store().is_observed())
                    && is_usable(new).into() == Freshness::Expired
                {
                    self.warn_of_expired_arrival();
                }
                return rotated;
            }
            Err(RefreshError::Lease(error)) => Fallback::after(error),
            // Only a fresh value, which someone else has saved, is better than a new one that is not saved.
            Err(RefreshError::Unsaved { error, .. }) => {
                Fallback::after(error).map(|it| Fallback { takes_expiring: false, ..it })
            }
            // The closure's error may quote a token.
            Err(RefreshError::Work(_)) => {
                Some(Fallback::any(format!("the refresh of {self} failed")))
            }
        };
        let stored =
            self.fall_back(caller, &judge_of::<T>(), &mut test_of(is_usable), fallback).await;
        stored.map_or(rotated, Ok)
    }

    /// Waits for the caller's turn, whatever the value is.
    pub(super) async fn turn_to_edit(self: &Arc<Self>, caller: Caller) -> Result<Box<Turn>> {
        let mut never_usable = |_: &Seen| Ok((Freshness::Expired, ()));
        loop {
            if let Start::Turn(turn) = self.start(caller, &Judge::Bytes, &mut never_usable).await? {
                return Ok(turn);
            }
        }
    }

    /// Replaces the value with `bytes`, whatever is there, and removes every copy.
    pub(super) async fn set(self: &Arc<Self>, caller: Caller, bytes: Vec<u8>) -> Result<()> {
        check_size(&bytes)?;
        let (held, home) = (self.hold(caller).await?, Arc::clone(self));
        let log_in = move || {
            let value_file = home.value_file(&held)?;
            let (draft, obtained) = value_file.login(&bytes)?;
            let new = Stored { bytes, obtained, is_dated_by_file: true };
            let save = || {
                draft.seal()?;
                home.restart_age(&held, &new, None);
                install(&home, &held, (&draft, &new), Note::Value(obtained, None), None)
            };
            value_file.remove_copies_after(save).inspect_err(|_| draft.discard())?;
            held.end(Outcome::Succeeded.into(), None)
        };
        caller.step(log_in).await
    }

    /// Removes the value and every copy. The copies go first, so that none is adopted after a crash.
    pub(super) async fn remove(self: &Arc<Self>, caller: Caller) -> Result<()> {
        if self.file().and_then(|file| file.parent()).is_some_and(|it| !it.join(".").exists()) {
            return Ok(());
        }
        let (held, home) = (self.hold(caller).await?, Arc::clone(self));
        let log_out = move || {
            let value_file = home.value_file(&held)?;
            let (ending, note) = (Ending::from(Outcome::Released), Some(Note::ValueRemoved));
            value_file.remove_copies_after(|| held.check())?;
            match (home.file(), held.guard()) {
                (None, Some(guard)) => guard.end_with(ending, &[Write::RemoveValue], note),
                _ => value_file.remove_value().and_then(|()| held.end(ending, note)),
            }
        };
        caller.step(log_out).await
    }
}

impl Turn {
    /// Runs `rotate`, saves what it makes, and releases the lease.
    pub(super) fn rotate<T: Serialize + DeserializeOwned, E>(
        mut self,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        let old = self.old.as_ref().and_then(|old| parse(old).ok());
        let value = self.run(|| rotate(old), Outcome::Failed.into())?;
        let shared = self.old.as_ref().filter(|_| self.home.file().is_some());
        let bytes = to_json(&value).map(|json| {
            shared.and_then(|old| with_unknown_fields::<T>(old.text(), &json)).unwrap_or(json)
        });
        match self.save_bytes(bytes) {
            Ok(()) => Ok(value),
            Err(error) => Err(RefreshError::Unsaved { value, error }),
        }
    }

    /// The same for bytes. Nothing is written if they stay as they were.
    pub(super) fn edit<E>(
        mut self,
        edit: impl FnOnce(Option<Vec<u8>>) -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, RefreshError<Vec<u8>, E>> {
        let old = self.old.as_ref().map(|old| old.text().to_vec());
        let value = self.run(|| edit(old), Outcome::Released.into())?;
        if self.old.as_ref().map_or(&[][..], Stored::text) == value {
            self.give_up(Ending::Unused);
        } else if let Err(error) = self.save_bytes(Ok(value.clone())) {
            return Err(RefreshError::Unsaved { value, error });
        }
        Ok(value)
    }

    /// Runs the caller's closure. If that fails, the turn is over and the lease records `failure`.
    fn run<T, E>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
        failure: Ending,
    ) -> Result<T, RefreshError<T, E>> {
        let made = match &self.held {
            Held::Lease(guard) => ThreadClaims::of(guard).during(work),
            Held::Lock(guard, _) => while_holding(guard.path(), work),
        };
        made.inspect_err(|_| self.give_up(failure)).map_err(RefreshError::Work)
    }

    fn give_up(&self, ending: Ending) {
        self.draft.discard();
        _ = self.held.end(ending, None);
    }

    fn save_bytes(&mut self, bytes: Result<Vec<u8>>) -> Result<()> {
        let bytes = bytes.inspect_err(|_| self.give_up(Outcome::Failed.into()))?;
        if !self.draft.exists() && self.home.read(None).is_ok_and(|present| present.is_none()) {
            // If the lease was lost, the user may have logged out since, and nothing is to be left.
            self.held.check()?;
        }
        let mut new = Stored { bytes, obtained: os::now().wall, is_dated_by_file: true };
        let saved = check_size(&new.bytes).and_then(|()| {
            new.obtained = self.draft.fill(self.held.writer(), &new.bytes)?;
            self.save(&new, None)
        });
        saved.map_err(|error| self.account_for(error, Some(&new))).inspect_err(|_| self.held.fail())
    }
}
