//! How long a request has waited, and what it says about that.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::handle::Lease;
use super::line::Place;
use crate::error::Error;
use crate::notice::NoticeKind;
use crate::path::{Blockers, OnWait};

/// How long a wait lasts before it is announced.
pub(super) const ANNOUNCE: Duration = Duration::from_secs(1);

/// When a wait began, how long it may last, and who is to hear of it.
pub(super) struct Timing {
    pub started: Instant,
    pub limit: Option<Duration>,
    /// The wait has been announced, or need not be.
    pub announced: bool,
    /// Taken when it is called.
    pub on_wait: Option<OnWait>,
    pub place: Option<Place>,
    /// It has waited in a line, where the store knew nothing of it.
    pub was_held_back: bool,
}

impl Timing {
    pub fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.limit?)
    }

    pub fn is_over(&self) -> bool {
        self.deadline().is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The next moment at which the waiter has something to say or must give up.
    pub fn next_event(&self) -> Option<Instant> {
        (!self.announced).then(|| self.started + ANNOUNCE).into_iter().chain(self.deadline()).min()
    }

    pub fn is_time_to_announce(&self) -> bool {
        !self.announced && self.started.elapsed() >= ANNOUNCE
    }

    /// Whether [`Timing::announce`] would pass on the holders.
    pub fn wants_holders(&self) -> bool {
        self.on_wait.is_some() || matches!(self.place, Some(Place::InLine { .. }))
    }

    /// Says that the request has to wait for `what`, to each listener when it is due to hear.
    pub fn announce(&mut self, lease: &Lease, what: impl Display, blockers: &Blockers) {
        if let Some(place) = &self.place {
            place.report(blockers);
        }
        self.tell_caller(lease, what, blockers);
    }

    pub fn tell_caller(&mut self, lease: &Lease, what: impl Display, blockers: &Blockers) {
        if let Some(OnWait(on_wait)) = self.on_wait.take() {
            on_wait(&blockers.holders);
        }
        if self.is_time_to_announce() {
            self.announced = true;
            let (store, who) = (lease.store(), &blockers.obstacle.0);
            store.tell(NoticeKind::Waiting, format_args!("waiting for {what}, which is {who}"));
        }
    }

    /// The error for a caller that will not wait any longer for `what`.
    pub fn refusal(&self, what: impl Display, blockers: Blockers) -> Error {
        blockers.refusal(what, self.limit)
    }
}
