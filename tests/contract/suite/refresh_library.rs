//! Refreshing a value of the caller's own type.

#[cfg(feature = "tokio")]
mod under_tokio;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use serde::{Deserialize, Serialize};
use tenure::job::Refreshed;
use tenure::{Credential, ErrorKind, Lease, Loss, RefreshError};

use crate::support::tokens::{FRESH, kept, printing};
use crate::support::{Sandbox, Spawn};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Token {
    generation: u32,
    secret: String,
}

fn token(generation: u32) -> Token {
    Token { generation, secret: "SECRET".into() }
}

fn rotate(old: Option<Token>) -> Result<Token, u8> {
    Ok(token(old.map_or(1, |old| old.generation + 1)))
}

fn stored(lease: &Lease) -> u32 {
    lease.refresh(|_| true, rotate).unwrap().generation
}

#[test]
fn threads_that_were_refused_together_cause_one_rotation() {
    let sandbox = Sandbox::new();
    assert_eq!(stored(&sandbox.lease("l")), 1);
    let replace = || {
        let rotate = |old| {
            sandbox.wait_for_waiters("l", 7);
            rotate(old)
        };
        sandbox.lease("l").request().refresh().replace(&token(1), |_| true, rotate).unwrap()
    };
    thread::scope(|scope| {
        for caller in [(); 8].map(|()| scope.spawn(replace)) {
            assert_eq!(caller.join().unwrap(), token(2));
        }
    });
}

#[test]
fn rotation_starts_from_the_stored_value_and_not_the_callers_copy() {
    let sandbox = Sandbox::new();
    let [a, b] = ["l"; 2].map(|name| sandbox.lease(name).request().refresh());
    let loaded = a.get(|_| true, rotate).unwrap();
    assert_eq!(b.get(|_| false, rotate).unwrap(), token(2));
    assert_eq!(a.replace(&loaded, |_| true, rotate).unwrap(), token(2));
    assert_eq!(a.replace(&loaded, |_| false, rotate).unwrap(), token(3));
}

#[test]
fn a_rejected_value_is_recognised_though_saving_changed_it() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Lossy(u32, #[serde(skip)] bool);
    let sandbox = Sandbox::new();
    let refresh = sandbox.lease("l").request().refresh();
    let first = refresh.get(|_| true, |_| Ok::<_, ()>(Lossy(1, true))).unwrap();
    assert_eq!(refresh.replace(&first, |_| true, |_| Ok::<_, ()>(Lossy(2, true))).unwrap().0, 2);
}

#[test]
fn a_closures_error_comes_back_and_leaves_the_old_value() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    stored(&lease);
    assert!(matches!(lease.refresh(|_: &Token| false, |_| Err(7)), Err(RefreshError::Work(7))));
    assert_eq!(stored(&lease), 1);
}

#[test]
fn readers_see_a_long_value_or_a_short_one_whole() {
    let (sandbox, is_over) = (Sandbox::new(), AtomicBool::new(false));
    let values = ["long ".repeat(20_000), "short".to_owned()];
    let write = |value: &String| {
        sandbox.lease("l").refresh(|_| false, |_| Ok::<_, ()>(value.clone())).unwrap();
    };
    write(&values[1]);
    thread::scope(|scope| {
        // A torn value would send a reader to the lease, which it may not wait for.
        let read = || {
            let refresh = sandbox.lease("l").request().no_wait().refresh();
            while !is_over.load(SeqCst) {
                assert!(values.contains(&refresh.get(|_| true, |_| Err(())).unwrap()));
            }
        };
        (0..2).for_each(|_| _ = scope.spawn(read));
        let written = scope.spawn(|| values.iter().cycle().take(30).for_each(write)).join();
        is_over.store(true, SeqCst);
        written.unwrap();
    });
}

#[test]
fn a_holder_that_lost_the_lease_gets_its_value_back_unsaved() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    stored(&lease);
    let robbed = |old| {
        sandbox.run("run l --steal -- true").exits(0);
        rotate(old)
    };
    let failure = lease.refresh(|_| false, robbed).unwrap_err();
    assert!(kept(&failure.to_string()).contains(r#""generation":2"#));
    assert!(!format!("{failure:?}").contains("SECRET"));
    let RefreshError::Unsaved { value, error } = failure else { panic!("{failure:?}") };
    assert_eq!((value, error.kind()), (token(2), ErrorKind::Lost(Loss::Stolen)));
    assert_eq!(stored(&lease), 1);
}

#[test]
fn the_next_holder_adopts_what_a_closure_made_after_losing_the_lease() {
    // A refresh clears away the draft that it finds, which is still blank.
    for (thief, code) in [("run l --steal -- true", 0), ("refresh l --lifetime 1ms -- false", 1)] {
        let sandbox = Sandbox::new();
        let lease = sandbox.lease("l");
        stored(&lease);
        let robbed = |old| {
            sandbox.run("release l --force").exits(0);
            sandbox.run(thief).exits(code);
            rotate(old)
        };
        lease.refresh(|_| false, robbed).unwrap_err();
        let adopted = lease.refresh(|new: &Token| new.generation == 2, |_| Err("spent twice"));
        assert_eq!(adopted.unwrap(), token(2));
    }
}

#[test]
fn a_holder_that_lost_the_lease_before_rotating_leaves_its_successor_alone() {
    let sandbox = Sandbox::new();
    let (lease, gate, mut successor) = (sandbox.lease("l"), sandbox.gate("gate"), None);
    let expiring = |_| Ok::<_, u8>(serde_json::json!({ "expires_in": 0 }));
    lease.refresh(|_| false, expiring).unwrap();
    let robbed_at_the_second_look = |_: &serde_json::Value| {
        if successor.is_none() && !lease.status().unwrap().holders.is_empty() {
            sandbox.run("release l --force").exits(0);
            let script = format!("{}; {}", gate.script(), printing(FRESH));
            successor = Some(sandbox.job("refresh l", &script).start());
            gate.reached();
        }
        false
    };
    let failure = lease.refresh(robbed_at_the_second_look, expiring).unwrap_err();
    assert!(matches!(&failure, RefreshError::Lease(_)), "{failure:?}");
    gate.open();
    successor.unwrap().finish().exits(0).prints(FRESH);
}

#[test]
fn a_value_over_the_limit_comes_back_unsaved() {
    let sandbox = Sandbox::new();
    let huge = "x".repeat(tenure::MAX_VALUE_BYTES as usize);
    let raw = serde_json::value::to_raw_value(&huge).unwrap();
    let failure = sandbox.lease("l").refresh(|_| false, |_| Ok::<_, String>(raw)).unwrap_err();
    assert!(failure.to_string().contains("limit of 16 MiB"), "{failure}");
    assert!(matches!(failure, RefreshError::Unsaved { .. }));
}

#[test]
fn a_value_of_another_type_is_named_and_neither_shown_nor_overwritten() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let text = || lease.refresh(|_| true, |_| Ok::<_, ()>("SECRET".to_owned())).unwrap();
    text();
    let shown = format!("{:?}", lease.refresh(|_| true, rotate).unwrap_err());
    assert!(shown.contains("BadValue") && shown.contains("mend or remove it"), "{shown}");
    assert!(!shown.contains(&text()), "{shown}");
}

#[test]
fn debug_forms_leave_values_out() {
    let rejected = Credential::new().rejected(b"SECRET").unwrap();
    assert_eq!(format!("{rejected:?}"), format!("{:?}", Credential::new()));
    assert_eq!(format!("{:?}", Refreshed::Value(b"SECRET".into())), "Value(..)");
}
