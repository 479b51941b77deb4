//! How a sweep's items are handed to its command.

use std::num::NonZeroUsize;
use std::time::Duration;

/// How a sweep's items are handed to its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dispatch {
    pub(super) at_once: NonZeroUsize,
    /// Each command gets a whole chunk.
    pub(super) is_batch: bool,
    pub(super) timeout: Option<Duration>,
}

impl Dispatch {
    /// One command for each item, with `at_once` of them kept running. An item that
    /// exits non-zero is counted and the rest go on, unless it exits 255.
    pub fn items(at_once: NonZeroUsize) -> Self {
        Self { at_once, is_batch: false, timeout: None }
    }

    /// One command for each chunk, with up to 512 KiB of items as its arguments. If it fails, the
    /// cycle fails.
    pub fn batches() -> Self {
        Self { at_once: NonZeroUsize::MIN, is_batch: true, timeout: None }
    }

    /// Keeps `at_once` commands running. With a [`Sweep::pause`](crate::Sweep::pause), those of one chunk all end before
    /// the next chunk starts.
    #[must_use]
    pub fn at_once(self, at_once: NonZeroUsize) -> Self {
        Self { at_once, ..self }
    }

    /// Stops a command that takes longer than `limit`, and counts its items as failed.
    #[must_use]
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }
}
