//! What is remembered of a claim once it ends.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::core::json::{mode, seconds, time};
use crate::core::time::span;
use crate::core::{Digest, Mode, Secs, is_default, migration};

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The job exited 0, or the holder reported a success.
    Succeeded,
    /// A sweep completed its cycle, with no more failed items than it allows.
    Partial,
    /// The holder gave the lease up and reported no result. It is neither success nor failure.
    Released,
    /// The job exited non-zero, or the closure returned an error.
    Failed,
    /// A signal ended the job, or told it to stop.
    Killed,
    /// The holder outlasted its TTL.
    Expired,
    /// The lease was stolen or released by force.
    Stolen,
    /// The holder vanished or panicked.
    Crashed,
    /// A sweep used up its budget.
    Paused,
}

impl Outcome {
    /// Whether the work was done, so that it satisfies a schedule.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Succeeded | Self::Partial)
    }

    /// The word used in JSON and in `TENURE_PREVIOUS`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Partial => "partial",
            Self::Released => "released",
            Self::Failed => "failed",
            Self::Killed => "killed",
            Self::Expired => "expired",
            Self::Stolen => "stolen",
            Self::Crashed => "crashed",
            Self::Paused => "paused",
        }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a holder ends its claim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// It did no work, so nothing is recorded.
    Unused,
    /// It looked at the real thing and found nothing to do.
    NothingToDo,
    Ran {
        outcome: Outcome,
        exit_code: Option<u32>,
        work: Work,
    },
}

/// What a schedule needs to know of work that has succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Work {
    /// When it began, if not at the grant. A sweep's cycle may date from an earlier run.
    pub began: Option<Timestamp>,
    /// Its path and its key.
    pub key: Option<Digest>,
    /// How long a splay had put it off.
    pub delay: Secs,
}

impl Ending {
    pub fn ran(outcome: Outcome, exit_code: Option<u32>) -> Self {
        Self::Ran { outcome, exit_code, work: Work::default() }
    }
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self::ran(outcome, None)
    }
}

/// A finished run, as the record and the history keep it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunEntry {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u32>,
    pub started: Timestamp,
    pub finished: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited: Secs,
    pub fence: u64,
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

impl RunEntry {
    /// Reads a line of the history.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = str::from_utf8(line).ok()?;
        serde_json::from_str(migration::history_line(line).as_deref().unwrap_or(line)).ok()
    }
}

/// How far a sweep's cycle has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// Whether it is going on, and if not, why.
    pub state: SweepState,
    /// The distinct items in the list.
    pub total: u64,
    /// The items finished, failed ones included.
    pub done: u64,
    /// The items that failed.
    pub failed: u64,
}

/// The state of a sweep's cycle. All but `Completed` are resumed by the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SweepState {
    /// A holder is at work on it.
    Running,
    /// It used up its budget.
    Paused,
    /// Its holder crashed, was stopped or lost the lease.
    Interrupted,
    /// A whole chunk failed, or more items than the cycle allows.
    Failed,
    /// Every item is done.
    Completed,
}

impl Display for SweepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Interrupted => "interrupted",
            Self::Failed => "failed",
            Self::Completed => "completed",
        })
    }
}

/// A finished run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// How it ended.
    pub outcome: Outcome,
    /// Its command's exit code, with death by signal N as 128+N.
    pub exit_code: Option<u32>,
    /// When it was granted the lease.
    #[serde(serialize_with = "time")]
    pub started: Timestamp,
    /// When it ended, or for a crash when that was found.
    #[serde(serialize_with = "time")]
    pub finished: Timestamp,
    /// How long it queued.
    #[serde(serialize_with = "seconds")]
    pub wait: Duration,
    /// How long it held the lease.
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
    /// The fence of its grant.
    pub fence: u64,
    /// Its claim's id.
    pub id: String,
    /// The process that held the lease, or `None` for a detached claim.
    pub pid: Option<u32>,
    /// How it shared the lease.
    #[serde(flatten, serialize_with = "mode")]
    pub mode: Mode,
    /// The name of its program.
    pub program: Option<String>,
    /// The label that its request gave.
    pub label: Option<String>,
    /// The machine that it ran on.
    pub host: Option<String>,
}

impl From<RunEntry> for Run {
    fn from(entry: RunEntry) -> Self {
        Self {
            outcome: entry.outcome,
            exit_code: entry.exit_code,
            started: entry.started,
            finished: entry.finished,
            wait: entry.waited.get(),
            duration: span(entry.started, entry.finished),
            fence: entry.fence,
            id: entry.id,
            pid: entry.pid,
            mode: entry.mode,
            program: entry.program,
            label: entry.label,
            host: entry.host,
        }
    }
}
