//! What a lease keeps of how its work is called for, so that others can tell when it will run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::retries::Backoff;
use crate::core::name::Name;
use crate::core::{Account, Secs, is_default};

/// A caller's schedule and backoff. Each call goes by its own, and a report by those of the last call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    /// The period, as text, so that a build which cannot read it still keeps it.
    #[serde(skip_serializing_if = "is_default")]
    pub every: Option<String>,
    /// The time zone that the caller named, if the period goes by the local clock.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// How many seconds that clock was ahead of UTC when the terms were `given`.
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
    pub within: Option<Secs>,
    /// The leases whose successes it follows.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after: Option<Backoff>,
    /// When a caller first gave these terms.
    pub given: Timestamp,
    /// When a caller first gave this period.
    pub since: Timestamp,
}

impl Terms {
    pub fn is_scheduled(&self) -> bool {
        self.every.is_some() || self.has_key || !self.after.is_empty()
    }
}

impl Account {
    /// Since when the period of `terms` has been in force, unless a call at `now` is the first with it. Summer
    /// time changes only the offset, and another name for the same zone only the name.
    pub fn in_force_since(&self, terms: &Terms, now: Timestamp) -> Option<Timestamp> {
        let has_moved =
            |kept: &Terms| kept.zone != terms.zone && kept.utc_offset != terms.utc_offset;
        let kept = self.terms.as_ref().filter(|kept| kept.every == terms.every && !has_moved(kept));
        kept.map(|kept| kept.since).filter(|since| *since <= now)
    }

    /// Whether a call on `terms` at `now` has nothing to add. One with no schedule, such as a restore
    /// that is run by hand, says nothing of when the backup is due.
    pub fn has_terms(&self, terms: &Terms, now: Timestamp) -> bool {
        match &self.terms {
            None => !terms.is_scheduled() && terms.retry_after.is_none(),
            Some(kept) if kept.is_scheduled() && !terms.is_scheduled() => true,
            Some(kept) => {
                kept.since <= now
                    && *kept == Terms { given: kept.given, since: kept.since, ..terms.clone() }
            }
        }
    }
}
