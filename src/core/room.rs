//! How many may hold a lease together.

use super::holder::Mode;

/// Counts holders against the smallest capacity among them.
#[derive(Clone, Copy)]
pub(super) struct Room {
    taken: usize,
    capacity: usize,
}

impl Room {
    pub fn holding(modes: impl Iterator<Item = Mode>) -> Self {
        modes.fold(Self { taken: 0, capacity: usize::MAX }, Self::with)
    }

    pub fn with(self, mode: Mode) -> Self {
        Self { taken: self.taken + 1, capacity: self.capacity.min(mode.capacity()) }
    }

    pub fn admits(self, mode: Mode) -> bool {
        self.taken < self.capacity.min(mode.capacity())
    }
}
