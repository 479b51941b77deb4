//! What is remembered of a claim once it ends.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::holder::is_default;
use super::{Holder, Loss, Mode, Secs};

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

impl From<Loss> for Outcome {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Expired | Loss::Silent => Self::Expired,
            Loss::Stolen => Self::Stolen,
            Loss::Gone => Self::Crashed,
        }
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
        /// When the work began, if not at the grant. A sweep's cycle may date from an earlier run.
        began: Option<Timestamp>,
    },
}

impl Ending {
    /// For work that began at the grant.
    pub fn ran(outcome: Outcome, exit_code: Option<u32>) -> Self {
        Self::Ran { outcome, exit_code, began: None }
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
    #[serde(flatten, with = "stored_outcome")]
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

/// Release 0.1.0 takes a record with an outcome that it does not know for damaged. So the newer
/// outcomes are stored as the one that it would have recorded, with the real one beside it.
mod stored_outcome {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Outcome;

    #[derive(Serialize, Deserialize)]
    struct Stored {
        outcome: Outcome,
        #[serde(skip_serializing_if = "Option::is_none")]
        exact_outcome: Option<Outcome>,
    }

    pub fn serialize<S: Serializer>(outcome: &Outcome, output: S) -> Result<S::Ok, S::Error> {
        let is_newer = matches!(outcome, Outcome::Partial | Outcome::Released);
        let exact_outcome = is_newer.then_some(*outcome);
        let outcome = if is_newer { Outcome::Succeeded } else { *outcome };
        Stored { outcome, exact_outcome }.serialize(output)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Outcome, D::Error> {
        Stored::deserialize(input).map(|stored| stored.exact_outcome.unwrap_or(stored.outcome))
    }
}

impl RunEntry {
    pub(super) fn of(
        holder: Holder,
        outcome: Outcome,
        exit_code: Option<u32>,
        finished: Timestamp,
    ) -> Self {
        let (id, pid) = (holder.kind.id().into_owned(), holder.pid());
        let Holder { since: started, waited, fence, mode, host, program, label, .. } = holder;
        Self {
            outcome,
            exit_code,
            started,
            finished,
            waited,
            fence,
            id,
            pid,
            mode,
            host,
            program,
            label,
        }
    }
}

/// A job whose own supervisor could not say how it ended. The next job's hook is told.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unreported {
    pub fence: u64,
    pub outcome: Outcome,
    /// The last fence that had been granted when it ended.
    pub ended_after: u64,
}

/// The last successful run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Success {
    pub started: Timestamp,
    /// Orders successes even when the clock has stepped between them.
    pub fence: u64,
    /// The boot of the machine that it ran on.
    pub boot: Uuid,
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
