//! `tenure status`, `history` and `forget`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{KILLED, MINISH, Sandbox, Spawn, wait_until};

/// The cells of a table's line, which are two or more spaces apart.
fn cells(line: &str) -> Vec<&str> {
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

fn each<'a>(array: &'a Value, field: &str) -> Vec<&'a Value> {
    array.as_array().unwrap().iter().map(|object| &object[field]).collect()
}

#[test]
fn a_name_never_used_is_free_and_looking_does_not_create_it() {
    let sandbox = Sandbox::new();
    let status = sandbox.status("new");
    assert_eq!((&status["state"], &status["holders"]), (&json!("free"), &json!([])));
    assert_eq!((&status["last_run"], &status["last_success"]), (&Value::Null, &Value::Null));
    sandbox.run("history new").exits(0).prints("no runs\n");
    sandbox.run("history new --json").exits(0).prints("[]\n");
    sandbox.run("forget new").exits(0).prints("");
    sandbox.run("status --json").exits(0).prints("[]\n");
    let store = sandbox.open().location();
    sandbox.run("status").exits(0).prints(&format!("no leases\nstore: {store}\n"));
}

#[test]
fn status_says_why_a_job_did_not_run() {
    let sandbox = Sandbox::new();
    sandbox.job("run backup", "exit 2").finish().exits(2);
    let holder = sandbox.hold("run backup --label nightly --ttl 1h", &sandbox.gate("gate"));
    sandbox.run("run backup -- true").exits(75);
    let waiter = sandbox.tenure("run backup --wait --shared --priority 3 -- true").start();
    sandbox.wait_for_waiters("backup", 1);

    let status = sandbox.status("backup");
    assert_eq!((&status["state"], &status["busy_skips"]), (&json!("held"), &json!(1)));
    assert_eq!(each(&status["holders"], "pid"), [holder.pid()]);
    assert_eq!(each(&status["holders"], "program"), [MINISH]);
    assert_eq!(each(&status["waiters"], "pid"), [waiter.pid()]);
    assert_eq!(status["last_run"]["exit_code"], 2);

    let full = sandbox.run("status backup").exits(0).stdout;
    for fact in [
        &format!("minish (pid {}) \"nightly\" for ", holder.pid()),
        "exclusive, expires in ",
        &format!("fence {}", status["holders"][0]["fence"]),
        &format!("pid {} for ", waiter.pid()),
        "shared, priority 3",
        "1 since the last grant",
        "failed (exit 2) ",
        "never",
        &sandbox.open().location(),
    ] {
        assert!(full.contains(fact), "{fact:?} is not in\n{full}");
    }

    let table = sandbox.run("status").exits(0).stdout;
    let [heading, row, note] = [0, 1, 2].map(|line| cells(table.lines().nth(line).unwrap()));
    assert_eq!(heading, ["NAME", "STATE", "LAST RUN", "LAST SUCCESS", "DUE"]);
    assert_eq!([row[0], row[1], row[3], row[4]], ["backup", "held", "-", "-"]);
    assert!(row[2].starts_with("failed (exit 2) ") && row[2].ends_with(" ago"), "{table}");
    assert!(note[0].starts_with("held by minish (pid "), "{table}");
    assert!(note[0].ends_with(", 1 waiting, 1 turned away"), "{table}");
    assert!(full.contains("it is busy"), "{full}");
}

