//! What a worker knows of each item of a cycle.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use super::ItemList;
use super::journal::{self, Line, Verdict};
use crate::core::{Board, Progress, SweepState};

/// Items are known by their places in the present list.
pub(super) struct Tally<'a, R> {
    keys: &'a ItemList,
    /// Made when the first line about an item is read.
    places: HashMap<&'a [u8], usize>,
    pub results: Vec<Option<Result<R, String>>>,
    pub board: Board,
    pub progress: Progress,
    pub verdict: Option<Verdict>,
    /// The worker whose lines are being read.
    writer: u64,
}

impl<'a, R: DeserializeOwned> Tally<'a, R> {
    pub fn new(keys: &'a ItemList) -> Self {
        let total = keys.iter().len();
        Self {
            keys,
            places: HashMap::new(),
            results: keys.iter().map(|_| None).collect(),
            board: Board::new(total),
            progress: Progress {
                state: SweepState::Running,
                total: total as u64,
                done: 0,
                failed: 0,
            },
            verdict: None,
            writer: 0,
        }
    }

    /// What `journal` says of the items in `keys`.
    pub fn replay(keys: &'a ItemList, journal: &[u8]) -> Self {
        let mut tally = Self::new(keys);
        journal::lines(journal).for_each(|line| tally.read(line));
        tally
    }

    /// Takes the whole lines out of `news`. Those of the worker `own` are known already.
    pub fn follow(&mut self, news: &mut Vec<u8>, own: u64) {
        let whole = news.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in news[..whole].split_inclusive(|byte| *byte == b'\n').filter_map(journal::parse)
        {
            if self.writer != own || matches!(line, Line::Worker(_)) {
                self.read(line);
            }
        }
        news.drain(..whole);
    }

    fn read(&mut self, line: Line<'_, R>) {
        let key = match &line {
            Line::Start(key) | Line::Stopped(key) | Line::Ran(key) => key,
            Line::Done(key, _) | Line::Failed(key, _) => key,
            Line::Worker(fence) => return self.writer = *fence,
            Line::Cycle(verdict) => return self.verdict = Some(verdict.after(self.verdict)),
        };
        if self.places.is_empty() {
            self.places = self.keys.iter().zip(0..).collect();
        }
        let Some(&index) = self.places.get(&*key.0) else { return };
        match line {
            Line::Start(_) if self.results[index].is_none() => self.board.start(index, self.writer),
            Line::Stopped(_) => self.board.excuse(index),
            Line::Ran(_) => self.board.acquit(index),
            Line::Done(_, result) => self.count(index, Ok(result)),
            Line::Failed(_, reason) => self.count(index, Err(reason.into_owned())),
            _ => {}
        }
    }

    /// An item's first result stands, unless it failed and a retry has succeeded.
    pub fn count(&mut self, index: usize, result: Result<R, String>) {
        match (&self.results[index], &result) {
            (None, _) => {
                self.progress.done += 1;
                self.progress.failed += u64::from(result.is_err());
            }
            (Some(Err(_)), Ok(_)) => self.progress.failed -= 1,
            _ => return,
        }
        self.results[index] = Some(result);
        self.board.end(index);
    }

    /// Leaves an item out of the cycle.
    pub fn skip(&mut self, index: usize) {
        self.progress.total -= 1;
        self.board.end(index);
    }

    pub fn is_finished(&self) -> bool {
        self.progress.done == self.progress.total
    }

    /// Whether no worker is to take another item.
    pub fn has_ended(&self) -> bool {
        self.is_finished() || self.verdict.is_some()
    }
}

/// How a cycle stood before a retry of its failures.
#[derive(Clone, Copy)]
pub(super) struct RetriedCycle {
    pub before: Progress,
    /// Every item had been tried.
    pub was_finished: bool,
    pub was_completed: bool,
}

impl RetriedCycle {
    /// The whole cycle's progress, given that of the retry.
    pub fn after(self, retry: Progress) -> Progress {
        let failed = self.before.failed - (retry.done - retry.failed);
        Progress { state: retry.state, failed, ..self.before }
    }
}
