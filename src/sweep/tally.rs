//! What is known of each item of a cycle.

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;

use super::ItemList;
use super::journal::{self, Line};
use crate::core::{Progress, SweepState};

/// Items are known by their places in the present list.
pub(crate) struct Tally<R> {
    pub results: Vec<Option<Result<R, String>>>,
    /// Starts that never ended, for the items that have any.
    pub strikes: BTreeMap<usize, u8>,
    pub progress: Progress,
}

impl<R: DeserializeOwned> Tally<R> {
    pub(super) fn new(keys: &ItemList) -> Self {
        let total = keys.iter().len() as u64;
        Self {
            results: keys.iter().map(|_| None).collect(),
            strikes: BTreeMap::new(),
            progress: Progress { state: SweepState::Running, total, done: 0, failed: 0 },
        }
    }

    /// What `journal` says of the items in `keys`.
    pub(super) fn replay(keys: &ItemList, journal: &[u8]) -> Self {
        let mut tally = Self::new(keys);
        let places: HashMap<_, _> = keys.iter().zip(0..).collect();
        for line in journal::lines::<R>(journal) {
            let (Line::Start(key) | Line::Stopped(key) | Line::Done(key, _) | Line::Failed(key, _)) =
                &line;
            let Some(&index) = places.get(&*key.0) else { continue };
            let strikes = tally.strikes.remove(&index).unwrap_or(0);
            match line {
                Line::Start(_) => _ = tally.strikes.insert(index, strikes.saturating_add(1)),
                Line::Stopped(_) => {
                    tally.strikes.extend((strikes > 1).then(|| (index, strikes - 1)))
                }
                Line::Done(_, result) => tally.count(index, Ok(result)),
                Line::Failed(_, reason) => tally.count(index, Err(reason.into_owned())),
            }
        }
        tally
    }

    /// An item's first result stands.
    pub(super) fn count(&mut self, index: usize, result: Result<R, String>) {
        if self.results[index].is_none() {
            self.progress.done += 1;
            self.progress.failed += u64::from(result.is_err());
            self.results[index] = Some(result);
        }
    }
}
