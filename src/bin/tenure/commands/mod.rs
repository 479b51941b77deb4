//! One module for each subcommand, with a struct of its options and a `run` that gives its exit code.

pub mod acquire;
pub mod disable;
pub mod forget;
pub mod generate;
pub mod history;
pub mod log;
pub mod prune;
pub mod refresh;
pub mod release;
pub mod renew;
pub mod run;
pub mod status;
pub mod sweep;
pub mod watch;
