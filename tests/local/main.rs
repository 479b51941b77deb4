//! What is particular to one machine: the store's files, process trees, signals and terminals.

#[path = "../support/mod.rs"]
mod support;

mod docs;
mod report;
mod usage;

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    folder.join("store").into()
}
