//! When a lease may be removed without being forgotten by name.

use std::time::Duration;

use super::change::{Change, Role};
use super::ledger::Ledger;
use super::record::Record;

impl Record {
    fn is_worth_keeping(&self, ledger: &Ledger) -> bool {
        self.remembers_something(ledger) || self.value_obtained.is_some()
    }
}

impl Change<'_> {
    /// Whether the caller has just left an ephemeral lease in which nobody and nothing remains.
    pub(super) fn is_spent(&self) -> bool {
        let record = &*self.record;
        record.is_ephemeral
            && self.effects.role == Some(Role::Outside)
            && record.is_vacant()
            && record.waiters.is_empty()
            && record.unreported.is_empty()
            && !record.is_worth_keeping(&Ledger::default())
    }

    /// Lets the store erase the lease if it has been idle for `age` and remembers nothing. `ledger`
    /// was read while nobody held it, after the grant with the fence `last`.
    pub fn prune(&mut self, age: Duration, ledger: &Ledger, last: u64) -> bool {
        let (record, now) = (&*self.record, self.now.wall);
        let times = record.holders.iter().map(|holder| holder.since);
        let mut times =
            times.chain(record.last_run().map(|run| run.finished)).chain(record.jobs.last_fresh);
        record.fence == last
            && times.all(|time| now.duration_since(time).unsigned_abs() >= age)
            && !record.is_worth_keeping(ledger)
            && self.forget().is_ok()
    }
}
