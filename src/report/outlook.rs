//! The parts of a status that tell when work will run, and what is wrong.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::core::{Due, Outcome, Outlook, Secs, Terms};

/// The schedule that a lease's work was last called on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its period, as an [`Every`](crate::Every) is written.
    pub every: Option<String>,
    /// Whether it has a [key](crate::Task::key).
    pub has_key: bool,
    /// Its [splay](crate::Task::splay), or zero.
    pub splay: Duration,
}

impl ScheduleInfo {
    pub(super) fn of(terms: &Terms) -> Option<Self> {
        let Terms { every, has_key, splay, .. } = terms.clone();
        terms.is_scheduled().then_some(Self { every, has_key, splay: splay.get() })
    }
}

impl Serialize for ScheduleInfo {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let mut fields = output.serialize_map(None)?;
        fields.serialize_entry("every", &self.every)?;
        fields.serialize_entry("has_key", &self.has_key)?;
        fields.serialize_entry("splay", &Secs::from(self.splay))?;
        fields.end()
    }
}

/// Why a call on the kept schedule would not run now, even if the lease were free and enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delay {
    /// The work is not due until then.
    NotDueUntil(Timestamp),
    /// The work is done until the next boot, or until its key changes.
    Done,
    /// The last run failed, and callers are turned away until then.
    BackoffUntil(Timestamp),
}

impl Delay {
    pub(super) fn all(outlook: &Outlook<'_>) -> Vec<Self> {
        let scheduled = outlook.due().and_then(|due| match due {
            Due::Now => None,
            Due::At(time) => Some(Self::NotDueUntil(time)),
            Due::Never => Some(Self::Done),
        });
        scheduled.into_iter().chain(outlook.backoff_ends().map(Self::BackoffUntil)).collect()
    }
}

/// Something that needs a person. Its `Display` form is the word used in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// The last run that counts failed, was killed, expired or crashed.
    Failed {
        /// Which of those.
        outcome: Outcome,
        /// Its command's exit code.
        exit_code: Option<u32>,
    },
    /// Scheduled work has been due for longer than its margin allows.
    Overdue {
        /// When it should have run.
        since: Timestamp,
    },
    /// A holder is past its TTL.
    Expired,
    /// A job has outlived the process that supervised it.
    Orphaned,
    /// The record is damaged, so nothing else is known.
    Damaged,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed { .. } => "failed",
            Self::Overdue { .. } => "overdue",
            Self::Expired => "expired",
            Self::Orphaned => "orphaned",
            Self::Damaged => "damaged",
        })
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}
