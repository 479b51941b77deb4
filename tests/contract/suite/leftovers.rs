//! What an unfinished run leaves may pass an `--unless` test, and is not the work.

use std::process::Command;

use tenure::{ErrorKind, RunError};

use crate::support::{MINISH, Sandbox, Spawn};

const WHOLE: &str = "echo whole >cache";

fn prewarm(sandbox: &Sandbox, words: &str, script: &str) -> Command {
    let mut command = sandbox.tenure(words);
    command.args(["--unless", "test -s cache", "--", MINISH, "-c", script]);
    command
}

#[test]
fn a_caller_that_waited_for_a_leader_that_died_does_the_work() {
    for (words, end) in [("once l", "kill -9 $$"), ("run l --wait", "exit 3")] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let half = format!("echo half >cache; {}; {end}", gate.script());
        let leader = prewarm(&sandbox, words, &half).start();
        gate.reached();
        let waiter = prewarm(&sandbox, words, WHOLE).start();
        sandbox.wait_for_waiters("l", 1);
        gate.open();
        assert_ne!(leader.finish().code(), 0);
        waiter.finish().exits(0);
        assert_eq!(sandbox.read("cache"), "whole\n");
    }
}

#[test]
fn a_caller_that_waited_for_a_leader_that_failed_gets_its_code_whatever_it_left() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let half = format!("echo half >cache; {}; exit 3", gate.script());
    let _leader = prewarm(&sandbox, "once l", &half).start();
    gate.reached();
    let waiter = prewarm(&sandbox, "once l", WHOLE).start();
    sandbox.wait_for_waiters("l", 1);
    gate.open();
    waiter.finish().exits(3);
}

#[test]
fn a_later_caller_is_refused_until_the_work_is_done_or_accepted() {
    let remedies = [
        ("tenure once l --force --unless true -- minish -c 'echo whole >cache'", "whole\n"),
        ("rm cache", "whole\n"),
        ("tenure forget l", "half\n"),
    ];
    for (remedy, cache) in remedies {
        let sandbox = Sandbox::new();
        prewarm(&sandbox, "once l", "echo half >cache; exit 3").finish().exits(3);
        sandbox.write("items", "a\n");
        let sweep = "sweep l --items items -- true";
        for other in ["run l --shared -- true", "run l -- true", sweep, "status l"] {
            sandbox.run(other).exits(0);
            let refused = prewarm(&sandbox, "once l", WHOLE).finish().exits(125);
            refused.says("--force").says("tenure forget");
        }
        sandbox.shell(remedy).finish().exits(0);
        prewarm(&sandbox, "once l", WHOLE).finish().exits(0);
        prewarm(&sandbox, "once l", "exit 4").finish().exits(0);
        assert_eq!(sandbox.read("cache"), cache);
    }
}

#[test]
fn a_forced_run_that_fails_undoes_the_success_before_it() {
    let sandbox = Sandbox::new();
    sandbox.run("once l -- true").exits(0);
    sandbox.run("once l --force -- false").exits(1);
    sandbox.run("once l -- echo ran").exits(0).prints("ran\n");
    sandbox.run("once l -- echo ran").exits(0).prints("");
}

#[test]
fn the_library_has_a_kind_of_error_for_leftovers() {
    let sandbox = Sandbox::new();
    let task = || sandbox.lease("l").request().once();
    assert!(matches!(task().run_unless(|| false, |_| Err::<(), _>(7)), Err(RunError::Work(7))));
    let refused = task().run_unless(|| true, |_| Ok::<_, ()>(1));
    assert!(matches!(refused, Err(RunError::Lease(it)) if it.kind() == ErrorKind::Unfinished));
    assert_eq!(task().force().run_unless(|| true, |_| Ok::<_, ()>(2)).unwrap(), Some(2));
    assert_eq!(task().run_unless(|| true, |_| Ok::<_, ()>(3)).unwrap(), None);
}

#[test]
fn only_a_run_with_a_test_marks_its_work_as_unfinished() {
    let sandbox = Sandbox::new();
    prewarm(&sandbox, "once l", WHOLE).finish().exits(0);
    sandbox.run("run l -- false").exits(1);
    prewarm(&sandbox, "once l", "exit 4").finish().exits(0);
}

#[test]
fn no_reader_clears_the_mark_of_unfinished_work() {
    for reader in ["--every hourly", "--force"] {
        let sandbox = Sandbox::new();
        prewarm(&sandbox, "once l", "echo half >cache; exit 3").finish().exits(3);
        sandbox.job(&format!("run l --shared {reader}"), "cat cache").finish().exits(0);
        prewarm(&sandbox, "once l", WHOLE).finish().exits(125).says("did not finish");
    }
}
