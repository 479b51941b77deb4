//! The rules of a lease, with no I/O and no clock: a record, the time and an operation go in, and
//! a new record and the [`Effects`] to carry out come back.

mod duration;
mod format;
pub(crate) mod json;
mod lease;
mod migration;
mod mode;
mod name;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod work;

pub use duration::{format_duration, parse_duration};
pub(crate) use format::{FORMAT_VERSION, Unreadable, is_default};
pub(crate) use lease::change::{Change, Effects, Liveness, Participation, Peers, Wake};
pub(crate) use lease::claim::{Answer, ClaimRequest, Grant, PROVISIONAL_TTL};
pub(crate) use lease::deadlock::{ClaimRef, find_cycle};
pub use lease::decision::{Action, Decision, decide};
pub use lease::disabled::Disabled;
pub(crate) use lease::disabled::MAX_HOLDS;
pub(crate) use lease::holder::{Heartbeat, Holder, HolderKind, Job, Owner, Place, Process, Token};
pub use lease::holder_info::{HolderInfo, Orphan};
pub(crate) use lease::holding::{Claimant, Note};
pub(crate) use lease::outlook::{Outlook, Upstream};
pub(crate) use lease::record::{MAX_PARTICIPANTS, MAX_RECORD_BYTES, Record};
pub(crate) use lease::removal::Ephemeral;
pub use lease::stopping::Loss;
pub(crate) use lease::stopping::StopStep;
pub(crate) use lease::wait_plan::{Obstacle, WaitPlan};
pub(crate) use lease::waiter::{Queued, Rank, Waiter};
pub use mode::Mode;
pub(crate) use mode::{Purpose, Room, Seat};
pub(crate) use name::Name;
pub use text::printable;
pub(crate) use text::without_bom;
pub(crate) use time::{Now, Secs, UNKNOWN_BOOT, just_after, span};
pub(crate) use work::account::{Account, Machine, Owed, Trouble};
pub(crate) use work::board::Board;
pub use work::cron::Cron;
pub(crate) use work::digest::{AttemptedWork, Digest, WorkId};
pub(crate) use work::retries::{Backoff, Retries};
pub(crate) use work::run::{Ending, RunEntry, Work};
pub use work::run::{Outcome, Progress, Run, SweepState};
pub use work::schedule::Every;
pub(crate) use work::schedule::{Calendar, Due};
pub(crate) use work::terms::Terms;
