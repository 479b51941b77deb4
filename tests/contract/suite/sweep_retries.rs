//! Trying items again, and which exit codes fail an item or a cycle.

use crate::support::{Blow, Sandbox, Spawn, wait_until};

#[test]
fn each_item_has_retries_of_its_own() {
    let sandbox = Sandbox::new();
    let script = "[ $1 != c ] || exit 1; [ -e $1 ] || { touch $1; exit 1; }";
    sandbox.sweep("--retries 2 --retry-delay 1ms", "a b c", script).finish().exits(123);
    assert_eq!(sandbox.take_log(), "a,a,b,b,c,c,c");
    sandbox.run("status l --failed").prints("c\n");
}

#[test]
fn an_item_that_waits_for_a_retry_holds_up_no_other_and_no_interrupt() {
    let sandbox = Sandbox::new();
    let sweep = sandbox.sweep("-j 2 --retries 1 --retry-delay 1h", "a b c", "[ $1 != a ]").start();
    wait_until("the rest", || sandbox.progress() == "running 2/3, 0 failed");
    sweep.strike(Blow::Interrupt);
    sweep.finish();
    assert_eq!(sandbox.progress(), "interrupted 2/3, 0 failed");
}

#[test]
fn the_codes_that_are_a_success_or_stop_the_cycle_can_be_chosen() {
    for (options, code, progress) in [
        ("--abort-exit none", 123, "failed 3/3, 2 failed"),
        ("--abort-exit 3,4 --retries 1 --retry-delay 1ms", 3, "failed 1/3, 1 failed"),
        ("--ok-exit 3,255", 0, "completed 3/3, 0 failed"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.sweep(options, "255 3 0", "exit $1").finish().exits(code);
        assert_eq!(sandbox.progress(), progress);
    }
    Sandbox::new().sweep("--abort-exit 0", "a", "").finish().says("from 1 to 255");
}

#[test]
fn only_the_failures_are_retried_by_any_command_until_none_is_left() {
    let sandbox = Sandbox::new();
    let retry = |script| {
        sandbox.job("sweep l --retry-failed", &format!("echo $1 >>log; {script}")).finish()
    };
    retry(":").exits(0);
    sandbox.sweep("--allow-failures 2", "a b c", "[ $1 = b ]").finish().exits(123);
    sandbox.take_log();
    retry("[ $1 = a ]").exits(123);
    assert_eq!(
        (sandbox.take_log(), sandbox.progress()),
        ("a,c".into(), "completed 3/3, 1 failed".into())
    );
    retry("exit 255").exits(255);
    sandbox.run("status l --failed").prints("c\n");
    retry(":").exits(0);
    retry(":").exits(0);
    assert_eq!(
        (sandbox.take_log(), sandbox.progress()),
        ("c,c".into(), "completed 3/3, 0 failed".into())
    );
    sandbox.sweep("", "a b c", "").finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,c");
}

#[test]
fn a_retry_keeps_the_place_of_an_unfinished_cycle_and_mends_a_failed_one() {
    for (options, rest) in [("--chunk 2 --budget 0s", "c"), ("--every 1h", "")] {
        let sandbox = Sandbox::new();
        let sweep = || sandbox.sweep(options, "a b c", "[ $1 = c ]").finish();
        sweep();
        sandbox.take_log();
        sandbox.sweep("--retry-failed", "ignored", "").finish().exits(0);
        assert_eq!(sandbox.take_log(), "a,b");
        sweep().exits(0);
        assert_eq!(sandbox.take_log(), rest);
        assert_eq!(sandbox.progress(), "completed 3/3, 0 failed");
    }
}

#[test]
fn a_retry_says_when_there_is_no_cycle_or_items_are_undone() {
    let sandbox = Sandbox::new();
    let retry = || sandbox.run("sweep l --retry-failed -- true");
    retry().exits(0).says("no sweep");
    sandbox.sweep("--chunk 2 --budget 0s", "a b c", "").finish();
    retry().exits(0).says("1 of 3 items not yet tried");
}

#[test]
fn a_check_says_that_the_next_call_clears_a_mended_failure() {
    let sandbox = Sandbox::new();
    sandbox.sweep("--every 1h", "a b", "false").finish().exits(123);
    sandbox.run("sweep l --retry-failed -- true").exits(0);
    assert!(sandbox.run("status l").stdout.contains("the next scheduled call"));
    sandbox.sweep("--every 1h", "a b", "false").finish().exits(0);
    sandbox.run("status l --check").exits(0);
}

#[test]
fn prune_keeps_a_cycle_that_has_failed_items() {
    let sandbox = Sandbox::new();
    sandbox.sweep("--allow-failures 1", "a b", "[ $1 = a ]").finish();
    sandbox.run("prune --older-than 0").exits(0).prints("");
    sandbox.run("sweep l --retry-failed -- true").exits(0);
    sandbox.run("prune --older-than 0").exits(0).prints("l\n");
}

#[test]
fn the_reason_for_a_failure_has_its_causes() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    lease.sweep([1]).run(|_| Err::<(), _>(anyhow::anyhow!("cause").context("fault"))).unwrap();
    assert_eq!(lease.failed_items().unwrap()[0].reason, "fault: cause");
}
