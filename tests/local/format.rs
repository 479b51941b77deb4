//! Stores of format 1, as releases 0.1.0 and 0.2.0 wrote them. Every later release must read all of it, so
//! the files in `tests/fixtures` are never regenerated.

use serde_json::{Value, json};

use crate::support::{Gate, Process, Sandbox, Spawn};

fn old_store() -> Sandbox {
    copy_of("store-1")
}

fn copy_of(store: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let fixture = format!("{}/tests/fixtures/{store}", env!("CARGO_MANIFEST_DIR"));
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

#[test]
fn a_store_of_release_0_2_0_opens_whole() {
    let sandbox = copy_of("store-0.2.0");
    crate::support::upgrade::check_store_of_0_2_0(&sandbox);
    // Older releases now refuse it, and it says what is true.
    let stored = sandbox.read("store/deploy.lease/record.json")
        + &sandbox.read("store/urls.lease/record.json");
    assert_eq!(
        (stored.matches(r#"{"version":2,"#).count(), stored.contains("exact_outcome")),
        (2, false)
    );
}

/// Has the job of release 0.2.0 on `nightly` seem to run, until the gate is opened.
fn with_older_job(sandbox: &Sandbox, gate: &Gate, ttl: Option<f64>) -> (Process, String) {
    let lease = sandbox.lease_folder("nightly");
    let mut record: Value =
        serde_json::from_str(&sandbox.read("store/nightly.lease/record-while-running.json"))
            .unwrap();
    let holder = &mut record["holders"][0];
    (holder["ttl"], holder["tie"]["job"]["place"]) = (json!(ttl), Value::Null);
    holder["renewed"] = json!({ "clock": uuid::Uuid::max(), "micros": 1 });
    let fifo = lease.join(format!("{}.fifo", holder["tie"]["job"]["id"].as_str().unwrap()));
    let job = sandbox
        .shell(&format!(r#"mkfifo "$0"; exec 5<>"$0"; {}"#, gate.script()))
        .arg(fifo)
        .start();
    gate.reached();
    std::fs::rename(lease.join("record.json"), sandbox.path("record-after.json")).unwrap();
    std::fs::rename(lease.join("success.json"), sandbox.path("success.json")).unwrap();
    sandbox.write("store/nightly.lease/record.json", record.to_string());
    (job, record.to_string())
}

#[test]
fn a_lease_is_busy_and_untouched_until_an_older_releases_job_has_recorded_its_result() {
    let sandbox = copy_of("store-0.2.0");
    let gate = sandbox.gate("gate");
    let (job, record) = with_older_job(&sandbox, &gate, None);
    for call in [
        "run nightly -- true",
        "run nightly --wait=10ms -- true",
        "disable nightly",
        "forget nightly",
    ] {
        sandbox.run(call).exits(75).says("under an older release");
    }
    assert_eq!(sandbox.status("nightly")["state"], "held");
    let waiter = sandbox.tenure("run nightly --every 36500d --wait -- false").start();
    waiter.wait_to_say("under an older release");
    assert_eq!(sandbox.read("store/nightly.lease/record.json"), record);
    sandbox.shell("mv record-after.json store/nightly.lease/record.json").finish().exits(0);
    gate.open();
    job.finish();
    waiter.finish().exits(0);
}

#[test]
fn an_older_releases_job_that_dies_has_crashed_and_one_past_its_ttl_has_expired() {
    for (ttl, outcome) in [(None, "crashed"), (Some(0.001), "expired")] {
        let sandbox = copy_of("store-0.2.0");
        let gate = sandbox.gate("gate");
        let (job, _) = with_older_job(&sandbox, &gate, ttl);
        let next = sandbox.job("run nightly -v --wait", "echo $TENURE_PREVIOUS").start();
        next.wait_to_say("held by");
        gate.open();
        job.finish();
        next.finish().exits(0).prints(&format!("{outcome}\n"));
    }
}
