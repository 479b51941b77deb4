use super::*;

const EARLY: &str = "2027-01-01T01:00:00Z";
const LATE: &str = "2027-01-01T02:00:00Z";

fn migrated(mut old: Value, ledger: Value) -> Value {
    old["version"] = 1.into();
    old["holders"] = first([&old["holders"], &json!([])]).clone();
    let new = record(old.to_string().as_bytes(), ledger.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&new).unwrap()
}

fn ran(outcome: &str, fence: u64) -> Value {
    json!({ "outcome": outcome, "fence": fence, "finished": LATE, "mode": "exclusive" })
}

fn success(fence: u64) -> Value {
    json!({ "fence": fence, "started": EARLY, "boot": "b" })
}

#[test]
fn only_format_1_is_migrated() {
    assert_eq!(record(br#"{"version":2,"holders":[]}"#, b""), None);
    assert_eq!(ledger(br#"{"version":2}"#), None);
    let new = ledger(json!({ "version": 1, "last": success(7) }).to_string().as_bytes()).unwrap();
    let new: Value = serde_json::from_slice(&new).unwrap();
    assert_eq!((&new["version"], &new["account"]["success"]["fence"]), (&json!(2), &json!(7)));
}

#[test]
fn a_disable_becomes_a_hold_and_a_claim_of_that_id_stays_a_claim() {
    let claim = |fence, id| json!({ "fence": fence, "tie": { "detached": { "id": id } }, "since": EARLY, "ttl": 3600, "label": "why" });
    let holders = [claim(5, "disabled"), claim(0, "other"), claim(0, "disabled")];
    let new = migrated(json!({ "holders": holders, "ephemeral": true }), Value::Null);
    assert_eq!(new["holds"], json!([{ "since": EARLY, "until": LATE, "reason": "why" }]));
    assert_eq!(new["holders"], json!(holders[..2]));
    assert_eq!(new["ephemeral"], "always");
}

#[test]
fn what_a_holder_kept_in_other_fields_moves_to_its_own() {
    let holders = json!([
        { "mode": { "slots": WORKER_SLOTS }, "heartbeat": {} },
        { "mode": { "slots": 4 }, "label": "gpu [slot 2]", "heartbeat": {}, "lease_timeout": 60 },
        { "mode": "shared", "label": "mine [slot 2]", "tie": { "job": { "in_hook": true } } },
    ]);
    let expected = json!([
        { "mode": "worker", "heartbeat": {}, "lease_timeout": 10 },
        { "mode": { "slots": 4 }, "label": "gpu", "slot": 2, "heartbeat": {}, "lease_timeout": 60 },
        { "mode": "shared", "label": "mine [slot 2]", "tie": { "job": { "in_hook": false } } },
    ]);
    assert_eq!(migrated(json!({ "holders": holders }), Value::Null)["holders"], expected);
}

#[test]
fn a_line_of_the_history_gets_its_exact_outcome() {
    let line = history_line(r#"{"outcome":"succeeded","exact_outcome":"released"}"#).unwrap();
    assert!(line.contains(r#""outcome":"released""#), "{line}");
    assert_eq!(history_line(r#"{"outcome":"succeeded"}"#), None);
}

#[test]
fn the_result_is_the_last_run_that_succeeded_or_failed_as_a_job() {
    for (outcome, mode, is_result, is_failing) in [
        ("succeeded", "exclusive", true, false),
        ("partial", "exclusive", true, false),
        ("crashed", "exclusive", true, true),
        ("paused", "exclusive", false, false),
        ("succeeded", "shared", false, false),
    ] {
        let mut run = ran(outcome, 5);
        run["mode"] = mode.into();
        let account = &migrated(json!({ "last_run": run }), Value::Null)["account"];
        assert_eq!(account["result"].is_object(), is_result, "{run}");
        assert_eq!(account["is_failing"], is_failing, "{run}");
        assert_eq!(account["later"].is_object(), outcome == "paused", "{run}");
    }
}

#[test]
fn a_failure_is_mended_by_a_later_test_or_by_a_success_that_only_the_ledger_has() {
    for (fresh, synced, is_failing) in
        [(EARLY, 4, true), (EARLY, 5, true), (LATE, 4, false), (EARLY, 6, false)]
    {
        let old = json!({ "last_run": ran("failed", 5), "last_fresh": fresh });
        let new = migrated(old, json!({ "version": 1, "last": success(synced) }));
        assert_eq!(new["account"]["is_failing"], is_failing, "{fresh} {synced}");
    }
}

#[test]
fn the_later_of_two_scheduled_successes_counts() {
    let scheduled = json!({ "last_run": ran("succeeded", 5), "last_success": success(5) });
    for (synced, fence, finished) in [(4, 5, LATE), (6, 6, EARLY)] {
        let old = json!({ "scheduled": scheduled, "last_success": success(9) });
        let ledger = json!({ "version": 1, "last": success(synced), "boots": ["a"] });
        let account = &migrated(old, ledger)["account"];
        let success = &account["success"];
        assert_eq!((&success["fence"], &success["finished"]), (&json!(fence), &json!(finished)));
        assert_eq!(
            (&success["is_scheduled"], &account["boots"]),
            (&json!(true), &json!(["a", "b"]))
        );
    }
}

#[test]
fn a_success_by_hand_counts_only_if_the_work_has_had_no_schedule() {
    let old = json!({ "last_success": success(9) });
    let account = &migrated(old.clone(), Value::Null)["account"];
    assert_eq!(
        (&account["is_scheduled"], &account["success"]["fence"]),
        (&json!(false), &json!(9))
    );
    assert_eq!(account["boots"], json!([]));
    let account = &migrated(old, json!({ "version": 1, "last": success(4) }))["account"];
    assert_eq!((&account["is_scheduled"], &account["success"]["fence"]), (&json!(true), &json!(4)));
}

#[test]
fn a_period_is_in_force_from_when_either_file_first_had_it() {
    let of = |every: &str, since: &str| json!({ "every": every, "since": since });
    for (recorded, synced, every, since) in [
        (of("daily", LATE), of("daily", EARLY), "daily", EARLY),
        (of("daily", EARLY), of("daily", LATE), "daily", EARLY),
        (of("daily", LATE), of("hourly", EARLY), "daily", LATE),
        (json!({ "since": LATE }), of("hourly", EARLY), "hourly", EARLY),
    ] {
        let terms = terms(&recorded, &synced);
        assert_eq!((&terms["every"], &terms["since"]), (&json!(every), &json!(since)));
    }
}
