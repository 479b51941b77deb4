//! Getting from a call to a usable value, or to the caller's turn to refresh it.

use std::sync::Arc;

use super::freshness::Freshness;
use super::home::{Held, Home};
use super::judge::{Fault, Judge, Seen};
use super::turn::Turn;
use crate::core::Ending;
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::lease::Caller;
use crate::path::Stored;

/// How a call goes on once it has looked at the value.
pub(crate) enum Start<V> {
    Usable(V),
    Turn(Box<Turn>),
}

/// Reads a value, and says how fresh it is. An error says what is wrong without quoting the value.
pub(crate) trait Test<V>: FnMut(&Seen) -> Result<(Freshness, V), Fault> {}

impl<V, F: FnMut(&Seen) -> Result<(Freshness, V), Fault>> Test<V> for F {}

/// Which stored values may be returned in place of a failure.
pub(crate) struct Fallback {
    /// What to warn of.
    pub failure: String,
    pub takes_fresh: bool,
    pub takes_expiring: bool,
}

impl Fallback {
    pub fn any(failure: String) -> Self {
        Self { failure, takes_fresh: true, takes_expiring: true }
    }

    /// `None` if the caller must hear of `error` whatever is stored.
    pub fn after(error: &Error) -> Option<Self> {
        match error.kind() {
            ErrorKind::Invalid
            | ErrorKind::UnsafeStore
            | ErrorKind::Cancelled
            | ErrorKind::Deadlock => None,
            // Another read would only wait for the server again.
            ErrorKind::Io if error.io_error().is_none() => None,
            // After an I/O error, a fresh value may be the one that could not be synced.
            kind => {
                Some(Self { takes_fresh: kind != ErrorKind::Io, ..Self::any(error.to_string()) })
            }
        }
    }
}

impl Home {
    /// Returns a usable value, or else waits for the caller's turn to refresh it.
    pub async fn start<V>(
        self: &Arc<Self>,
        caller: Caller,
        judge: &Judge,
        test: &mut impl Test<V>,
    ) -> Result<Start<V>> {
        self.check()?;
        loop {
            // What cannot be read may be a login tool's write in progress, so it gets a second look.
            if let Some(Ok((Freshness::Fresh, value))) =
                self.glance(caller, judge).await?.map(|it| test(&it))
            {
                self.explain(format_args!("the stored value is usable"));
                return Ok(Start::Usable(value));
            }
            let (held, home, judge) = (self.hold(caller).await?, Arc::clone(self), judge.clone());
            let look_again = move || Ok((home.read_value(&judge, Some(&held))?, held, home, judge));
            let (seen, held, home, judge) = caller.step(look_again).await?;
            let fault = match seen.as_ref().map(&mut *test) {
                Some(Ok((Freshness::Fresh, value))) => {
                    self.explain(format_args!("the value is usable at a second look"));
                    caller.step(move || held.end(Ending::Unused, None).or(Ok(()))).await?;
                    return Ok(Start::Usable(value));
                }
                verdict => verdict.and_then(Result::err),
            };
            let old = seen.map(|seen| seen.stored);
            let take_turn = move || match fault {
                Some(fault) => Err(home.refuse(fault, &held, old.as_ref())),
                None => Turn::take(home, judge, held, old),
            };
            if let Some(turn) = caller.step(take_turn).await? {
                return Ok(Start::Turn(turn));
            }
        }
    }

    /// The look that holds nothing.
    async fn glance(self: &Arc<Self>, caller: Caller, judge: &Judge) -> Result<Option<Seen>> {
        let (home, judge) = (Arc::clone(self), judge.clone());
        caller.step(move || home.read_value(&judge, None)).await
    }

    fn read_value(&self, judge: &Judge, held: Option<&Held>) -> Result<Option<Seen>> {
        let Some(stored) = self.read(held)? else { return Ok(None) };
        let by_age = judge.credential().filter(|it| it.goes_by_age(&stored));
        let began = by_age.map_or(stored.obtained, |it| self.first_seen(held, &stored, it));
        let was_issued = match held.and_then(Held::guard) {
            _ if self.file().is_none() => true,
            Some(guard) => {
                guard.read(|reader| reader.record())?.record.value_obtained == Some(began)
            }
            None => false,
        };
        Ok(Some(Seen { stored, began, was_issued }))
    }

    /// The error for a value that cannot be read. Its caller is no judge of a draft, which may be the remedy.
    fn refuse(&self, fault: Fault, held: &Held, old: Option<&Stored>) -> Error {
        let hint = fault.hint.or(self.file().is_none().then_some(Hint::BadStoredValue));
        let drafts = self.value_file(held).into_iter().flat_map(|it| it.leftovers(old, None));
        drafts.fold(self.unreadable(Fault { hint, ..fault }), |error, draft| {
            error.and(format_args!("an interrupted refresh left {}", draft.path().display()))
        })
    }

    /// After a failure, the stored value if it works: the old one, or one that was saved meanwhile.
    pub async fn fall_back<V>(
        self: &Arc<Self>,
        caller: Caller,
        judge: &Judge,
        test: &mut impl Test<V>,
        fallback: Option<Fallback>,
    ) -> Option<V> {
        let Fallback { failure, takes_fresh, takes_expiring } = fallback?;
        let (freshness, value) = test(&self.glance(caller, judge).await.ok()??).ok()?;
        if !(freshness == Freshness::Fresh && takes_fresh
            || freshness == Freshness::Expiring && takes_expiring)
        {
            return None;
        }
        self.warn(format_args!("{failure}; using the stored value, which has not expired"));
        Some(value)
    }
}
