//! One failed refresh, or one bad reply, costs no more than it must.

use serde_json::Value;
use tenure::{Freshness, RefreshError};

use super::reject;
use crate::support::tokens::{SPEND, kept, pair, printing};
use crate::support::{INTERRUPTED, KILLED, Sandbox, Spawn};

/// Options under which the value of [`with_expiring_value`] is due, but has not expired.
const EARLY: &str = "--print access_token --skew 2h";

/// The stored value was issued long ago, and has an hour left.
fn with_expiring_value() -> Sandbox {
    let sandbox = Sandbox::new();
    // The output is a file, and its time is when the value was obtained.
    let script = format!("{}; backdate", printing(&pair(1, 3600)));
    sandbox.job("refresh l", &script).finish().exits(0);
    sandbox
}

#[test]
fn a_reply_that_shares_no_key_with_the_old_value_is_kept_aside_and_the_next_call_tries_again() {
    let outage = r#"{"message":"Service Unavailable"}"#;
    let sandbox = Sandbox::new();
    sandbox.refresh("", &pair(1, -60)).exits(0);
    let failed = sandbox.refresh("", outage).exits(125).prints("").says("shares no key");
    assert_eq!(kept(&failed.stderr), outage);
    assert_eq!(sandbox.status("l")["last_run"]["outcome"], "failed");
    sandbox.job("refresh l --print access_token", SPEND).finish().exits(0).prints("a2\n");
    assert_eq!(sandbox.requests(), "r1");
}

#[test]
fn a_failed_early_refresh_prints_the_old_value_with_a_warning() {
    let sandbox = with_expiring_value();
    for script in ["exit 69", &printing(r#"{"error":"busy"}"#), "true"] {
        let done = sandbox.job(&format!("refresh l {EARLY}"), script).finish();
        done.exits(0).prints("a1\n").says("has not expired");
    }
    let held_off = sandbox.job(&format!("refresh l {EARLY} --retry-after 1h"), SPEND).finish();
    held_off.exits(0).prints("a1\n").says("not retrying");
    sandbox.job(&format!("refresh l {EARLY}"), SPEND).finish().exits(0).prints("a2\n");
    assert_eq!(sandbox.requests(), "r1");
}

#[test]
fn those_who_waited_for_a_failed_early_refresh_get_the_old_value_too() {
    let sandbox = with_expiring_value();
    for caller in sandbox.crowd(&format!("refresh l {EARLY}"), "exit 69") {
        caller.exits(0).prints("a1\n").says("code 69");
    }
    assert_eq!(sandbox.read("runs"), "\n");
}

#[test]
fn a_call_that_reports_a_rejection_never_falls_back() {
    let sandbox = with_expiring_value();
    for refused in ["a1", "a0"] {
        reject(&sandbox, EARLY, refused, "exit 69").exits(69).prints("");
    }
}

#[test]
fn a_call_that_was_told_to_end_does_not_fall_back() {
    let sandbox = with_expiring_value();
    let caller = sandbox.hold(&format!("refresh l {EARLY} --grace 10ms"), &sandbox.gate("gate"));
    caller.interrupt();
    // The grace is short, so the command may not have heard the request by the time it is killed.
    assert!([INTERRUPTED, KILLED].contains(&caller.finish().prints("").code()));
}

#[test]
fn a_closure_that_fails_early_gives_the_old_value_unless_it_was_rejected() {
    let sandbox = with_expiring_value();
    let refresh = sandbox.lease("l").request().refresh();
    let (expiring, outage) = (|_: &Value| Freshness::Expiring, |_| Err("unavailable"));
    let old = refresh.get(expiring, outage).unwrap();
    assert_eq!(old["access_token"], "a1");
    assert!(matches!(refresh.replace(&old, expiring, outage), Err(RefreshError::Work(_))));
    assert!(matches!(refresh.get(|_| Freshness::Expired, outage), Err(RefreshError::Work(_))));
    assert_eq!(
        refresh.get(expiring, |old| sandbox.issuer().rotate(old)).unwrap()["access_token"],
        "a2"
    );
}

#[test]
fn a_value_that_is_expired_on_arrival_gets_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.refresh("", &pair(1, -60)).exits(0).says("has expired already");
    assert_eq!(sandbox.job("refresh l", SPEND).finish().exits(0).stderr, "");

    let (heard, notices) = std::sync::mpsc::channel();
    let store = sandbox.open().observe(move |notice| _ = heard.send(notice.to_string()));
    store.lease("l").unwrap().refresh(|_| false, |old| sandbox.issuer().rotate(old)).unwrap();
    assert!(notices.try_iter().any(|notice| notice.contains("has expired already")));
}

#[test]
fn a_bad_first_reply_does_not_shut_out_a_good_one() {
    let (sandbox, outage) = (Sandbox::new(), r#"{"message":"Service Unavailable"}"#);
    sandbox.refresh("--lifetime 1h", outage).exits(0);
    let good = pair(1, 3600);
    reject(&sandbox, "--lifetime 1h", outage, &printing(&good)).exits(0).prints(&good);
}

#[test]
fn a_blank_token_is_never_printed_and_the_next_call_refreshes_it() {
    let (sandbox, blank) = (Sandbox::new(), pair(1, 3600).replace("a1", ""));
    sandbox.refresh("", &blank).exits(0);
    sandbox.job("refresh l --print access_token", SPEND).finish().exits(0).prints("a2\n");
}

#[test]
fn output_that_is_what_was_asked_for_is_adopted_whatever_it_looks_like() {
    for (options, old, new) in [
        ("--lifetime 1h", r#"{"token":"t","note":"n"}"#, r#"{"message":"hello"}"#),
        ("--lifetime 1h", r#"{"token":"t"}"#, "several plain words"),
        ("--lifetime 1h --print error", r#"{"error":"a"}"#, r#"{"error":"b"}"#),
        ("", &pair(1, 3600), r#"{"access_token":"","expires_in":3600}"#),
        ("", &pair(1, 3600), r#"{"key":"k","expires_in":3600}"#),
    ] {
        let sandbox = Sandbox::new();
        let refused = sandbox.refresh(options, old).exits(0).stdout;
        reject(&sandbox, options, &refused, &printing(new)).exits(0);
        sandbox.run("refresh l --lifetime 1h -- false").exits(0).prints(new);
    }
}

#[test]
fn a_reply_that_was_taken_for_a_value_does_not_shut_out_one_of_another_form() {
    for (bad, good) in [
        (r#"{"message":"Service Unavailable"}"#, "Bearer plain"),
        (r#"{"message":"Service Unavailable"}"#, r#"{"key":"k"}"#),
        (r#"{"retry":5}"#, "plain"),
        (r#"{"retry":5}"#, r#"{"token":"t"}"#),
        ("Unavailable", r#"{"key":"k"}"#),
    ] {
        let sandbox = Sandbox::new();
        sandbox.refresh("--lifetime 1h", bad).exits(0);
        reject(&sandbox, "--lifetime 1h", bad, &printing(good)).exits(0).prints(good);
    }
}
