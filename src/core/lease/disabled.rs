//! An order that keeps new callers from a lease.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::core::{Change, Secs, format_duration, span};

/// Why, and for how long, a lease is [disabled](crate::Lease::disable).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Disabled {
    /// When it was disabled.
    pub since: Timestamp,
    /// When that ends by itself, if it does.
    pub until: Option<Timestamp>,
    /// What callers are told.
    pub reason: Option<String>,
}

impl Disabled {
    /// How long it has left, if it ends by itself. That is zero once it has.
    pub(crate) fn left(&self, now: Timestamp) -> Option<Duration> {
        self.until.map(|until| span(now, until))
    }

    /// Says so in words that follow "it is", as things stand at `now`.
    pub fn describe(&self, now: Timestamp) -> impl Display {
        Description(self, now)
    }
}

struct Description<'a>(&'a Disabled, Timestamp);

impl Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.left(self.1) {
            Some(left) => write!(f, "disabled for another {}", format_duration(left))?,
            None => f.write_str("disabled until further notice")?,
        }
        if let Some(reason) = &self.0.reason {
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}

impl Change<'_> {
    /// Lets nobody new in, for `length` if there is one. It replaces any earlier order.
    pub fn disable(&mut self, length: Option<Secs>, reason: Option<String>) {
        let since = self.now.wall;
        let until = length.and_then(|length| since.checked_add(length.get()).ok());
        self.set_disabled(Some(Disabled { since, until, reason }));
    }

    /// Returns whether the lease was disabled.
    pub fn enable(&mut self) -> bool {
        self.set_disabled(None).is_some()
    }

    fn set_disabled(&mut self, disabled: Option<Disabled>) -> Option<Disabled> {
        self.reap();
        let before = std::mem::replace(&mut self.record.disabled, disabled);
        if let Some(Disabled { since, .. }) = before {
            let now = self.now.wall;
            self.account().add_break(since, now);
        }
        (self.effects.sync, self.has_news) = (true, true);
        self.call_next();
        before
    }
}
