//! How long a request has waited, and what it says about that.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::handle::Lease;
use crate::core::{Obstacle, format_duration};
use crate::error::{Error, ErrorKind};
use crate::notice::NoticeKind;

/// How long a waiter may put off a look that is not for its own turn, or go without one while it
/// cannot watch someone.
pub(super) const SOON: Duration = Duration::from_millis(100);

/// How long a wait lasts before it is announced.
pub(super) const ANNOUNCE: Duration = Duration::from_secs(1);

/// When a wait began, and how long it may last.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub started: Instant,
    pub limit: Option<Duration>,
    /// The wait has been announced, or need not be.
    pub announced: bool,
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

    pub fn announce(&mut self, lease: &Lease, what: impl Display, Obstacle(who): &Obstacle) {
        if self.is_time_to_announce() {
            self.announced = true;
            lease
                .store()
                .tell(NoticeKind::Waiting, format_args!("waiting for {what}, which is {who}"));
        }
    }

    /// The error for a caller that will not wait any longer for `what`.
    pub fn refusal(&self, what: impl Display, Obstacle(who): &Obstacle) -> Error {
        match self.limit {
            Some(limit) => Error::new(
                ErrorKind::TimedOut,
                format_args!("gave up after {}: {what} is {who}", format_duration(limit)),
            ),
            None => Error::new(ErrorKind::Busy, format_args!("busy: {what} is {who}")),
        }
    }
}
