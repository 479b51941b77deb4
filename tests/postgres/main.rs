//! The contract suite on a private PostgreSQL server, and what is particular to that store.

mod connecting;
mod outages;
mod proxy;
mod server;
#[path = "../contract/suite/mod.rs"]
mod suite;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use server::Server;

static SHARED: LazyLock<Server> = LazyLock::new(|| Server::start(|_| {}));

/// Each test has a schema of its own on one server.
fn store_in(folder: &Path) -> OsString {
    let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
    SHARED.sql(&format!("CREATE SCHEMA {schema}"));
    format!("{}&options=-csearch_path%3D{schema}", server::url(SHARED.port, folder)).into()
}
