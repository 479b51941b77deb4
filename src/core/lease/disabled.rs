//! Holds: orders that keep new callers from a lease. Each reason has its own.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::core::{Change, Secs, format_duration, span};

/// The most holds that a lease has at once.
pub(crate) const MAX_HOLDS: usize = 64;

/// One hold: why, and for how long, a lease is [disabled](crate::Lease::disable).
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

impl Record {
    /// The hold that lasts longest.
    pub fn disabled(&self) -> Option<&Disabled> {
        self.holds.iter().rev().max_by_key(|hold| hold.until.unwrap_or(Timestamp::MAX))
    }
}

impl Change<'_> {
    /// Lets nobody new in, for `length` if there is one. Of two holds with one reason, the later end stands.
    /// Returns false if the lease has too many.
    pub fn disable(&mut self, length: Option<Secs>, reason: Option<String>) -> bool {
        self.reap();
        let (since, holds) = (self.now.wall, &mut self.record.holds);
        let until = length.and_then(|length| since.checked_add(length.get()).ok());
        match holds.iter().position(|hold| hold.reason == reason) {
            Some(same) => {
                holds[same].until = holds[same].until.zip(until).map(|(old, new)| old.max(new))
            }
            None if holds.len() >= MAX_HOLDS => return false,
            None => holds.push(Disabled { since, until, reason }),
        }
        (self.effects.sync, self.has_news) = (true, true);
        self.call_next();
        true
    }

    /// Lifts the hold with this `reason`, or with none all of them, and returns those.
    pub fn enable(&mut self, reason: Option<&str>) -> Vec<Disabled> {
        self.reap();
        let lifted = self.lift(|hold| {
            reason.is_none_or(|reason| hold.reason.as_deref().unwrap_or_default() == reason)
        });
        self.effects.sync = true;
        self.call_next();
        lifted
    }

    /// Lifts the holds that are over. One that a wrong clock has dated ahead keeps its length.
    pub(super) fn lift_past_holds(&mut self) {
        let now = self.now.wall;
        for hold in
            self.record.holds.iter_mut().filter(|hold| hold.since > now && hold.until.is_some())
        {
            hold.until =
                hold.until.map(|until| now.checked_add(span(hold.since, until)).unwrap_or(until));
            hold.since = now;
        }
        self.lift(|hold| hold.until.is_some_and(|until| until <= now));
    }

    fn lift(&mut self, is_chosen: impl Fn(&Disabled) -> bool) -> Vec<Disabled> {
        let lifted: Vec<_> = self.record.holds.extract_if(.., |hold| is_chosen(hold)).collect();
        let now = self.now.wall;
        let first = lifted.iter().map(|hold| hold.since).min();
        let last = lifted.iter().map(|hold| hold.until.map_or(now, |until| until.min(now))).max();
        if let Some((first, last)) = first.zip(last) {
            // The time that a remaining hold covers is counted when that is lifted.
            let last = self.record.holds.iter().map(|hold| hold.since).fold(last, Timestamp::min);
            if first <= last {
                self.account().add_break(first, last);
            }
            self.has_news = true;
        }
        lifted
    }
}
