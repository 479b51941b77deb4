//! What a cycle came to.

use crate::core::Progress;
use crate::error::Result;

/// How a cycle stands, and the result of each item.
pub(super) type Results<R> = (Progress, Vec<Option<Result<R, String>>>);

/// The results of a whole cycle so far, those of other workers and from before a crash included.
#[derive(Clone, Debug)]
pub struct Report<I, R> {
    progress: Progress,
    items: Vec<I>,
    results: Vec<Option<Result<R, String>>>,
}

impl<I, R> Report<I, R> {
    pub(super) fn new(items: Vec<I>, (progress, results): Results<R>) -> Self {
        Self { progress, items, results }
    }

    /// The counts, and whether the cycle completed, failed or was paused.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Each item that succeeded with its result, in the order of the list.
    pub fn successes(&self) -> impl Iterator<Item = (&I, &R)> {
        self.items
            .iter()
            .zip(&self.results)
            .filter_map(|(item, result)| Some((item, result.as_ref()?.as_ref().ok()?)))
    }

    /// Each item that failed with the reason, in the order of the list.
    pub fn failures(&self) -> impl Iterator<Item = (&I, &str)> {
        self.items
            .iter()
            .zip(&self.results)
            .filter_map(|(item, result)| Some((item, result.as_ref()?.as_ref().err()?.as_str())))
    }
}

/// An item that failed, from [`Lease::failed_items`](crate::Lease::failed_items).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedItem {
    /// The item's key, which for the command is the item.
    pub key: Vec<u8>,
    /// Why it failed.
    pub reason: String,
}
