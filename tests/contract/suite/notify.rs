//! `--notify`.

use std::process::Command;

use crate::support::{Blow, Sandbox, Spawn, wait_until};

const TELL: &str = "[ ! -e broken ] && echo $TENURE_NAME $TENURE_EVENT >>events && cat >message";

fn call(sandbox: &Sandbox, words: &str, notifier: &str, script: &str) -> Command {
    let mut call = sandbox.tenure(words);
    call.args(["--notify", &sandbox.command_line(notifier)]);
    if !script.is_empty() {
        call.args(["--", crate::SHELL, "-c", script, "sh"]);
    }
    call
}

#[test]
fn someone_is_told_once_of_a_failure_and_once_of_the_recovery() {
    for words in ["run l", "once l --force", "sweep l --items items"] {
        let sandbox = Sandbox::new();
        sandbox.write("items", "a\n");
        let run = |script| call(&sandbox, &format!("{words} --log"), TELL, script).finish();
        run("true").exits(0);
        for _ in 0..2 {
            let done = run("echo disk is gone; exit 3");
            assert!(done.code() != 0 && !done.stderr.contains("disk is gone"), "{done:?}");
        }
        let message = sandbox.read("message");
        assert!(
            message.starts_with("'l' has failed") && message.ends_with("disk is gone\n"),
            "{message}"
        );
        (0..2).for_each(|_| _ = run("true").exits(0));
        assert_eq!(sandbox.read("events"), "l failed\nl recovered\n");
    }
}

#[test]
fn a_notifier_that_fails_leaves_the_log_printed_and_is_tried_by_a_call_that_does_not_run() {
    let sandbox = Sandbox::new();
    sandbox.write("broken", "");
    let run =
        || call(&sandbox, "run l --log --retry-after 1h", TELL, "echo cause; exit 3").finish();
    run().exits(3).says("cause").says("the next call tries again");
    call(&sandbox, "status -q", TELL, "").finish().exits(125).prints("");
    std::fs::remove_file(sandbox.path("broken")).unwrap();
    (0..2).for_each(|_| _ = run().exits(75));
    assert_eq!(sandbox.read("events"), "l failed\n");
}

#[test]
fn a_blocked_job_is_overdue_and_only_a_success_mends_that() {
    let sandbox = Sandbox::new();
    let run = || call(&sandbox, "run l --every 100ms", TELL, "true").finish();
    let guard = sandbox.lease("l").acquire().unwrap();
    wait_until("an alert", || run().code() == 75 && sandbox.path("events").exists());
    drop(guard);
    sandbox.run("disable l").exits(0);
    run().exits(75);
    assert_eq!(sandbox.read("events"), "l overdue\n");
    sandbox.run("enable l").exits(0);
    call(&sandbox, "run l --every 1000d", TELL, "true").finish().exits(0);
    assert_eq!(sandbox.read("events"), "l overdue\nl recovered\n");
}

#[test]
fn an_alert_about_a_jobs_setup_does_not_stand_for_a_failure_after_it() {
    let sandbox = Sandbox::new();
    let run = |script| call(&sandbox, "run l --after dump --log", TELL, script).finish();
    run("true").exits(0);
    sandbox.run("run dump -- true").exits(0);
    (0..2).for_each(|_| _ = run("exit 3").exits(3));
    run("true").exits(0);
    assert_eq!(sandbox.read("events"), "l dangling\nl failed\nl recovered\n");
}

#[test]
fn of_many_callers_one_delivers_for_every_lease() {
    let sandbox = Sandbox::new();
    for (name, program) in [("a", "false"), ("b", "true"), ("c", "false")] {
        sandbox.run(&format!("run {name} -- {program}"));
    }
    let callers: Vec<_> = (0..8).map(|_| call(&sandbox, "status -q", TELL, "").start()).collect();
    callers.into_iter().for_each(|caller| _ = caller.finish().exits(0));
    let events = sandbox.read("events");
    assert!(["a failed\nc failed\n", "c failed\na failed\n"].contains(&&*events), "{events}");
    sandbox.run("prune --older-than 0").exits(0).prints("b\n");
}

#[test]
fn a_caller_that_dies_while_it_delivers_leaves_that_to_the_next() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let first = call(&sandbox, "run l", &gate.script(), "false").start();
    gate.reached();
    call(&sandbox, "status -q", TELL, "").finish().exits(0);
    assert_eq!(sandbox.read("events"), "");
    first.strike(Blow::Kill);
    first.finish();
    call(&sandbox, "status -q", TELL, "").finish().exits(0);
    assert_eq!(sandbox.read("events"), "l failed\n");
}

#[test]
fn a_hook_finds_its_own_runs_log() {
    let sandbox = Sandbox::new();
    let hook = sandbox.command_line("tenure log l --failed");
    let mut run = sandbox.tenure("run l --log --on-failure");
    run.args([&hook, "--", crate::SHELL, "-c", "echo cause; exit 1"]).finish().prints("cause\n");
}

#[test]
fn a_job_that_keeps_crashing_is_reported_before_it_is_tried_a_third_time() {
    let sandbox = Sandbox::new();
    for (round, told) in ["", "", "l failed\n"].into_iter().enumerate() {
        let gate = sandbox.gate(&format!("gate-{round}"));
        let job = call(&sandbox, "run l --wait -q", TELL, &gate.script()).start();
        let pid = gate.reached();
        assert_eq!(sandbox.read("events"), told);
        job.strike(Blow::Kill);
        job.finish();
        if !sandbox.is_remote() {
            crate::support::strike(pid, Blow::Kill);
        }
        wait_until("the crash", || sandbox.status("l")["state"] == "free");
    }
}

#[test]
fn status_says_when_it_has_nothing_to_watch() {
    call(&Sandbox::new(), "status -q", TELL, "").finish().says("has no leases");
}
