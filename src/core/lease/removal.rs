//! When a lease may be removed without being forgotten by name.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::change::Participation;
use crate::core::{Change, Record, SweepState};

/// When a lease is removed once everyone has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ephemeral {
    #[default]
    Never,
    UnlessFailing,
    Always,
}

impl Record {
    /// Whether removing the lease would lose more than its history.
    pub fn must_be_kept(&self) -> bool {
        self.account.must_be_kept()
            || self.disabled().is_some()
            || self.value_obtained.is_some()
            || self
                .sweep
                .is_some_and(|sweep| sweep.state != SweepState::Completed || sweep.failed > 0)
    }
}

impl Change<'_> {
    /// Whether the caller has just left an ephemeral lease in which nobody and nothing remains.
    pub(super) fn is_spent(&self) -> bool {
        let record = &*self.record;
        let may_go = match record.ephemeral {
            Ephemeral::Never => false,
            Ephemeral::UnlessFailing => !record.account.is_failing,
            Ephemeral::Always => true,
        };
        may_go
            && self.effects.participation == Some(Participation::Outside)
            && record.is_vacant()
            && record.waiters.is_empty()
            && !record.must_be_kept()
    }

    /// Lets the store erase the lease if it has been idle for `age` and need not be kept. It was seen to
    /// have no value after the grant with the fence `last`.
    pub fn prune(&mut self, age: Duration, last: u64) -> bool {
        let (record, now) = (&*self.record, self.now.wall);
        let mut times = record.holders.iter().map(|holder| holder.since).chain(record.last_used);
        let is_idle = record.fence == last
            && times.all(|time| now.duration_since(time).unsigned_abs() >= age);
        // A crash that nobody has found yet may be owed to a hook.
        self.drop_dead();
        is_idle && !self.record.must_be_kept() && self.forget().is_ok()
    }
}
