//! A store of format version 1, as release 0.1.0 wrote it. Every later release must read all of it,
//! so the files in `tests/fixtures/store-1` are never regenerated.

use serde_json::json;

use crate::support::{Sandbox, Spawn};

fn old_store() -> Sandbox {
    let sandbox = Sandbox::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1");
    let copy = r#"cp -R "$0" store && chmod -R u+w,go= store"#;
    sandbox.shell(copy).arg(fixture).finish().exits(0);
    sandbox
}

#[test]
fn every_lease_of_a_version_1_store_is_listed_undamaged() {
    let sandbox = old_store();
    let statuses = sandbox.open().leases().unwrap().map(|lease| lease.status().unwrap());
    let names: Vec<_> = statuses.filter(|it| it.damage.is_none()).map(|it| it.name).collect();
    assert_eq!(names, ["Nightly/backup", "deploy", "token", "urls"]);
}

#[test]
fn a_version_1_value_is_used() {
    old_store()
        .run("refresh token --print access_token -- false")
        .exits(0)
        .prints("not-a-secret\n");
}

#[test]
fn a_version_1_success_and_history_count() {
    let sandbox = old_store();
    let history = sandbox.run("history Nightly/backup --json").exits(0).json();
    let runs = history.as_array().unwrap().iter();
    let runs: Vec<_> =
        runs.map(|run| json!([run["outcome"], run["exit_code"], run["label"]])).collect();
    assert_eq!(json!(runs), json!([["succeeded", 0, "first of its kind"], ["failed", 2, null]]));

    // The synced file is enough by itself.
    std::fs::remove_file(sandbox.lease_folder("%4eightly%2fbackup").join("record.json")).unwrap();
    sandbox.run("run Nightly/backup --every 36500d -- false").exits(0);
}

#[test]
fn a_version_1_sweep_resumes() {
    let sandbox = old_store();
    let progress = json!({ "state": "paused", "total": 5, "done": 3, "failed": 1 });
    assert_eq!(sandbox.status("urls")["sweep"], progress);
    sandbox.write("items", "a\nb\nc\nd\ne\n");
    sandbox.run("sweep urls --items items -- echo").exits(123).prints("d\ne\n");
}

#[test]
fn a_version_1_detached_claim_stands() {
    let sandbox = old_store();
    sandbox.run("release deploy --id release-7").exits(0);
    let next = sandbox.run("acquire deploy --ttl 1h --json").exits(0).json();
    assert!(next["fence"].as_u64() > sandbox.status("deploy")["last_run"]["fence"].as_u64());
}

/// A process of that release may still be waiting, and would set such a record aside as damaged.
#[test]
fn no_outcome_is_stored_that_release_0_1_0_cannot_read() {
    let sandbox = Sandbox::new();
    sandbox.shell("seq 2 | tenure sweep l -- test 1 =").finish().exits(123);
    sandbox.run("run other --also l -- true").exits(0);
    let history = sandbox.run("history l --json").json();
    assert_eq!([&history[0]["outcome"], &history[1]["outcome"]], ["partial", "released"]);
    for file in ["record.json", "history.jsonl"] {
        let stored = sandbox.read(&format!("store/l.lease/{file}"));
        let outcomes: Vec<_> = stored.split(r#""outcome":""#).skip(1).collect();
        assert!(outcomes.len() >= 2, "{stored}");
        assert!(outcomes.iter().all(|it| it.starts_with("succeeded")), "{stored}");
    }
}
