//! Contenders in every mode fight over a few leases while they are killed, frozen and robbed, and a
//! witness that shares no code with `tenure` judges what they did.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `TORTURE_SEED` | Fixes every choice, though not the kernel's scheduling | 1 |
//! | `TORTURE_GRANTS` | The run goes on until there have been this many grants… | 1,500, or 100 on PostgreSQL |
//! | `TORTURE_FAULTS` | …and this many faults | an eighth of the grants |
//! | `TORTURE_CONTENDERS` | How many ask at once | 18 |
//! | `TORTURE_STORE` | A folder or a URL. At a URL no file is damaged. | a temporary folder |

#![cfg(any(target_os = "linux", windows))]

mod arena;
mod commands;
mod dice;
mod faults;
mod library;
mod paths;
#[cfg(all(unix, feature = "postgres"))]
#[path = "../postgres/proxy.rs"]
#[allow(dead_code, reason = "this test only adds delay")]
mod proxy;
#[cfg(all(unix, feature = "postgres"))]
#[path = "../postgres/server.rs"]
#[allow(dead_code, reason = "this test only starts and restarts a server")]
mod server;
#[path = "../support/mod.rs"]
mod support;
mod sweeps;
mod witness;

use arena::{Arena, Settings};
use support::{Sandbox, role};
use witness::Offence;

const SHELL: &str = support::MINISH;

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    std::env::var_os("TORTURE_STORE").unwrap_or_else(|| folder.join("store").into())
}

fn assert_no_violation(sandbox: &Sandbox, settings: Settings) {
    let verdict = Arena::new(sandbox, settings.clone()).run();
    println!("{settings:?}\n{verdict}");
    assert!(verdict.violations.is_empty(), "{settings:?}");
}

#[test]
fn no_fault_causes_an_overlap_a_lost_update_a_falling_fence_or_a_wedge() {
    if let Some(role) = role() {
        return library::contend(&role);
    }
    assert_no_violation(&Sandbox::new(), Settings::from_environment(1500));
}

/// Through a proxy that adds 30 ms to each round trip, to a server that keeps crashing. Each killed
/// guard costs ten seconds here, so the default run is short. With `TEST_POOLER` set, PgBouncer is in between.
#[cfg(all(unix, feature = "postgres"))]
#[test]
fn the_same_holds_on_postgresql() {
    use std::sync::mpsc::{self, RecvTimeoutError};
    use std::time::Duration;

    if let Some(role) = role() {
        return library::contend(&role);
    }
    let (server, mut sandbox) = (server::Server::start(|_| {}), Sandbox::new());
    let pooler = std::env::var_os("TEST_POOLER").map(|_| server::Pooler::start(&server, 4));
    let proxy = proxy::Proxy::to(
        pooler.as_ref().map_or(server.port, |it| it.port),
        Duration::from_millis(30),
    );
    sandbox.store = server::url(proxy.port, &sandbox.path("")).into();
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut restarts = 0;
            while ended.recv_timeout(Duration::from_secs(10)) == Err(RecvTimeoutError::Timeout) {
                server.crash();
                server.resume();
                restarts += 1;
            }
            println!("{restarts} restarts");
        });
        assert_no_violation(&sandbox, Settings::from_environment(100));
    });
}

/// Every other contender is given a store of its own, so the two halves do not exclude each other.
#[test]
fn the_witness_catches_broken_exclusion() {
    if let Some(role) = role() {
        return library::contend(&role);
    }
    let caught = (1..=20).any(|seed| {
        let sandbox = Sandbox::new();
        let second_store = Some(sandbox.path("second-store"));
        let settings = Settings { seed, grants: 200, faults: 0, contenders: 16, second_store };
        let verdict = Arena::new(&sandbox, settings).run();
        [Offence::Overlap, Offence::LostUpdate]
            .iter()
            .all(|offence| verdict.violations.iter().any(|(found, _)| found == offence))
    });
    assert!(caught);
}
