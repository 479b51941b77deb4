//! Logs in a folder.

use std::fs;

use crate::support::os::assert_private;
use crate::support::{Blow, Sandbox, Spawn, wait_until};

#[test]
fn a_job_that_outlives_its_tenure_goes_on_logging_privately_and_within_the_limit() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("echo first; {}; head -c 50000000 /dev/zero; echo last", gate.script());
    let job = sandbox.job("run l --log", &script).start();
    gate.reached();
    job.strike(Blow::Kill);
    job.finish();
    sandbox.run("run l -- true").exits(75);
    gate.open();
    wait_until("the last line", || sandbox.run("log l").stdout.ends_with("last\n"));
    sandbox.run("run l --wait -- true").exits(0);
    assert!(sandbox.run("log l --failed").stdout.starts_with("first\n"));
    let files = fs::read_dir(sandbox.lease_folder("l")).unwrap().map(|it| it.unwrap().path());
    let logs: Vec<_> = files.filter(|it| it.extension().is_some_and(|it| it == "log")).collect();
    assert_eq!(logs.len(), 1);
    assert_private(&logs[0]);
    assert!(fs::metadata(&logs[0]).unwrap().len() < 2_300_000);
}

#[test]
fn a_log_that_cannot_grow_fails_no_job() {
    let sandbox = Sandbox::new();
    let script = "ulimit -f 64; tenure run l --log -- head -c 1000000 /dev/zero";
    sandbox.shell(script).finish().exits(0).says("the log is incomplete");
}

#[test]
fn a_crash_is_mentioned_by_the_next_logged_run_that_has_no_hook() {
    let sandbox = Sandbox::new();
    sandbox.job("run l --log", "kill -9 $PPID").finish();
    sandbox.run("run l --log --wait -- true").exits(0).says("the last run of 'l' crashed");
    assert_eq!(sandbox.run("run l --log -- true").exits(0).stderr, "");
}

/// Shell code that signals the helper which reads this job's own pipe, and no other, and writes its pid down.
#[cfg(target_os = "linux")]
fn strike_helper(signal: &str) -> String {
    format!(
        r#"pipe=$(readlink /proc/$$/fd/2)
        until [ -s helper ]; do
            for it in $(grep -lx lease-log /proc/[0-9]*/comm 2>/dev/null); do
                ls -l ${{it%/comm}}/fd 2>/dev/null | grep -qF "$pipe" && echo $it | cut -d/ -f3 >helper
            done
        done; kill -{signal} $(cat helper)"#
    )
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_that_dies_with_the_helper_of_its_log_is_explained_and_not_retried() {
    let sandbox = Sandbox::new();
    let script = format!("echo >>tries; {}; while echo more; do :; done", strike_helper("KILL"));
    let done = sandbox.job("run l --log --retries 2 --retry-delay 1ms", &script).finish();
    done.exits(141).says("lease-log, the process that copies it, has died");
    assert_eq!(sandbox.read("tries"), "\n");
}

#[test]
#[cfg(target_os = "linux")]
fn no_item_is_blamed_for_the_death_of_that_helper() {
    let sandbox = Sandbox::new();
    let script = format!("{}; while echo more; do :; done", strike_helper("KILL"));
    sandbox.sweep("--log", "a b", &script).finish().exits(125).says("lease-log");
    sandbox.run("status l --failed").exits(0).prints("");
}

#[test]
#[cfg(target_os = "linux")]
fn a_frozen_helper_with_a_full_pipe_does_not_hang_its_tenure() {
    let sandbox = Sandbox::new();
    let script = format!("{}; timeout 0.2 cat /dev/zero", strike_helper("STOP"));
    let done = sandbox.job("run l --log", &script).finish();
    crate::support::strike(sandbox.wait_for_line("helper").parse().unwrap(), Blow::Kill);
    done.exits(124).says("does not answer");
}

#[test]
#[cfg(target_os = "linux")]
fn what_an_items_failed_try_left_running_is_gone_before_its_next() {
    let sandbox = Sandbox::new();
    let script =
        "flock -n witness true || echo overlap; exec 9>witness; flock -n 9; sleep 300 & exit 1";
    sandbox.sweep("--retries 2 --retry-delay 1ms", "a", script).finish().exits(123).prints("");
}
