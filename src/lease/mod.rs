//! Asking for, waiting for, holding and looking at a lease: the loop that drives the core.

mod acquisition;
#[cfg(feature = "tokio")]
mod asynchronous;
mod attempt;
mod cancel;
mod chain;
mod claim;
mod detached;
mod disable;
mod flock;
mod guard;
mod handle;
mod limits;
mod log;
mod orphans;
mod outlook;
mod participant;
mod reader;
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

pub use cancel::Cancel;
pub(crate) use chain::ThreadClaims;
pub use detached::{Detached, Receipt};
pub use guard::Guard;
pub(crate) use guard::read;
pub use handle::Lease;
pub use log::Log;
pub use orphans::Orphan;
pub use outlook::{Delay, Problem, ScheduleInfo};
pub(crate) use reader::Reader;
pub use report::{HolderInfo, Run, State, Status, WaiterInfo};
pub use request::Request;
pub(crate) use request::Supervision;
pub use store::Store;
pub(crate) use supervised::{Lifelines, StopOrder};
pub use watch::{Event, EventKind, Watch};
#[cfg(feature = "tokio")]
pub(crate) use workers::off_workers;