#[test]
fn status_and_history_fit_80_columns_and_split_no_word() {
    let sandbox = Sandbox::new();
    let (name, label) =
        ("nightly/backup-of-the-customer-database", "several plain words ".repeat(9));
    let call = || sandbox.tenure(&format!("run {name} --every daily --retry-after 1h --label"));
    call().args([&label, "--", MINISH, "-c", "exit 123"]).finish().exits(123);
    sandbox.run("run short --every 1h -- true").exits(0);
    let _guard = sandbox.lease(name).request().label(&label).acquire().unwrap();
    sandbox.lease(name).disable(None, Some(&label)).unwrap();
    for words in ["status".into(), format!("status {name}"), format!("history {name}")] {
        let shown = sandbox.tenure(&words).env("COLUMNS", "80").finish().exits(0).stdout;
        let store = sandbox.open().location();
        assert!(shown.lines().all(|it| it.len() <= 80 || it.ends_with(&store)), "{shown}");
        assert!(shown.matches("several").count() >= 9, "{shown}");
        assert!(words.starts_with("history") || shown.contains(name), "{shown}");
    }
}

#[test]
fn forgetting_or_evicting_a_name_never_used_says_so() {
    let sandbox = Sandbox::new();
    for words in ["forget job", "release job --force", "enable job"] {
        sandbox.run(words).exits(0).says("'job' has never been used");
    }
    sandbox.run("run job -- true").exits(0);
    for words in ["release job --force", "forget job"] {
        assert_eq!(sandbox.run(words).exits(0).stderr, "");
    }
}

#[test]
fn the_table_lines_up_wide_characters_and_cuts_a_long_label() {
    let sandbox = Sandbox::new();
    let label = "long ".repeat(30);
    let _guards = [("ascii", ""), ("日本語の名前", &label)]
        .map(|(name, label)| sandbox.lease(name).request().label(label).acquire().unwrap());
    let table = sandbox.run("status").exits(0).stdout;
    let starts: Vec<_> = table
        .lines()
        .filter(|line| !line.starts_with(' '))
        .take(3)
        .map(|line| line.split_at(line.find("held").or(line.find("STATE")).unwrap()).0)
        .collect();
    assert_eq!(starts, ["NAME          ", "ascii         ", "日本語の名前  "]);
    assert!(table.contains("\"long long long long long...\""), "{table}");
    assert!(sandbox.run("status 日本語の名前").stdout.contains(label.trim()));
}

#[test]
fn control_characters_in_a_label_reach_no_terminal() {
    let sandbox = Sandbox::new();
    let label = "a\x1b[2J\nZ\u{9b}\u{202e}\x7f";
    let request = sandbox.lease("job").request().label(label);
    request.clone().acquire().unwrap().release().unwrap();
    let _guard = request.acquire().unwrap();
    for words in ["status", "status job", "history job", "status --json", "history job --json"] {
        let shown = sandbox.run(words).exits(0).stdout;
        assert!(shown.contains("[2J"), "{words}: {shown}");
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}', '\x7f']), "{words}: {shown:?}");
        assert!(!shown.contains("\nZ"), "{words}: {shown:?}");
    }
    assert_eq!(sandbox.status("job")["holders"][0]["label"], label);
}

#[test]
fn max_age_passes_only_after_a_recent_success() {
    let sandbox = Sandbox::new();
    sandbox.run("status --max-age 1h").exits(1).says("nothing in this store has succeeded");
    sandbox.run("run job -- false").exits(1);
    sandbox.run("status job --max-age 1h").exits(1).says("'job' has never succeeded");
    sandbox.run("run job -- true").exits(0);
    sandbox.run("run job -- false").exits(1);
    assert_eq!(sandbox.run("status job --max-age 1h -q").exits(0).prints("").stderr, "");
    assert_eq!(sandbox.run("status job --max-age 1h --json").exits(0).json()["name"], "job");

    let lease = sandbox.lease("job");
    wait_until("the success to age", || {
        !lease.status().unwrap().is_fresh(Duration::from_millis(1))
    });
    sandbox.run("status job --max-age 1ms -q").exits(1).says("ago, which is not within 1ms");
}

#[test]
fn max_age_without_a_name_checks_every_lease() {
    let sandbox = Sandbox::new();
    sandbox.run("run good -- true").exits(0);
    sandbox.run("run checked --unless true -- false").exits(0);
    sandbox.run("status --max-age 1h").exits(0);
    sandbox.run("run bad -- false").exits(1);
    let done = sandbox.run("status --max-age 1h").exits(1);
    assert_eq!(done.stderr, "tenure: 'bad' has never succeeded\n");
}

