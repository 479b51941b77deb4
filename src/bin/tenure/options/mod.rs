//! The groups of options that subcommands share. Each applies itself to the library's builders.
//!
//! An option is a field, whose doc comment is its help, and one `.apply(…)` line. The structs have
//! plain comments, because clap would show a doc comment in place of the subcommand's description.

mod job;
mod request;
mod results;
mod schedule;
mod store;
mod values;

pub use job::{JobOptions, RetryAfter, job_usage};
pub use request::{ClaimOptions, NO_WAIT, Sharing, TEN_MINUTES, Waiting};
pub use results::ResultOptions;
pub use schedule::ScheduleOptions;
pub use store::{Common, StoreOptions};
pub use values::{Apply, NAME_HELP, count, exit_code, hide};
