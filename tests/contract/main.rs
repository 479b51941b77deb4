//! The contract suite on the file store. `tests/postgres` runs the same modules on PostgreSQL.

mod suite;
#[path = "../support/mod.rs"]
mod support;

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    folder.join("store").into()
}