#[test]
fn history_lists_runs_newest_last_with_outcome_wait_and_duration() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run job --label first", &gate);
    let waiter = sandbox.job("run job --wait", "exit 3").start();
    sandbox.wait_for_waiters("job", 1);
    sandbox.run("run job -- true").exits(75);
    gate.open();
    holder.finish().exits(0);
    waiter.finish().exits(3);
    sandbox.job("run job", "kill -9 $$").finish().exits(KILLED);

    let runs = sandbox.run("history job --json").exits(0).json();
    assert_eq!(each(&runs, "outcome"), ["succeeded", "failed", "killed"]);
    assert_eq!(each(&runs, "exit_code"), [0, 3, KILLED as u32]);
    assert!(runs[0]["duration"].as_f64() > Some(0.0) && runs[1]["wait"].as_f64() > Some(0.0));

    let table = sandbox.tenure("history job").env("TZ", "UTC").finish().exits(0).stdout;
    let rows: Vec<_> = table.lines().map(cells).collect();
    assert_eq!(rows[0], ["STARTED", "OUTCOME", "WAIT", "DURATION", "PROGRAM", "LABEL"]);
    assert_eq!(runs[0]["started"], rows[1][0].replace(' ', "T") + "Z");
    assert_eq!([rows[1][1], rows[1][4], rows[1][5]], ["succeeded", MINISH, "first"]);
    assert_eq!(
        [rows[2][1], rows[3][1]],
        ["failed (exit 3)", &format!("killed (exit {})", KILLED as u32)]
    );
}

#[test]
fn forget_refuses_a_lease_that_is_held() {
    let sandbox = Sandbox::new();
    sandbox.run("run job -- true").exits(0);
    let guard = sandbox.lease("job").acquire().unwrap();
    sandbox.run("forget job").exits(75).says("'job' is held by");
    sandbox.run("forget job --busy-exit 9").exits(9);
    guard.release().unwrap();
    assert_eq!(sandbox.lease("job").history().unwrap().len(), 2);
}

#[test]
fn forget_deletes_one_lease_whole_and_its_fence_still_rises() {
    let sandbox = Sandbox::new();
    sandbox.run("run other -- true").exits(0);
    sandbox.run("refresh job --lifetime 1h -- echo old").exits(0);
    sandbox.write("items", "a\n");
    sandbox.run("sweep job --items items -- false").exits(123);
    sandbox.run("run job --every 1h -- true").exits(0);
    let fence = || sandbox.status("job")["last_run"]["fence"].as_u64().unwrap();
    let before = fence();

    sandbox.run("forget job").exits(0).prints("");
    assert_eq!(each(&sandbox.run("status --json").json(), "name"), ["other"]);
    sandbox.run("history job").prints("no runs\n");
    sandbox.run("status job --failed").exits(0).prints("");
    sandbox.run("run job --every 1h -- echo due").prints("due\n");
    sandbox.run("refresh job --lifetime 1h -- echo new").prints("new\n");
    assert!(fence() > before);
}

#[test]
fn failed_items_are_listed_so_that_they_can_be_fed_back() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "good\nbad one\n");
    sandbox.run("sweep lines --items items -- test good =").exits(123);
    sandbox.run("status lines --failed").exits(0).prints("bad one\n");
    assert_eq!(each(&sandbox.run("status lines --failed --json").json(), "item"), ["bad one"]);
    assert!(sandbox.run("status").stdout.contains("completed 2/2, 1 failed"));

    sandbox.write("items", "two\nlines\0");
    sandbox.run("sweep files --items items -0 -- false").exits(123);
    sandbox.run("status files --failed").exits(125).says("pass -0");
    sandbox.run("status files --failed -0").exits(0).prints("two\nlines\0");
}
