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

#[test]
#[cfg(target_os = "linux")]
fn a_job_that_dies_with_the_helper_of_its_log_is_explained() {
    let sandbox = Sandbox::new();
    // Only the helper that reads this job's own pipe is killed.
    let script = r#"pipe=$(readlink /proc/$$/fd/2)
        while echo more; do
            for it in $(grep -lx lease-log /proc/[0-9]*/comm 2>/dev/null); do
                ls -l ${it%/comm}/fd 2>/dev/null | grep -qF "$pipe" && kill -9 $(echo $it | cut -d/ -f3)
            done
        done"#;
    sandbox
        .job("run l --log", script)
        .finish()
        .exits(141)
        .says("lease-log, the process that copies it, has died");
}
