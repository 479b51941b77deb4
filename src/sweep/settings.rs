//! What a caller has asked of a sweep.

use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;

use super::allowance::AllowedFailures;
use crate::core::WorkId;
use crate::once::Schedule;

const DEFAULT_CHUNK: NonZeroUsize = NonZeroUsize::new(8).expect("8 is not zero");

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub chunk: NonZeroUsize,
    pub(super) pause: Duration,
    pub(super) budget: Option<Duration>,
    /// A copy of the precheck's, made when the sweep is run.
    pub(super) schedule: Schedule,
    /// For a follower, when it was given its list. A success that ends later may have made another.
    pub(super) listed: Option<Timestamp>,
    pub(super) resume: Resume,
    pub(super) allow_empty: bool,
    pub(super) allowed_failures: AllowedFailures,
    pub work: Option<WorkId>,
    pub joins: bool,
    pub retry: Option<Retry>,
    /// How many items, or batches, run at once.
    pub jobs: NonZeroUsize,
    /// A whole chunk is started as one.
    pub is_batch: bool,
}

/// Which of the last cycle's failures are done again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    /// Those that are in the list.
    Listed,
    /// All, for work that needs only the keys.
    All,
}

/// When an unfinished cycle is resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resume {
    SameWork,
    AnyWork,
    Never,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            chunk: DEFAULT_CHUNK,
            pause: Duration::ZERO,
            budget: None,
            schedule: Schedule::default(),
            listed: None,
            resume: Resume::SameWork,
            allow_empty: false,
            allowed_failures: AllowedFailures::default(),
            work: None,
            joins: false,
            retry: None,
            jobs: NonZeroUsize::MIN,
            is_batch: false,
        }
    }
}
