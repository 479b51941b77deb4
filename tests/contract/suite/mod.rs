//! What every store must do. Nothing here looks at a store's files.

mod detached;
mod guard;
mod input;
mod metrics;
mod once;
mod refresh;
mod refresh_library;
mod run;
mod schedule;
mod status;
mod sweep;
mod sweep_library;
