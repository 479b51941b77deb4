//! Asking for, waiting for and holding a lease: the loop that drives the core.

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
mod news_watch;
mod orphans;
mod participant;
mod reader;
mod renewal;
mod request;
mod stall;
mod stopping;
mod store;
mod supervised;
mod timing;
mod upkeep;

#[cfg(feature = "tokio")]
pub(crate) use blocking::off_workers;
pub(crate) use caller::Caller;
pub use cancel::Cancel;
pub(crate) use chain::ThreadClaims;
pub use detached::{Detached, Receipt};
pub use guard::Guard;
pub(crate) use guard::read;
pub use handle::Lease;
pub use handover::Handover;
pub(crate) use news_watch::NewsWatch;
pub(crate) use orphans::orphans_of;
pub(crate) use reader::Reader;
pub use request::Request;
pub(crate) use request::Supervision;
pub use store::Store;
pub(crate) use supervised::{Heartbeats, Lifelines, LostClaim};
