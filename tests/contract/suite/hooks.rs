//! `--on-success` and `--on-failure`.

use std::process::Command;

use crate::support::{Blow, Process, Sandbox, Spawn, wait_until};

const NOTE: &str = r#"echo "$TENURE_OUTCOME:$TENURE_EXIT_CODE" >>told"#;

/// `tenure WORDS` on `script`, with `hook` for a success and for a failure.
fn hooked(sandbox: &Sandbox, words: &str, hook: &str, script: &str) -> Command {
    let (mut command, hook) = (sandbox.tenure(words), sandbox.command_line(hook));
    command.args(["--on-success", &hook, "--on-failure", &hook, "--", "minish", "-c", script]);
    command
}

#[test]
fn each_outcome_runs_its_own_hook_and_work_that_is_not_due_runs_none() {
    let sandbox = Sandbox::new();
    let [good, bad] = ["echo good >>told", "echo bad >>told"].map(|it| sandbox.command_line(it));
    for (program, code) in [("false", 1), ("no-such-program", 127), ("true", 0), ("false", 0)] {
        let mut job = sandbox.tenure("once l --on-success");
        job.args([&good, "--on-failure", &bad, "--", program]).finish().exits(code);
    }
    assert_eq!(sandbox.read("told"), "bad\nbad\ngood\n");
}

#[test]
fn a_hook_runs_under_the_lease_with_the_outcome_the_code_and_the_log() {
    let sandbox = Sandbox::new();
    let hook = format!(r#"{NOTE}; cat "$TENURE_LOG" >>told; tenure run l -- true; echo $? >>told"#);
    hooked(&sandbox, "run l --log", &hook, "echo why; exit 3").finish().exits(3);
    assert_eq!(sandbox.read("told"), "failed:3\nwhy\n75\n");
}

#[test]
fn a_hook_that_fails_is_reported_and_changes_no_outcome() {
    let sandbox = Sandbox::new();
    let done = hooked(&sandbox, "run l -q", "exit 9", "true").finish();
    done.exits(0).says("the success hook of 'l' exited with code 9");
    assert_eq!(sandbox.last_outcome("l"), "succeeded");
}

#[test]
fn a_thief_waits_for_a_hook_and_changes_no_outcome() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let job = hooked(&sandbox, "run l", &gate.script(), "true").start();
    gate.reached();
    let thief = sandbox.job("run l --steal", "printf $TENURE_PREVIOUS").start();
    sandbox.wait_for_waiters("l", 1);
    gate.open();
    assert_eq!(job.finish().exits(0).stderr, "");
    thief.finish().exits(0).prints("succeeded");
}

#[test]
fn a_job_that_is_stopped_is_reported_once_with_the_reason() {
    type Stop = fn(&Sandbox, &Process);
    let stops: [(&str, Stop); 3] = [
        ("expired", |sandbox, _| sandbox.expire("l")),
        ("stolen", |sandbox, _| _ = sandbox.run("release l --force").exits(0)),
        ("killed", |_, job| job.interrupt()),
    ];
    for (outcome, stop) in stops {
        let (sandbox, hook) = (Sandbox::new(), "echo $TENURE_OUTCOME >>told");
        let gate = sandbox.gate("gate");
        let job = hooked(&sandbox, "run l --ttl 1h", hook, &gate.script()).start();
        gate.reached();
        stop(&sandbox, &job);
        assert_ne!(job.finish().code(), 0);
        assert_eq!(sandbox.last_outcome("l"), outcome);
        hooked(&sandbox, "run l", hook, "true").finish().exits(0);
        assert_eq!(sandbox.read("told"), format!("{outcome}\nsucceeded\n"));
    }
}

fn crash(sandbox: &Sandbox, words: &str) {
    let gate = sandbox.gate("gate");
    let job = sandbox.job(words, &format!("echo last words; {}", gate.script())).start();
    gate.reached();
    // On Windows the process that copies the output is in the tree too.
    let is_logged = || sandbox.run("log l").stdout.contains("last words");
    wait_until("the output to be logged", || !words.contains("--log") || is_logged());
    job.tree.strike(Blow::Kill);
}

#[test]
fn the_next_caller_reports_a_crash_first_and_once_even_with_nothing_to_do() {
    let sandbox = Sandbox::new();
    crash(&sandbox, "run l");
    let test = sandbox.command_line("echo test >>told");
    for _ in 0..2 {
        let mut job = sandbox.tenure("run l --wait --unless");
        job.args([&test, "--on-failure", &sandbox.command_line(NOTE), "--", "true"]);
        job.finish().exits(0);
    }
    assert_eq!(sandbox.read("told"), "crashed:\ntest\ntest\n");
}

