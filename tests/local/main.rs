//! What is particular to one machine: the store's files, process trees, signals and terminals.

#![cfg(unix)]

mod mishaps;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod wrapper;

#[cfg(target_os = "linux")]
mod cost;
mod credential_files;
mod crontabs;
mod docs;
mod flock;
mod format;
mod install;
mod item_lists;
mod jobs_file;
mod kept_handle;
mod logs;
mod makes;
mod not_promised;
mod oauth_recipe;
mod output;
mod owners;
mod progress_bar;
mod refresh_rescue;
mod report;
mod sweep_readers;
mod sweep_resume;
mod urls;
mod usage;
mod waiters;
mod watch;

const SHELL: &str = "sh";

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    folder.join("store").into()
}
