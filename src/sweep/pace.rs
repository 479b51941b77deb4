//! How many items a worker may take, within its chunk, its pause and its budget.

use std::time::Instant;

use super::Settings;
use crate::core::Secs;

pub(super) struct Pace<'a> {
    settings: &'a Settings,
    started: Instant,
    /// The items that are left of the present chunk.
    left: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Allowance {
    Take(usize),
    /// The chunk must end, and a pause follow it.
    Pause,
    Spent,
}

impl<'a> Pace<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, started: Instant::now(), left: settings.chunk.get() }
    }

    pub fn allowance(&mut self) -> Allowance {
        match self.left {
            0 if !self.has_time() => return Allowance::Spent,
            0 if !self.settings.pause.is_zero() => return Allowance::Pause,
            0 => self.begin_chunk(),
            _ => {}
        }
        Allowance::Take(if self.settings.is_batch { self.left } else { 1 })
    }

    pub fn count(&mut self, taken: usize) {
        self.left = if self.settings.is_batch { 0 } else { self.left - taken };
    }

    pub fn begin_chunk(&mut self) {
        self.left = self.settings.chunk.get();
    }

    /// From when a new chunk would start after the budget.
    pub fn deadline(&self) -> Option<Instant> {
        let Settings { budget, pause, .. } = *self.settings;
        Some(self.started + Secs::from(budget?.saturating_sub(pause)).get())
    }

    pub fn has_time(&self) -> bool {
        self.deadline().is_none_or(|deadline| Instant::now() < deadline)
    }
}