#[test]
fn the_hook_for_a_crash_gets_the_crashed_runs_log() {
    let sandbox = Sandbox::new();
    crash(&sandbox, "run l --log");
    let hook = r#"cat "$TENURE_LOG" >>told"#;
    hooked(&sandbox, "run l --wait --log --ttl 1h", hook, "echo next").finish().exits(0);
    assert_eq!(sandbox.read("told"), "last words\nnext\n");
}

#[test]
fn a_crash_is_owed_until_a_hook_has_finished_whatever_comes_between() {
    let (sandbox, note) =
        (Sandbox::new(), r#"echo "$TENURE_OUTCOME after $TENURE_PREVIOUS" >>told"#);
    sandbox.run("run l -- true").exits(0);
    crash(&sandbox, "run l --on-failure true");
    sandbox.run("run l --wait -- true").exits(0);
    sandbox.run("prune --older-than 0s").exits(0).prints("");
    let gate = sandbox.gate("gate");
    let cut_short = hooked(&sandbox, "run l", &gate.script(), "true").start();
    gate.reached();
    cut_short.interrupt();
    cut_short.finish();
    sandbox.write("told", "");
    sandbox.run("run l -- true").exits(0);
    for _ in 0..2 {
        hooked(&sandbox, "run l", note, "true").finish().exits(0);
    }
    assert_eq!(
        sandbox.read("told"),
        "crashed after succeeded\nsucceeded after succeeded\nsucceeded after succeeded\n"
    );
}

#[test]
fn a_kill_during_a_hook_leaves_the_result_as_it_was_recorded() {
    for call in ["run l --every 1h", "sweep l --items items --every 1h"] {
        let sandbox = Sandbox::new();
        sandbox.write("items", "a\n");
        let gate = sandbox.gate("gate");
        let job = hooked(&sandbox, call, &gate.script(), "echo >>runs").start();
        gate.reached();
        assert_eq!(sandbox.last_outcome("l"), "succeeded");
        job.tree.strike(Blow::Kill);
        job.finish();
        gate.open();
        hooked(&sandbox, call, NOTE, "echo >>runs").finish().exits(0);
        hooked(&sandbox, "run l --wait", NOTE, "true").finish().exits(0);
        assert_eq!((&*sandbox.read("runs"), &*sandbox.read("told")), ("\n", "succeeded:0\n"));
        assert_eq!(sandbox.lease("l").history().unwrap().len(), 2);
    }
}

#[test]
fn a_failure_whose_hook_was_killed_is_told_to_the_next() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let job = hooked(&sandbox, "run l", &gate.script(), "exit 3").start();
    gate.reached();
    job.tree.strike(Blow::Kill);
    job.finish();
    gate.open();
    (0..2).for_each(|_| _ = hooked(&sandbox, "run l --wait", NOTE, "true").finish().exits(0));
    assert_eq!(sandbox.read("told"), "failed:3\nsucceeded:0\nsucceeded:0\n");
}

#[test]
fn a_path_that_cannot_be_written_is_a_failed_run_with_its_cause_in_the_log() {
    for option in ["--output", "--makes"] {
        let sandbox = Sandbox::new();
        sandbox.write("file", "");
        let words = format!("run l --log --force {option} file/it");
        let done = hooked(&sandbox, &words, NOTE, "true").finish().exits(125);
        assert_eq!(done.stderr.matches("cannot").count(), 1, "{}", done.stderr);
        assert_eq!(sandbox.read("told"), "failed:\n");
        assert_eq!(sandbox.last_outcome("l"), "failed");
        assert!(sandbox.run("log l").stdout.contains("cannot"));
    }
}

#[test]
fn a_command_that_is_not_found_is_named_in_the_log() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\n");
    for call in ["run l", "sweep l --items items"] {
        sandbox.run(&format!("{call} --log -- no-such-program")).exits(127);
        assert!(sandbox.run("log l").stdout.contains("no-such-program"), "{call}");
    }
}

#[test]
fn a_crash_is_shown_with_its_start_and_no_end() {
    let sandbox = Sandbox::new();
    crash(&sandbox, "run l");
    crate::support::wait_until("the crash", || sandbox.status("l")["state"] == "free");
    assert!(sandbox.run("status l").stdout.contains("ago, end unknown)"));
    assert!(sandbox.run("history l").stdout.contains("unknown"));
}
