//! `tenure once`, and the library under it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use tenure::{ErrorKind, Every, RunError};

use crate::support::{INTERRUPTED, MINISH, Sandbox, Spawn};

#[test]
fn twenty_callers_cause_one_run_and_none_ends_before_it() {
    let sandbox = Sandbox::new();
    for caller in sandbox.crowd("once l -q", "true") {
        assert_eq!(caller.exits(0).stderr, "");
    }
    sandbox.job("once l", "echo >>runs").finish().exits(0);
    assert_eq!(sandbox.read("runs"), "\n");
}

#[test]
fn a_failed_leader_is_not_repeated_by_its_waiters_but_a_later_caller_tries() {
    let sandbox = Sandbox::new();
    let callers = sandbox.crowd("once l", "exit 3").into_iter().map(|caller| caller.exits(3));
    assert_eq!(callers.filter(|caller| caller.stderr.contains("waited for failed")).count(), 19);
    assert_eq!(sandbox.read("runs"), "\n");
    sandbox.job("once l", "echo $TENURE_PREVIOUS").finish().exits(0).prints("failed\n");
}

#[test]
fn a_leader_whose_command_is_killed_is_replaced_by_one_waiter() {
    let sandbox = Sandbox::new();
    let callers = sandbox.crowd("once l", "[ $TENURE_PREVIOUS = killed ] || kill -9 $$");
    assert_eq!(callers.iter().filter(|caller| caller.code() == 0).count(), 19);
    assert_eq!(sandbox.read("runs"), "\n\n");
}

#[test]
fn a_leader_that_was_told_to_stop_has_not_done_the_work_even_if_it_exits_0() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let leader = sandbox.job("once l", &format!("trap 'exit 0' TERM; {}", gate.script())).start();
    gate.reached();
    leader.interrupt();
    leader.finish().exits(INTERRUPTED);
    sandbox.run("once l -- echo ran").exits(0).prints("ran\n");
}

#[test]
fn a_half_built_cache_lets_nobody_through() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let prewarm = |script: &str| {
        let mut command = sandbox.tenure("once l --unless");
        command.args(["test -d cache", "--", MINISH, "-c", script]).start()
    };
    let leader = prewarm(&format!("mkdir cache; {}", gate.script()));
    gate.reached();
    let follower = prewarm("echo ran");
    sandbox.wait_for_waiters("l", 1);
    sandbox.run("once l --wait=10ms --unless true -- true").exits(75);
    gate.open();
    leader.finish().exits(0);
    follower.finish().exits(0).prints("");

    std::fs::remove_dir(sandbox.path("cache")).unwrap();
    prewarm("echo ran").finish().exits(0).prints("ran\n");
}

/// Has 8 threads call `once`, with work that gives `result` when the other 7 are waiting.
fn threads(result: Result<u8, u8>) -> Vec<Result<Option<u8>, RunError<u8>>> {
    let (sandbox, runs) = (Sandbox::new(), AtomicUsize::new(0));
    let work = || {
        assert_eq!(runs.fetch_add(1, SeqCst), 0, "the work ran twice");
        sandbox.wait_for_waiters("l", 7);
        result
    };
    thread::scope(|scope| {
        let callers = [(); 8].map(|()| scope.spawn(|| sandbox.lease("l").once(Every::Boot, work)));
        callers.map(|caller| caller.join().unwrap()).into()
    })
}

#[test]
fn one_thread_does_the_work_and_gets_its_result() {
    let results = threads(Ok(5)).into_iter().filter_map(Result::unwrap);
    assert_eq!(results.collect::<Vec<_>>(), [5]);
}

#[test]
fn threads_that_waited_for_a_failure_are_told_so() {
    let is_told = |result: &Result<_, _>| match result {
        Err(RunError::Lease(error)) => error.kind() == ErrorKind::LeaderFailed { exit_code: None },
        _ => false,
    };
    let others: Vec<_> = threads(Err(5)).into_iter().filter(|result| !is_told(result)).collect();
    assert!(matches!(others[..], [Err(RunError::Work(5))]), "{others:?}");
}

#[test]
fn work_that_panics_is_still_due() {
    let sandbox = Sandbox::new();
    let once = |work: fn() -> Result<u8, ()>| sandbox.lease("l").once(Every::Boot, work).unwrap();
    assert!(thread::scope(|scope| scope.spawn(|| once(|| panic!("on purpose"))).join()).is_err());
    assert_eq!(once(|| Ok(1)), Some(1));
}
