//! What every store must do. Nothing here looks at a store's files.

mod counting;
#[cfg(feature = "tokio")]
mod crowded_process;
mod detached;
mod disable;
mod embedding;
mod ensure;
mod ephemeral;
mod followers;
mod guard;
mod health;
mod hooks;
mod input;
mod jobs_file;
mod keys;
mod leftovers;
mod logs;
mod metrics;
mod moments;
mod notify;
mod once;
mod queue;
mod refresh;
mod refresh_library;
mod retries;
mod run;
mod schedule;
mod several;
mod status;
mod steal;
mod sweep;
mod sweep_commands;
mod sweep_failures;
mod sweep_jobs;
mod sweep_join;
mod sweep_library;
mod sweep_output;
mod sweep_retries;
mod sweep_threads;
#[cfg(feature = "tokio")]
mod tasks;
mod watch;
