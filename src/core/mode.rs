//! How holders share a lease.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// How many others a claim will hold a lease with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// Alone.
    #[default]
    Exclusive,
    /// With any number of holders that are not exclusive.
    Shared,
    /// As one of at most this many. Where holders differ, the smallest number counts.
    Slots(NonZeroU32),
    /// With the other workers of a [joined sweep](crate::Sweep::join), and nobody else.
    Worker,
}

impl Mode {
    /// The most holders that there may be while one of them has this mode.
    fn capacity(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared | Self::Worker => usize::MAX,
            Self::Slots(slots) => slots.get() as usize,
        }
    }
}

/// What a claim is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Purpose {
    #[default]
    Plain,
    /// Work that has a schedule.
    Scheduled,
    /// It is held beside another lease, whose work is being done.
    Also,
    /// The same, for work that follows this lease's and must not see it half done.
    Follows,
    /// It is asked for only so that holders are stopped, which a disable allows.
    Evicts,
}

impl Purpose {
    /// Whether the lease is wanted for its own sake.
    pub fn is_own(self) -> bool {
        matches!(self, Self::Plain | Self::Scheduled)
    }
}

/// All that decides whom a claim can hold a lease with.
#[derive(Clone, Copy)]
pub(crate) struct Seat(pub Mode, pub Purpose);

impl Seat {
    pub const FOLLOWER: Self = Self(Mode::Shared, Purpose::Follows);

    /// Whether its result is that of the lease's own work.
    pub fn does_the_work(self) -> bool {
        self.1 == Purpose::Scheduled || (self.1 == Purpose::Plain && self.0 != Mode::Shared)
    }
}

/// Counts holders against the smallest capacity among them. It keeps workers to themselves, and followers from the work.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    taken: usize,
    workers: usize,
    capacity: usize,
    has_work: bool,
    has_follower: bool,
}

impl Room {
    pub fn holding(seats: impl Iterator<Item = Seat>) -> Self {
        let empty = Self {
            taken: 0,
            workers: 0,
            capacity: usize::MAX,
            has_work: false,
            has_follower: false,
        };
        seats.fold(empty, Self::with)
    }

    pub fn with(self, seat @ Seat(mode, purpose): Seat) -> Self {
        Self {
            taken: self.taken + 1,
            workers: self.workers + usize::from(mode == Mode::Worker),
            capacity: self.capacity.min(mode.capacity()),
            has_work: self.has_work || seat.does_the_work(),
            has_follower: self.has_follower || purpose == Purpose::Follows,
        }
    }

    pub fn admits(self, seat: Seat) -> bool {
        let Self { taken, workers, capacity, has_work, has_follower } = self.with(seat);
        taken <= capacity && [0, taken].contains(&workers) && !(has_work && has_follower)
    }
}
