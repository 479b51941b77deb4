//! The work that is done under a lease: when it is due, and how it has gone. It knows of no holders.

pub(super) mod account;
pub(super) mod board;
pub(super) mod cron;
pub(super) mod digest;
pub(super) mod retries;
pub(super) mod run;
pub(super) mod schedule;
pub(super) mod terms;
