//! Too few descriptors, input past a limit, and a process frozen in the middle of a change.

use std::fs::{self, File};

use rustix::process::Signal;

use crate::support::{Done, Sandbox, Spawn, wait_until};
use crate::trace::can_trace;

/// Runs `script` after `ulimit LIMIT`.
fn limited(sandbox: &Sandbox, limit: &str, script: &str) -> Done {
    sandbox.shell(&format!("ulimit {limit}; {script}")).finish()
}

#[test]
fn a_shortage_of_descriptors_is_an_error_and_never_busy() {
    let calls = [
        "run l -- true",
        "run l --every 1h -- true",
        "refresh l --lifetime 1h -- echo token",
        "sweep l --items items -- true",
        "acquire l --ttl 1h",
        "forget crashed",
        "run crashed -- true",
    ];
    for words in calls {
        let is_enough = |limit: &usize| {
            let sandbox = Sandbox::new();
            sandbox.write("items", "a\n");
            if words.contains("crashed") {
                sandbox.job("run crashed", "exec kill -9 $PPID").finish().exits(137);
                wait_until("the job to end", || sandbox.status("crashed")["state"] == "free");
            }
            let done = limited(&sandbox, &format!("-n {limit}"), &format!("exec tenure {words}"));
            if done.code() != 0 {
                done.fails_with("raise the limit on open files");
                sandbox.run(words).exits(0);
                return false;
            }
            true
        };
        let least = (4..=24).find(is_enough).expect(words);
        println!("`tenure {words}` needs {least} descriptors");
    }
}

#[test]
fn a_process_frozen_inside_the_guard_is_named_and_goes_on_when_thawed() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let strace = "strace -D -o trace -e trace=pwrite64 -e inject=pwrite64:signal=STOP:when=1";
    let frozen = sandbox.under(strace, &sandbox.tenure("run l -- echo ran")).start();
    wait_until("the freeze", || sandbox.read("trace").contains("stopped by SIGSTOP"));
    assert_eq!(sandbox.status("l")["state"], "held");
    sandbox.run("run other -- true").exits(0);
    sandbox.run("run l -- true").fails_with(&format!("pid {} has stalled", frozen.pid()));
    frozen.signal(Signal::CONT);
    frozen.finish().exits(0).prints("ran\n");
    sandbox.run("run l -- true").exits(0);
}

/// 256 MiB of address space.
const MEMORY_CAP: &str = "-v 262144";

#[test]
fn a_file_of_any_size_in_the_store_is_met_within_a_memory_cap() {
    let cases = [
        ("record.json", "run l -- true", 0, "over the limit of 16 MiB"),
        ("success.json", "run l --every 1h -- true", 0, ""),
        ("history.jsonl", "history l", 0, ""),
        ("value", "refresh l --lifetime 1h -- echo token", 125, "over the limit of 16 MiB"),
        ("sweep.jsonl", "sweep l --items items -- true", 125, "over the limit of 4 GiB"),
    ];
    for (file, words, code, message) in cases {
        let sandbox = Sandbox::new();
        sandbox.write("items", "a\n");
        sandbox.run("run l -- true").exits(0);
        File::create(sandbox.lease_folder("l").join(file)).unwrap().set_len(100 << 30).unwrap();
        limited(&sandbox, MEMORY_CAP, &format!("tenure {words}")).exits(code).says(message);
    }
}

#[test]
fn a_record_with_too_many_waiters_is_set_aside_within_a_memory_cap() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    let waiter = format!(r#"{{"id":"{}","pid":0,"since":0}}"#, uuid::Uuid::nil());
    let waiters = vec![waiter; 50_000].join(",");
    let record =
        format!(r#"{{"version":1,"name":"l","fence":1,"holders":[],"waiters":[{waiters}]}}"#);
    fs::write(sandbox.lease_folder("l").join("record.json"), record).unwrap();
    limited(&sandbox, MEMORY_CAP, "tenure run l -- true").exits(0).says("holders and waiters");
}

#[test]
fn input_past_a_limit_is_refused_within_a_memory_cap() {
    let sandbox = Sandbox::new();
    let cases = [
        (format!("tenure run {} -- true", "n".repeat(201)), "200 bytes"),
        (format!("tenure run l --label {} -- true", "x".repeat(1025)), "1024 bytes"),
        (format!("tenure acquire l --ttl 1h --id {}", "x".repeat(1025)), "1024 bytes"),
        ("tenure run l $(seq -f '--also %g' 64) -- true".into(), "64 leases"),
        (r"tr '\0' x </dev/zero 2>&- | tenure sweep l -- true".into(), "limit"),
        ("tenure refresh l --lifetime 1h -- head -c 17M /dev/zero".into(), "16 MiB"),
    ];
    for (script, limit) in cases {
        limited(&sandbox, MEMORY_CAP, &script).fails_with(limit);
    }
    let (name, label) = ("n".repeat(200), "x".repeat(1024));
    sandbox.run(&format!("run {name} --label {label} -- true")).exits(0);
}
