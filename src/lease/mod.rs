//! Asking for, waiting for, holding and looking at a lease: the loop that drives the core.

mod acquisition;
#[cfg(feature = "tokio")]
mod asynchronous;
mod attempt;
mod cancel;
mod chain;
mod claim;
mod detached;
mod flock;
mod guard;
mod handle;
mod orphans;
mod report;
mod request;
mod stall;
mod status;
mod stopper;
mod watch;

pub use cancel::Cancel;
pub(crate) use chain::Pinned;
pub use detached::{Detached, Receipt};
pub use guard::Guard;
pub(crate) use guard::Held;
pub use handle::{Lease, Store};
pub use orphans::Orphan;
pub use report::{HolderInfo, Run, State, Status, WaiterInfo};
pub use request::Request;
pub(crate) use request::Supervision;
pub(crate) use status::read_ledger;
pub use watch::{Event, EventKind, Watch};
