//! Contenders in every mode fight over a few leases while they are killed, frozen and robbed, and a
//! witness that shares no code with `tenure` judges what they did.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `TORTURE_SEED` | Fixes every choice, though not the kernel's scheduling | 1 |
//! | `TORTURE_GRANTS` | The run goes on until there have been this many grants… | 1,500 |
//! | `TORTURE_FAULTS` | …and this many faults | an eighth of the grants |
//! | `TORTURE_CONTENDERS` | How many ask at once | 18 |
//! | `TORTURE_STORE` | A folder or a URL. At a URL no file is damaged. | a temporary folder |

#![cfg(target_os = "linux")]

mod arena;
mod commands;
mod dice;
mod faults;
mod library;
#[path = "../support/mod.rs"]
mod support;
mod witness;

use arena::{Arena, Settings};
use support::{Sandbox, role};
use witness::Offence;

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    std::env::var_os("TORTURE_STORE").unwrap_or_else(|| folder.join("store").into())
}

#[test]
fn no_fault_causes_an_overlap_a_lost_update_a_falling_fence_or_a_wedge() {
    if let Some(role) = role() {
        return library::contend(&role);
    }
    let (sandbox, settings) = (Sandbox::new(), Settings::from_environment());
    let verdict = Arena::new(&sandbox, settings.clone()).run();
    println!("{settings:?}\n{verdict}");
    assert!(verdict.violations.is_empty(), "{settings:?}");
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
