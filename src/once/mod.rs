//! Doing work only if it is still needed: look, take the lease, look again.

mod due;
mod precheck;
mod task;

pub(crate) use due::{is_due, ledger_with};
pub(crate) use precheck::{Entry, Precheck};
pub use task::Task;
pub(crate) use task::Tested;
