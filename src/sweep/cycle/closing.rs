//! How a worker leaves its cycle, and what is recorded.

use std::cell::RefCell;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cycle;
use crate::core::{Ending, Note, Outcome, Progress, SweepState};
use crate::error::Result;
use crate::store::{Tail, Write};
use crate::sweep::journal::{self, Line, Verdict};

impl<R: Serialize + DeserializeOwned> Cycle<'_, R> {
    /// The exit code with which a worker aborted the cycle.
    pub fn abort_code(&self) -> Option<u32> {
        match self.tally.verdict {
            Some(Verdict::Aborted(exit_code)) if !self.tally.is_finished() => exit_code,
            _ => None,
        }
    }

    /// Whether it was this worker that brought the cycle to its end.
    pub fn is_closer(&self) -> bool {
        self.is_closer
    }

    /// What the call has come to, once [`Cycle::drive`] has returned without a halt.
    pub fn outcome(&self) -> Outcome {
        let Progress { failed, total, .. } = self.whole_progress();
        let is_whole = self.tally.is_finished() && self.retried.is_none_or(|it| it.was_finished);
        let is_allowed = failed <= self.settings.allowed_failures.of(total);
        let has_passed = match self.tally.verdict {
            Some(Verdict::Completed) => true,
            Some(Verdict::Failed) => false,
            _ if is_whole => is_allowed || self.retried.is_some_and(|it| it.was_completed),
            Some(Verdict::Aborted(_)) => false,
            None => return Outcome::Paused,
        };
        match (has_passed, failed) {
            (false, _) => Outcome::Failed,
            (true, 0) => Outcome::Succeeded,
            (true, _) => Outcome::Partial,
        }
    }

    fn whole_progress(&self) -> Progress {
        self.retried.map_or(self.tally.progress, |it| it.after(self.tally.progress))
    }

    /// Ends the claim with its [`Cycle::outcome`].
    pub fn close(&mut self, exit_code: Option<u32>) -> Result<()> {
        let (outcome, began) = (
            self.outcome(),
            self.settings.listed.into_iter().fold(self.header.began, Timestamp::min),
        );
        if outcome.is_success() {
            return self.complete(self.settings.schedule.success(
                self.guard,
                outcome,
                exit_code,
                Some(began),
            ));
        }
        let is_judged = self.retried.is_some() || self.tally.verdict == Some(Verdict::Failed);
        if self.tally.is_finished() && !is_judged {
            self.pass(Verdict::Failed);
        }
        let state =
            if outcome == Outcome::Paused { SweepState::Paused } else { SweepState::Failed };
        self.stop(state, Ending::ran(outcome, exit_code))
    }

    fn complete(&mut self, ending: Ending) -> Result<()> {
        if self.retried.is_some() {
            return self.stop(SweepState::Completed, ending);
        }
        if let Err(error) = self.checkpoint() {
            _ = self.leave(SweepState::Interrupted, Outcome::Failed.into(), &[]);
            return Err(error);
        }
        // The first worker to get here tells the others.
        let is_first = self.tally.verdict != Some(Verdict::Completed);
        let is_last = self.holders.len() <= 1;
        let summary = is_last.then(|| self.summary());
        let mut verdict = Tail { sync: true, ..Tail::default() };
        journal::sign(&mut verdict, self.guard.fence());
        _ = journal::write(&mut verdict.reply, &Line::<()>::Cycle(Verdict::Completed));
        let verdict = RefCell::new(verdict);
        let journal = summary.as_deref().map(Write::Journal);
        let journal = journal.or(is_first.then_some(Write::AppendJournal(&verdict)));
        self.leave(SweepState::Completed, ending, journal.as_slice())
    }

    /// The journal of a completed cycle, once no other worker needs to read it.
    fn summary(&mut self) -> Vec<u8> {
        self.pending = self.header.completed().to_line();
        for index in 0..self.tally.results.len() {
            if let Some(Err(reason)) = &self.tally.results[index] {
                let reason = reason.clone();
                self.note(|key| Line::Failed(key, reason.into()), index);
            }
        }
        std::mem::take(&mut self.pending)
    }

    /// Saves the worker's place and ends the claim.
    pub fn stop(&mut self, state: SweepState, ending: Ending) -> Result<()> {
        self.unsynced += self.pending.len().min(1);
        let saved = self.checkpoint();
        saved.and(self.leave(state, ending, &[]))
    }

    fn leave(&mut self, state: SweepState, ending: Ending, writes: &[Write<'_>]) -> Result<()> {
        let ended = self.guard.end_with(ending, writes, Some(Note::SweepLeft(state)));
        self.tally.progress.state = if ended.is_ok() { state } else { SweepState::Interrupted };
        self.observe();
        ended
    }
}
