//! Handing out the items that are left, a chunk at a time, within the pause and the budget.

use std::time::{Duration, Instant};

use super::Settings;

pub(super) struct Chunks<'a> {
    settings: &'a Settings,
    started: Instant,
    /// The items before this one are done, or have been handed out.
    next: usize,
    /// Nothing has been handed out since the start or the last pause.
    is_rested: bool,
}

impl<'a> Chunks<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, started: Instant::now(), next: 0, is_rested: true }
    }

    /// The next items that have no result. `None` if there are none, if the budget is spent, or if a
    /// pause must come first.
    pub fn take<R>(&mut self, results: &[Option<R>]) -> Option<Vec<usize>> {
        let is_rested = std::mem::take(&mut self.is_rested);
        let may_start = is_rested || (self.settings.pause.is_zero() && self.has_time());
        if !may_start {
            return None;
        }
        let chunk: Vec<_> = self.left(results).take(self.settings.chunk.get()).collect();
        self.next = chunk.last().map_or(results.len(), |last| last + 1);
        (!chunk.is_empty()).then_some(chunk)
    }

    /// The pause that must come before the next chunk, or `None` if no chunk is to follow.
    pub fn take_pause<R>(&mut self, results: &[Option<R>]) -> Option<Duration> {
        self.is_rested = self.has_time() && self.left(results).next().is_some();
        self.is_rested.then_some(self.settings.pause)
    }

    fn left<R>(&self, results: &[Option<R>]) -> impl Iterator<Item = usize> {
        (self.next..results.len()).filter(|index| results[*index].is_none())
    }

    /// Whether the budget will not yet be spent after a pause.
    fn has_time(&self) -> bool {
        let Settings { budget, pause, .. } = *self.settings;
        budget.is_none_or(|budget| self.started.elapsed().saturating_add(pause) < budget)
    }
}
