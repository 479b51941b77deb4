//! `--retries` and `--ok-exit`.

use crate::support::{INTERRUPTED, Sandbox, Spawn};

#[test]
fn all_tries_are_one_run_with_one_hook_and_the_last_ones_output() {
    let sandbox = Sandbox::new();
    let script = "if test -e b; then echo good; exit; fi; echo bad bad bad; \
                  if test -e a; then touch b; kill -KILL $$; fi; touch a; exit 1";
    let mut job = sandbox.tenure("run l --retries 5 --retry-delay 10ms --output out --on-success");
    let hook = sandbox.command_line("echo $TENURE_OUTCOME >>told");
    job.args([&hook, "--on-failure", &hook, "--", "minish", "-c", script]);
    job.finish().exits(0).says("try 1 exited with code 1; trying again in 10ms").says("in 20ms");
    assert_eq!(
        (sandbox.read("out"), sandbox.read("told")),
        ("good\n".into(), "succeeded\n".into())
    );
    assert_eq!(sandbox.lease("l").history().unwrap().len(), 1);
}

#[test]
fn the_last_tries_code_stands_and_the_log_has_them_all() {
    let sandbox = Sandbox::new();
    sandbox.job("run l --retries 1 --retry-delay 0 --log", "echo no; exit 4").finish().exits(4);
    let log = sandbox.run("log l").stdout;
    assert!(log.starts_with("no\n[tenure: try 1 exited") && log.ends_with("]\nno\n"), "{log}");
}

#[test]
fn the_pause_before_a_retry_holds_the_lease_and_ends_at_an_interrupt_or_the_ttl() {
    let sandbox = Sandbox::new();
    let pausing = || {
        let job = sandbox.tenure("run l --ttl 1h --retries 1 --retry-delay 1h -- false").start();
        job.wait_to_say("trying again");
        sandbox.run("run l -- true").exits(75);
        job
    };
    let job = pausing();
    job.interrupt();
    job.finish().exits(INTERRUPTED);
    assert_eq!(sandbox.last_outcome("l"), "killed");
    let job = pausing();
    sandbox.expire("l");
    job.finish().exits(124);
    assert_eq!(sandbox.last_outcome("l"), "expired");
}

#[test]
fn an_ok_exit_is_a_success_and_the_history_keeps_its_code() {
    let sandbox = Sandbox::new();
    let words = "run l --every 1h --ok-exit 1,24 --retries 1 --retry-delay 0 --output out";
    sandbox.job(words, "exit 23").finish().exits(23);
    assert_eq!(sandbox.job(words, "echo done; exit 24").finish().exits(0).stderr, "");
    sandbox.job(words, "echo not due").finish().exits(0);
    assert_eq!(sandbox.read("out"), "done\n");
    let last = sandbox.lease("l").history().unwrap().pop().unwrap();
    assert_eq!((last.outcome, last.exit_code), (tenure::Outcome::Succeeded, Some(24)));
    let most = u64::from(tenure::command_support::MAX_EXIT_CODE);
    let refused = sandbox.run(&format!("run l --ok-exit {} -- true", most + 1));
    refused.exits(125).says(&format!("0 to {most}"));
}
