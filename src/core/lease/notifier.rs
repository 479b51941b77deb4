//! Which of many callers tells someone that a lease's health has changed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::holder::{Owner, Token};
use crate::core::time::Stamp;
use crate::core::work::account::Alert;

/// How long the telling is left to one caller: a minute, and time to spare.
const TELLING_TIME: Duration = Duration::from_secs(70);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notifier {
    id: Token,
    since: Stamp,
    process: Option<Owner>,
}

impl Change<'_> {
    /// Makes the caller, under this `id`, the one to tell, unless the alert is no longer the one it has `seen`, or another
    /// is at it whose process `is_gone` does not rule out.
    pub fn begin_telling(
        &mut self,
        id: Token,
        seen: Option<Alert>,
        process: Option<Owner>,
        is_gone: fn(Owner) -> bool,
    ) -> bool {
        let is_at_it = |other: Notifier| {
            other.id != id
                && self.now.left(other.since, TELLING_TIME).is_some()
                && !other.process.is_some_and(is_gone)
        };
        if self.record.account.alert != seen || self.record.notifier.is_some_and(is_at_it) {
            return false;
        }
        self.record.notifier = Some(Notifier { id, since: self.now.steady, process });
        true
    }

    /// Sets the alert to what has been `told`, or with `None` leaves the telling to the next caller.
    pub fn end_telling(&mut self, id: Token, told: Option<Option<Alert>>) {
        if self.record.notifier.is_some_and(|it| it.id == id) {
            self.record.notifier = None;
        }
        if let Some(alert) = told {
            self.account().alert = alert;
            self.effects.syncs_account = true;
        }
    }
}
