//! Asking for, waiting for, holding and looking at a lease: the loop that drives the core.

mod acquisition;
#[cfg(feature = "tokio")]
mod asynchronous;
mod attempt;
#[cfg(feature = "tokio")]
mod blocking;
mod caller;
mod cancel;
mod chain;
mod claim;
mod detached;
mod file_wait;
mod guard;
mod handle;
mod handover;
mod line;
mod log;
mod news_watch;
mod orphans;
mod outlook;
mod participant;
mod reader;
mod renewal;
mod report;
mod request;
mod stall;
mod status;
mod stopping;
mod store;
mod supervised;
mod timing;
mod upkeep;
mod watch;

#[cfg(feature = "tokio")]
pub(crate) use blocking::{MayBlock, off_workers};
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
