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

/// Counts holders against the smallest capacity among them, and keeps workers to themselves.
#[derive(Clone, Copy)]
pub(super) struct Room {
    taken: usize,
    workers: usize,
    capacity: usize,
}

impl Room {
    pub fn holding(modes: impl Iterator<Item = Mode>) -> Self {
        modes.fold(Self { taken: 0, workers: 0, capacity: usize::MAX }, Self::with)
    }

    pub fn with(self, mode: Mode) -> Self {
        let workers = self.workers + usize::from(mode == Mode::Worker);
        Self { taken: self.taken + 1, workers, capacity: self.capacity.min(mode.capacity()) }
    }

    pub fn admits(self, mode: Mode) -> bool {
        let strangers = if mode == Mode::Worker { self.taken - self.workers } else { self.workers };
        strangers == 0 && self.taken < self.capacity.min(mode.capacity())
    }
}
