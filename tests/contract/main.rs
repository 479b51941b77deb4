//! The contract suite on the file store. `tests/postgres` runs the same modules on PostgreSQL.

mod cache_entry;
mod file_lock;
mod helper;
mod suite;
#[path = "../support/mod.rs"]
mod support;

const SHELL: &str = support::MINISH;

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    folder.join("store").into()
}
