//! Who holds a lease and who waits: the record, and every change to it.

pub(super) mod change;
pub(super) mod claim;
pub(super) mod deadlock;
pub(super) mod decision;
pub(super) mod disabled;
pub(super) mod holder;
pub(super) mod holder_info;
pub(super) mod holding;
pub(super) mod hooks;
pub(super) mod joining;
pub(super) mod notifier;
pub(super) mod outlook;
pub(super) mod queue;
pub(super) mod record;
pub(super) mod recording;
#[allow(dead_code, reason = "a build may have no such store")]
pub(super) mod remote;
pub(super) mod removal;
pub(super) mod stopping;
pub(super) mod wait_plan;
pub(super) mod waiter;
