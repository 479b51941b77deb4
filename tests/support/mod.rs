//! What the integration tests share: a private store, real processes, and barriers to wait on.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod crowd;
mod holder;
mod host;
pub mod minish;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod os;
mod process;
mod sandbox;
mod sweeps;
pub mod tokens;
pub mod upgrade;
mod waiting;

use std::time::{Duration, Instant};

pub use host::can_run_under;
pub use minish::MINISH;
pub use os::{INTERRUPTED, KILLED, WAS_KILLED, is_alive, strike, suspend};
#[cfg(unix)]
pub use os::{is_suspended, signal};
pub use process::{Blow, Done, Process, Spawn};
pub use sandbox::{Gate, Sandbox, role};
pub use waiting::{Events, PROMPTLY, enqueue, refusal, served};

/// How long anything may take before a test fails. No test's result depends on being quicker.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

/// Waits until `probe` holds.
#[track_caller]
pub fn wait_until(what: &str, mut probe: impl FnMut() -> bool) {
    wait_for(what, || probe().then_some(()));
}

/// Whether a program that a test needs is on `PATH`. If not, this says that the test is skipped, or in CI
/// fails it.
pub fn has_tool(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let file = format!("{name}{}", std::env::consts::EXE_SUFFIX);
    let found = std::env::split_paths(&path).any(|folder| folder.join(&file).is_file());
    if !found {
        assert!(
            cfg!(windows) || std::env::var_os("REQUIRE_TOOLS").is_none(),
            "{name} is not installed"
        );
        eprintln!("skipped: {name} is not installed");
    }
    found
}
