//! The `tenure` command: arguments in, text and exit codes out.
//!
//! It starts in `entry`, which hands the command line to `usage::run`. That parses it into one of the
//! structs in `commands`, and `exit` turns a failure into a message and a code.

#![no_main]

mod bar;
mod commands;
#[path = "../../os/entry.rs"]
mod entry;
mod exit;
mod jobs;
mod manual;
mod misuse;
mod options;
mod outlook;
mod output;
mod prometheus;
mod summary;
mod table;
mod usage;
