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
    for options in ["", "--lifetime 1h"] {
        let sandbox = Sandbox::new();
        sandbox.refresh("", &pair(1, -60)).exits(0);
        let failed = sandbox.refresh(options, outage).exits(125).prints("").says("shares no key");
        assert_eq!(kept(&failed.stderr), outage);
        assert_eq!(sandbox.status("l")["last_run"]["outcome"], "failed");
        sandbox.job("refresh l --print access_token", SPEND).finish().exits(0).prints("a2\n");
        assert_eq!(sandbox.requests(), "r1");
    }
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
    sandbox.refresh("--print access_token", &blank).exits(125).prints("").says("blank");
    sandbox.job("refresh l --print access_token", SPEND).finish().exits(0).prints("a2\n");
}

#[test]
fn a_reply_with_no_token_does_not_replace_a_value_with_one() {
    let (limited, blank) =
        (r#"{"status":"error","message":"slow"}"#, r#"{"access_token":"","expires_in":0}"#);
    let undated = r#"{"status":"ok","access_token":"a1","refresh_token":"r1"}"#;
    for (options, good, reply) in [
        ("--lifetime 1ms", undated, limited),
        ("--lifetime 1ms", undated, r#"{"status":"throttled","retry":5}"#),
        ("--lifetime 1ms", r#"{"status":"ok","key":"k"}"#, limited),
        ("--lifetime 1ms", "plain", limited),
        ("", &pair(1, -60), blank),
        ("--print access_token", &pair(1, -60), blank),
        ("", &pair(1, -60), r#"{"access_token":null,"expires_at":1}"#),
    ] {
        let sandbox = Sandbox::new();
        sandbox.refresh(options, good).exits(0);
        let failed = reject(&sandbox, options, good, &printing(reply)).exits(125).prints("");
        assert_eq!(kept(&failed.says("the old value stands").stderr), reply);
        sandbox.assert_next_refresh_gets(options, good);
    }
}

#[test]
fn a_refresh_token_that_the_new_value_lacks_is_kept_aside() {
    let (sandbox, old) = (Sandbox::new(), pair(1, -60));
    sandbox.refresh("", &old).exits(0);
    let new = r#"{"access_token":"a2","expires_in":3600}"#;
    assert_eq!(kept(&sandbox.refresh("", new).exits(0).prints(new).stderr), old);

    let (heard, notices) = std::sync::mpsc::channel();
    let store = sandbox.open().observe(move |notice| _ = heard.send(notice.to_string()));
    for new in
        [serde_json::json!({"refreshToken": "r1"}), serde_json::json!({"refreshToken": null})]
    {
        store.lease("m").unwrap().refresh(|_| false, |_| Ok::<_, ()>(new)).unwrap();
    }
    let notice = notices.try_iter().find(|notice| notice.contains("kept in")).unwrap();
    assert_eq!(kept(&notice), r#"{"refreshToken":"r1"}"#);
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
