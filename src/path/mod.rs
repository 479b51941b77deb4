//! Locking a path, and putting one in place whole. Nothing here knows of a store.

#[cfg(feature = "tokio")]
mod asynchronous;
#[cfg(feature = "tokio")]
mod blocking;
mod build;
mod cache;
mod lock;
mod record;
mod removal;
mod sleeper;
mod staging;
mod tree;
mod turn;
mod value;
mod wait;

#[cfg(feature = "tokio")]
pub(crate) use asynchronous::sleep_until;
#[cfg(feature = "tokio")]
pub(crate) use blocking::{allow_blocking, async_runtime, unblock};
pub(crate) use build::{Build, Start};
pub use cache::{CacheEntry, CacheGuard};
pub(crate) use lock::while_holding;
pub use lock::{FileGuard, FileLock};
pub(crate) use record::{Found, Made, Site};
pub(crate) use sleeper::Sleeper;
pub(crate) use staging::Staging;
pub(crate) use turn::{Leased, Target, Test};
pub use value::MAX_VALUE_BYTES;
pub(crate) use value::{Draft, Series, Stored, ValueFile, read_value};
pub(crate) use wait::{Blockers, OnWait, Patience, Step, Wait, pause_after, unparking};
