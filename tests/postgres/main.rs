//! The contract suite on a private PostgreSQL server, and what is particular to that store.

#![cfg(unix)]

mod connecting;
mod crowds;
mod drafts;
mod libpq;
mod meeting;
mod outages;
mod pooler;
mod proxy;
mod round_trips;
mod server;
#[path = "../contract/suite/mod.rs"]
mod suite;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod upgrade;

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use proxy::Proxy;
use server::Server;
use support::Sandbox;

const SHELL: &str = support::MINISH;

static SHARED: LazyLock<Server> = LazyLock::new(|| Server::start(|_| {}));

static POOLER: LazyLock<server::Pooler> = LazyLock::new(|| server::Pooler::start(&SHARED, 4));

/// Each test has a schema of its own on one server. With `TEST_POOLER` set, that is behind PgBouncer.
fn store_in(folder: &Path) -> OsString {
    let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
    SHARED.sql(&format!("CREATE SCHEMA {schema}"));
    let port = if std::env::var_os("TEST_POOLER").is_some() { POOLER.port } else { SHARED.port };
    format!("{}&schema={schema}", server::url(port, folder)).into()
}

fn schema_of(sandbox: &Sandbox) -> &str {
    sandbox.store.to_str().unwrap().rsplit("schema=").next().unwrap()
}

/// The sandbox's store with another `lease_timeout`.
fn with_timeout(store: &OsString, timeout: &str) -> OsString {
    store.to_str().unwrap().replace("lease_timeout=10s", &format!("lease_timeout={timeout}")).into()
}

fn with_own_server(prepare: impl FnOnce(&Server)) -> (Server, Sandbox) {
    let (server, mut sandbox) = (Server::start(prepare), Sandbox::new());
    sandbox.store = server::url(server.port, &sandbox.path("")).into();
    (server, sandbox)
}

/// The sandbox's store by way of a proxy that adds this many milliseconds to a round trip.
fn through_proxy(sandbox: &Sandbox, milliseconds: u64) -> (Proxy, OsString) {
    let proxy = Proxy::to(SHARED.port, Duration::from_millis(milliseconds));
    let [direct, proxied] = [SHARED.port, proxy.port].map(|port| format!(":{port}/"));
    (proxy, sandbox.store.to_str().unwrap().replace(&direct, &proxied).into())
}

/// Waits until the server takes another heartbeat from the sandbox's one holder.
fn wait_for_heartbeat(sandbox: &Sandbox) {
    let query =
        format!("SELECT received FROM {}.tenure_heartbeats WHERE is_holder", schema_of(sandbox));
    let before = SHARED.sql(&query);
    support::wait_until("a heartbeat", || SHARED.sql(&query) != before);
}
