//! What is particular to Windows: job objects, batch files, its paths, and files that others keep open.

#![cfg(windows)]

mod commands;
mod files;
mod jobs;
#[path = "../support/mod.rs"]
mod support;

const SHELL: &str = support::MINISH;

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    folder.join("store").into()
}
