//! How long a request has waited, and what it says about that.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::handle::Lease;
use super::line::Place;
use crate::notice::NoticeKind;
use crate::path::{Blockers, Wait};

/// How long a wait lasts before it is announced.
pub(super) const ANNOUNCE: Duration = Duration::from_secs(1);

/// When a wait began, how long it may last, and who is to hear of it.
pub(super) struct Timing {
    pub started: Instant,
    pub wait: Wait,
    /// The wait has been announced, or need not be.
    pub announced: bool,
    pub place: Option<Place>,
    /// It has waited in a line or behind a locked record, where the store knew nothing of it.
    pub was_held_back: bool,
}

impl Timing {
    /// The next moment at which the waiter has something to say or must give up.
    pub fn next_event(&self) -> Option<Instant> {
        (!self.announced)
            .then(|| self.started + ANNOUNCE)
            .into_iter()
            .chain(self.wait.deadline())
            .min()
    }

    pub fn is_time_to_announce(&self) -> bool {
        !self.announced && self.started.elapsed() >= ANNOUNCE
    }

    /// Whether [`Timing::announce`] would pass on the holders.
    pub fn wants_holders(&self) -> bool {
        self.wait.on_wait.is_some() || matches!(self.place, Some(Place::InLine { .. }))
    }

    /// Says that the request has to wait for `what`, to each listener when it is due to hear.
    pub fn announce(&mut self, lease: &Lease, what: impl Display, blockers: &Blockers) {
        if let Some(place) = &self.place {
            place.report(blockers);
        }
        self.tell_caller(lease, what, blockers);
    }

    pub fn tell_caller(&mut self, lease: &Lease, what: impl Display, blockers: &Blockers) {
        self.wait.tell(|| blockers.holders.clone());
        if self.is_time_to_announce() {
            self.announced = true;
            let (store, who) = (lease.store(), &blockers.obstacle.0);
            store.tell(NoticeKind::Waiting, format_args!("waiting for {what}, which is {who}"));
        }
    }
}
