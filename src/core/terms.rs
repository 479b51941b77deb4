//! What a lease keeps of how its work is called for, so that others can tell when it will run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Secs;
use super::holder::is_default;

/// A caller's schedule and backoff. They are only reported: each call goes by its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    /// The period, as text, so that a build which cannot read it still keeps it.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<String>,
    /// The caller's `TZ`, if the period goes by the local clock.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// How many seconds that clock was ahead of UTC at `since`.
    #[serde(skip_serializing_if = "is_default")]
    pub utc_offset: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_key: bool,
    /// Work that is marked as unfinished is due, whatever the schedule says.
    #[serde(skip_serializing_if = "is_default")]
    pub redoes_unfinished: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub splay: Secs,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after: Option<Secs>,
    /// When a caller first gave these terms.
    pub since: Timestamp,
}

impl Terms {
    pub fn is_scheduled(&self) -> bool {
        self.every.is_some() || self.has_key
    }

    /// Whether they ask for the same, whenever each was given.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { since: self.since, ..other.clone() }
    }

    /// Puts these terms in the place of `kept`, unless that would lose a schedule: a restore that is
    /// run by hand says nothing of when the backup is due.
    pub(super) fn replace(&self, kept: &mut Option<Self>, now: Timestamp) {
        let stays =
            |kept: &Self| kept.is_like(self) || (kept.is_scheduled() && !self.is_scheduled());
        if !kept.as_ref().is_some_and(stays) {
            let says_anything = self.is_scheduled() || self.retry_after.is_some();
            *kept = says_anything.then(|| Self { since: now, ..self.clone() });
        }
    }
}
