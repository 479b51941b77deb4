//! What a caller that was not let in is told: who is in its way, and what to watch while it waits.

use std::fmt::Write;
use std::time::Duration;

use super::change::Change;
use super::holder::Holder;
use super::queue::TURN;
use super::waiter::Waiter;
use crate::core::mode::Mode;

/// The most holders that one waiter watches, and that a message names.
const WATCHED: usize = 16;
const NAMED: usize = 3;

/// What a waiter must watch and do until it looks again.
#[derive(Debug)]
pub(crate) struct WaitPlan {
    pub since: i64,
    /// Look again when any of these dies.
    pub holders: Vec<Holder>,
    pub waiters: Vec<Waiter>,
    /// Look again after this long at the latest.
    pub within: Option<Duration>,
    /// Some who stand in the way cannot be watched, so look again from time to time.
    pub blind: bool,
    /// Jobs under orders to stop, which the caller must see to.
    pub stopping: Vec<Holder>,
    /// This wait is new and holds up some claim, so it may close a cycle.
    pub may_deadlock: bool,
    pub obstacle: Obstacle,
}

/// Who is in the way, in words that follow the lease's name.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle(pub String);

impl Change<'_> {
    /// For a caller that is in the queue. `is_new` if this is its first look.
    pub(super) fn plan(&mut self, is_new: bool) -> WaitPlan {
        while let Some(ahead) = self.place_of(self.me).and_then(|place| place.checked_sub(1))
            && self.drop_if_dead(ahead)
        {}
        let behind_watchers = self.call_next();
        let place = self.place_of(self.me).unwrap_or_default();
        let (record, now) = (&*self.record, &self.now);
        let (me, ahead) = (&record.waiters[place], &record.waiters[..place]);
        let mut plan = WaitPlan {
            since: me.since,
            holders: Vec::new(),
            waiters: ahead.last().map(|waiter| Waiter::clone(waiter)).into_iter().collect(),
            within: None,
            blind: false,
            stopping: Vec::new(),
            may_deadlock: is_new
                && record.waiters[place..].iter().any(|waiter| !waiter.under.is_empty()),
            obstacle: self.obstacle(place),
        };
        if place < behind_watchers {
            let attached = record.holders.iter().filter(|holder| holder.pid().is_some());
            plan.holders = attached.clone().take(WATCHED).cloned().collect();
            // An exclusive waiter needs them all gone, so it loses nothing by watching only some.
            plan.blind =
                record.is_incomplete || (me.mode != Mode::Exclusive && attached.count() > WATCHED);
            plan.stopping =
                record.holders.iter().filter(|holder| holder.stop().is_some()).cloned().collect();
            let turns = ahead.iter().filter_map(|waiter| now.left(waiter.turn?, TURN));
            plan.within = record
                .holders
                .iter()
                .filter_map(|holder| holder.next_deadline(now))
                .chain(turns)
                .chain(record.disabled().and_then(|it| it.left(now.wall)))
                .min();
        }
        plan
    }

    /// Who keeps the lease from a caller with `ahead` waiters before it.
    pub(super) fn obstacle(&self, ahead: usize) -> Obstacle {
        if !self.record.holds.is_empty() {
            let holds: Vec<_> =
                self.record.holds.iter().map(|it| it.describe(self.now.wall).to_string()).collect();
            return Obstacle(holds.join("; it is also "));
        }
        let holders = &self.record.holders;
        let named: Vec<_> =
            holders.iter().take(NAMED).map(|holder| holder.describe(&self.now)).collect();
        let mut text = match self.record.waiters[..ahead].first() {
            _ if !named.is_empty() => format!("held by {}", named.join(", ")),
            _ if self.record.is_incomplete => {
                "held by a process that is still at work, whose record was lost".into()
            }
            Some(next) => format!("being handed to a waiter (pid {})", next.pid),
            None => "being handed over".into(),
        };
        if holders.len() > NAMED {
            _ = write!(text, " and {} more", holders.len() - NAMED);
        }
        if ahead > 0 {
            _ = write!(text, ", with {ahead} waiting");
        }
        Obstacle(text)
    }
}
