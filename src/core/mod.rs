//! The rules of a lease, with no I/O and no clock: a record, the time and an operation go in, and
//! a new record and the [`Effects`] to carry out come back.

mod account;
mod board;
mod change;
mod claim;
mod cron;
mod deadlock;
mod decision;
mod digest;
mod disabled;
mod duration;
mod format;
mod holder;
mod holder_info;
mod holding;
mod hooks;
mod joining;
pub(crate) mod json;
mod migration;
mod name;
mod outlook;
mod queue;
mod record;
mod recording;
#[allow(dead_code, reason = "a build may have no such store")]
mod remote;
mod removal;
mod retries;
mod run;
mod schedule;
mod stopping;
mod terms;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod wait_plan;
mod waiter;

pub(crate) use account::{Account, Machine};
pub(crate) use board::Board;
pub(crate) use change::{Change, Effects, Liveness, Participation, Peers, Wake};
pub(crate) use claim::{Answer, ClaimRequest, Grant, PROVISIONAL_TTL};
pub use cron::Cron;
pub(crate) use deadlock::ClaimRef;
pub(crate) use deadlock::find_cycle;
pub use decision::{Action, Decision, decide};
pub(crate) use digest::{AttemptedWork, Digest, WorkId};
pub use disabled::Disabled;
pub use duration::{format_duration, parse_duration};
pub(crate) use format::{FORMAT_VERSION, Unreadable};
pub use holder::Mode;
pub(crate) use holder::{
    Heartbeat, Holder, HolderKind, Job, Owner, Place, Process, Purpose, Token, is_default,
};
pub use holder_info::{HolderInfo, Orphan};
pub(crate) use holding::{Claimant, Note};
pub(crate) use hooks::Owed;
pub(crate) use name::Name;
pub(crate) use outlook::Outlook;
pub(crate) use record::{MAX_PARTICIPANTS, MAX_RECORD_BYTES, Record};
pub(crate) use removal::Ephemeral;
pub(crate) use retries::Retries;
pub(crate) use run::{Ending, RunEntry, Work};
pub use run::{Outcome, Progress, SweepState};
pub use schedule::Every;
pub(crate) use schedule::{Calendar, Due, backoff};
pub use stopping::Loss;
pub(crate) use stopping::StopStep;
pub(crate) use terms::Terms;
pub use text::printable;
pub(crate) use text::without_bom;
pub(crate) use time::{Now, Secs, UNKNOWN_BOOT, just_after, span};
pub(crate) use wait_plan::{Obstacle, WaitPlan};
pub(crate) use waiter::{Queued, Rank, Waiter};
