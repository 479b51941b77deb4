//! What only a store that hosts share asks of the core. It knows processes by their heartbeats.

use crate::core::{Change, Claimant, Heartbeat, Holder, Loss, Participation, Record, Secs};

impl Change<'_> {
    /// Has each new holder count as alive for `timeout` after a heartbeat.
    pub fn with_heartbeats(self, timeout: Secs) -> Self {
        Self { lease_timeout: Some(timeout), ..self }
    }

    /// Has the store register this holder again, as after a grant, even if it is under orders to stop.
    pub fn confirm(&mut self, claimant: Claimant<'_>) -> Result<(), Loss> {
        self.find(claimant)?;
        self.effects.participation = Some(Participation::Holder { is_sole_guard: false });
        Ok(())
    }
}

impl Record {
    /// For a store that keeps heartbeats outside the record: puts in the one that `find` gives for
    /// each holder, or with `Some(None)` takes it out again.
    pub fn set_heartbeats(&mut self, find: impl Fn(&Holder) -> Option<Option<Heartbeat>>) {
        for holder in &mut self.holders {
            let Some(last) = find(holder) else { continue };
            holder.heartbeat = last.map(|last| last.received);
            holder.lease_timeout = last.map(|last| last.timeout.into()).or(holder.lease_timeout);
        }
    }

    /// Lets each waiter be alerted again before it has looked.
    pub fn forget_alerts(&mut self) {
        self.waiters.iter_mut().filter(|it| it.alerted).for_each(|it| it.alerted = false);
    }
}
