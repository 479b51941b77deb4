//! Doing work only if it is still needed: look, take the lease, look again.

#[cfg(feature = "tokio")]
mod asynchronous;
mod due;
mod ensure;
mod precheck;
mod schedule;
mod task;

pub(crate) use ensure::PathTurn;
pub(crate) use precheck::Precheck;
pub use schedule::Schedule;
pub use task::Task;
pub(crate) use task::Tested;
