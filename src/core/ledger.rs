//! The successes that schedules count from.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::holder::is_default;
use super::{Digest, FORMAT_VERSION, Secs, Success, Terms, UNKNOWN_BOOT};

/// How many boots a [`Ledger`] remembers, which is how many hosts can share work that is due once a boot.
pub(super) const MAX_BOOTS: usize = 1000;

impl Success {
    pub fn later(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).max_by_key(|success| success.fence)
    }
}

/// The machine that asks whether work is due.
#[derive(Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub host: &'a str,
    pub boot: Uuid,
    pub uptime: Duration,
}

/// What must be known of the work after a power cut. It is synced, and kept apart from the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub version: u64,
    /// The last scheduled success.
    pub last: Option<Success>,
    /// The machine that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The fence of a run that began and did not succeed, whose leftovers may pass for the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<u64>,
    /// The boots that have seen a success, oldest first.
    pub boots: Vec<Uuid>,
    /// The path and the key that the last success had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    /// False if release 0.2.0 wrote `key`. The lease may then replace a path that has no record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spares_paths: bool,
    /// How long a splay had put the last success off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delay: Secs,
    /// The terms of the last success, in case the record loses its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            last: None,
            host: None,
            unfinished: None,
            boots: Vec::new(),
            key: None,
            spares_paths: false,
            delay: Secs::default(),
            terms: None,
        }
    }
}

impl Ledger {
    pub fn add(&mut self, success: Success) {
        if self.last.is_none_or(|last| last.fence < success.fence) {
            (self.key, self.delay) = (None, Secs::default());
        }
        self.last = Success::later(self.last, Some(success));
        self.boots.retain(|boot| *boot != success.boot);
        self.boots.push(success.boot);
        self.boots.drain(..self.boots.len().saturating_sub(MAX_BOOTS));
    }

    /// When the last success was called for, which is when it began but for its splay.
    pub(super) fn last_called(&self) -> Option<Timestamp> {
        let started = self.last?.started;
        Some(started.checked_sub(self.delay.get()).unwrap_or(started))
    }

    /// Goes by the boot's id, or where one of the two is not known, by when the machine started.
    pub(super) fn has_seen_boot_of(&self, machine: Machine<'_>, now: Timestamp) -> bool {
        let is_since_boot = |last: Success| {
            [last.boot, machine.boot].contains(&UNKNOWN_BOOT)
                && self.host.as_ref().is_none_or(|host| host == machine.host)
                && now
                    .duration_since(last.started)
                    .try_into()
                    .is_ok_and(|age: Duration| age <= machine.uptime)
        };
        (machine.boot != UNKNOWN_BOOT && self.boots.contains(&machine.boot))
            || self.last.is_some_and(is_since_boot)
    }
}
