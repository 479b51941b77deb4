//! `--log` and `tenure log`.

use crate::support::{Blow, Sandbox, Spawn, wait_until};

#[test]
fn output_is_kept_in_order_and_printed_only_after_a_failure() {
    let sandbox = Sandbox::new();
    let script = "echo one; echo two >&2; echo three; exit $1";
    let passed = sandbox.job("run l --log", script).arg("0").finish().exits(0).prints("");
    assert_eq!(passed.stderr, "");
    sandbox.run("log l").exits(0).prints("one\ntwo\nthree\n");
    sandbox.run("log l --failed").exits(1).says("has failed");
    let failed = sandbox.job("once l --log", script).arg("3").finish().exits(3).prints("");
    assert_eq!(failed.stderr, "one\ntwo\nthree\ntenure: the job of 'l' exited with code 3\n");
}

#[test]
fn nothing_is_kept_unless_it_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.job("run l", "echo secret").finish().exits(0);
    sandbox.run("log l").exits(1).says("--log");
    sandbox.job("run l --log", "echo old").finish().exits(0);
    sandbox.job("run l", "echo secret").finish().exits(0);
    sandbox.run("log l").prints("old\n").says("kept no log");
    sandbox.run("forget l").exits(0);
    sandbox.run("log l").exits(1);
}

#[test]
fn only_the_last_run_and_the_last_failure_are_kept() {
    let sandbox = Sandbox::new();
    for (word, code) in [("a", 1), ("b", 2), ("c", 0), ("d", 0)] {
        sandbox.job("run l --log", &format!("echo {word}; exit {code}")).finish().exits(code);
    }
    sandbox.run("log l").prints("d\n");
    sandbox.run("log l --failed").prints("b\n");
    assert_eq!(sandbox.lease("l").logs().unwrap().len(), 2);
    sandbox.run("run l --log -- true").exits(0);
    sandbox.run("log l").exits(0).prints("");
}

#[test]
fn a_long_output_keeps_its_start_and_its_end_and_counts_the_rest() {
    let sandbox = Sandbox::new();
    let output: String = (0..1_000_000).map(|line| format!("{line}\n")).collect();
    sandbox.write("output", &output);
    let mut job = sandbox.tenure("run l --log --on-success");
    job.arg(sandbox.command_line("cat \"$TENURE_LOG\" >seen"));
    job.args(["--", "minish", "-c", "cat output"]).finish().exits(0);
    for kept in [sandbox.run("log l").stdout, sandbox.read("seen")] {
        let (start, rest) = kept.split_once("\n[tenure: ").unwrap();
        let (missing, end) = rest.split_once(" bytes are left out]\n").unwrap();
        assert!(output.starts_with(start) && output.ends_with(end));
        assert!(start.len() > 500_000 && end.len() > 1_500_000 && kept.len() < 2_300_000);
        assert_eq!(start.len() + missing.parse::<usize>().unwrap() + end.len(), output.len());
    }
}

#[test]
fn follow_prints_the_present_run_until_it_ends() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    sandbox.job("run l --log", "echo earlier").finish().exits(0);
    let job = sandbox.job("run l --log", &format!("echo a; {}; echo b", gate.script())).start();
    wait_until("the log to begin", || sandbox.lease("l").logs().unwrap().len() == 2);
    let follower = sandbox.tenure("log l --follow").start();
    wait_until("the first line", || follower.stdout() == "a\n");
    sandbox.run("log l").prints("earlier\n").says("is running");
    gate.open();
    job.finish().exits(0);
    follower.finish().exits(0).prints("a\nb\n");
}

#[test]
fn status_ends_with_the_last_lines_of_a_failure_as_plain_text() {
    let sandbox = Sandbox::new();
    sandbox.write("output", format!("first\n{}\x1b[2Jdisk full\n", "more\n".repeat(20)));
    sandbox.job("run l --log", "cat output; exit 1").finish().exits(1);
    let shown = sandbox.run("status l").exits(0).stdout;
    assert!(shown.ends_with("  more\n  \\u{1b}[2Jdisk full\n"), "{shown}");
    assert!(!shown.contains("first"), "{shown}");
    sandbox.job("run l --log", "cat output").finish().exits(0);
    assert!(!sandbox.run("status l").stdout.contains("disk full"));
}

#[test]
fn a_daemon_that_keeps_the_output_delays_nothing_and_can_still_print() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("daemon");
    let script = format!("echo a; ({}; echo late && echo >survived) &", gate.script());
    sandbox.job("run l --log", &script).finish().exits(0);
    sandbox.run("run l -- true").exits(0);
    gate.open();
    sandbox.wait_for_line("survived");
    sandbox.run("log l").prints("a\n");
}

#[test]
fn the_log_of_a_crashed_run_is_the_last_failure() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let job = sandbox.job("run l --log", &format!("echo so far; {}", gate.script())).start();
    wait_until("the line to be logged", || sandbox.run("log l").stdout == "so far\n");
    gate.reached();
    job.tree.strike(Blow::Kill);
    sandbox.job("run l --log --wait", "echo next").finish().exits(0);
    sandbox.run("log l --failed").prints("so far\n");
}

#[test]
fn what_goes_to_an_output_file_is_not_logged() {
    let sandbox = Sandbox::new();
    sandbox.job("run l --log --output dump", "echo data; echo note >&2").finish().exits(0);
    assert_eq!(sandbox.read("dump"), "data\n");
    sandbox.run("log l").prints("note\n");
    sandbox.run("run l --output - -- true").exits(125).says("./-");
    assert!(!sandbox.path("-").exists());
}

#[test]
fn a_refresh_is_never_logged() {
    let sandbox = Sandbox::new();
    sandbox.job("refresh l --lifetime 1h --log", "echo secret").finish().exits(125).prints("");
    let (job, lease) = (tenure::job::Job::new("true").log(), sandbox.lease("l"));
    let refused = job.refresh(lease.request().refresh(), &tenure::Credential::new());
    assert_eq!(refused.unwrap_err().kind(), tenure::ErrorKind::Invalid);
}

#[test]
fn the_first_failure_since_the_last_success_is_kept() {
    let sandbox = Sandbox::new();
    for round in ["a", "b"] {
        for failure in 1..=4 {
            sandbox.job("run l --log", &format!("echo {round}{failure}; exit 1")).finish().exits(1);
        }
        sandbox.run("log l --first-failure").exits(0).prints(&format!("{round}1\n"));
        assert_eq!(sandbox.lease("l").logs().unwrap().len(), 2);
        sandbox.run("run l --log -- true").exits(0);
        sandbox.run("log l --first-failure").exits(1).says("since its last success");
        sandbox.run("log l --failed").exits(0).prints(&format!("{round}4\n"));
    }
}
