//! What a cycle came to.

use std::collections::HashSet;

use serde::de::IgnoredAny;

use super::journal::{self, Line};
use crate::core::Progress;
use crate::error::Result;
use crate::lease::Lease;

/// The results of a whole cycle so far, those from before a crash or a pause included.
#[derive(Clone, Debug)]
pub struct Report<I, R> {
    pub(super) progress: Progress,
    pub(super) items: Vec<I>,
    pub(super) results: Vec<Option<Result<R, String>>>,
}

impl<I, R> Report<I, R> {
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

/// An item that failed, from [`Lease::failed_items`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedItem {
    /// The item's key, which for the command is the item.
    pub key: Vec<u8>,
    /// Why it failed.
    pub reason: String,
}

impl Lease {
    /// The items that have failed in the last cycle, finished or not.
    pub fn failed_items(&self) -> Result<Vec<FailedItem>> {
        let bytes = self.read(|reader| reader.journal())?;
        journal::header(&bytes, self.key())?;
        let mut seen = HashSet::new();
        let failed = journal::lines::<IgnoredAny>(&bytes).filter_map(|line| match line {
            Line::Failed(key, reason) => {
                Some(FailedItem { key: key.0.into_owned(), reason: reason.into_owned() })
            }
            _ => None,
        });
        Ok(failed.filter(|item| seen.insert(item.key.clone())).collect())
    }
}
