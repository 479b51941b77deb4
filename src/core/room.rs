//! How many may hold a lease together.

use super::holder::Mode;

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
