//! The rules of a lease, with no I/O and no clock: a record, the time and a [`Witness`] go in, and
//! a new record and the [`Effects`] to carry out come back.

mod change;
mod claim;
mod deadlock;
mod decision;
mod duration;
mod holder;
mod name;
mod queue;
mod record;
mod results;
mod run;
mod schedule;
mod tenancy;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod waiter;

pub(crate) use change::{Change, Effects, Liveness, Ring, Witness};
pub(crate) use claim::{Ask, Grant, MAX_PARTICIPANTS, Obstacle, PROVISIONAL_TTL, Verdict, Vigil};
pub(crate) use deadlock::{Link, find_cycle};
pub use decision::{Action, Decision, decide};
pub use duration::{format_duration, parse_duration};
pub use holder::Mode;
pub(crate) use holder::{Heartbeat, Holder, Job, Owner, Place, Process, Tie, Token};
pub(crate) use name::Name;
pub(crate) use queue::LATER;
pub(crate) use record::{FORMAT_VERSION, MAX_RECORD_BYTES, Record, Unreadable};
pub(crate) use results::{Purpose, Results};
pub(crate) use run::{Ending, RunEntry, Success};
pub use run::{Loss, Outcome, Progress, SweepState};
pub use schedule::Every;
pub(crate) use schedule::{Ledger, Machine, backoff};
pub(crate) use tenancy::{Key, StopStep};
pub use text::printable;
pub(crate) use text::without_bom;
pub(crate) use time::{Now, Secs, UNKNOWN_BOOT};
pub(crate) use waiter::{Queued, Rank, Waiter};
