//! Asking for, waiting for, holding and looking at a lease: the loop that drives the core.

mod acquisition;
#[cfg(feature = "tokio")]
mod asynchronous;
mod attempt;
mod caller;
mod cancel;
mod chain;
mod claim;
mod detached;
mod disable;
mod file_wait;
mod guard;
mod handle;
mod handover;
mod limits;
mod line;
mod log;
mod news_watch;
mod orphans;
mod outlook;
mod participant;
#[cfg(feature = "tokio")]
mod parting;
mod prune;
mod reader;
mod renewal;
mod report;
mod request;
mod stall;
mod status;
mod stopping;
mod store;
mod supervised;
mod terms;
mod timing;
mod watch;
#[cfg(feature = "tokio")]
mod workers;

pub(crate) use caller::Caller;
pub use cancel::Cancel;
pub(crate) use chain::ThreadClaims;
pub use detached::{Detached, Receipt};
pub use guard::Guard;
pub(crate) use guard::read;
pub use handle::Lease;
pub use handover::Handover;
pub use log::Log;
pub(crate) use log::join_pieces;
pub(crate) use news_watch::NewsWatch;
pub use outlook::{Delay, Problem, ScheduleInfo};
pub use report::{Run, State, Status, WaiterInfo};
pub use request::Request;
pub(crate) use request::Supervision;
pub use store::Store;
pub(crate) use supervised::{Heartbeats, Lifelines, LostClaim};
pub use watch::{Event, EventKind, Watch};
#[cfg(feature = "tokio")]
pub(crate) use workers::{MayBlock, off_workers};
