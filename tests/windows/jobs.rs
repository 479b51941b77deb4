//! A job's processes, when its `tenure` is killed or frozen or its time is up.

use std::time::Duration;

use crate::support::{
    Blow, Gate, INTERRUPTED, Process, Sandbox, Spawn, is_alive, os, suspend, wait_until,
};

fn kill(process: Process) {
    process.strike(Blow::Kill);
    process.finish();
}

/// A script that leaves a grandchild at `gate`, which has no parent and ignores Ctrl-C.
fn with_stubborn_orphan(gate: &Gate) -> String {
    format!("( (trap '' TERM; {}) & )", gate.script())
}

#[test]
fn a_job_keeps_its_lease_until_its_last_process_ends_though_its_tenure_is_killed() {
    let sandbox = Sandbox::new();
    let (command, orphan) = (sandbox.gate("command"), sandbox.gate("orphan"));
    let script = format!("{}; {}", with_stubborn_orphan(&orphan), command.script());
    let holder = sandbox.job("run l", &script).start();
    let (command_pid, orphan_pid) = (command.reached(), orphan.reached());
    sandbox.wait_until_supervised("l");
    kill(holder);
    command.open();
    wait_until("the command to end", || !is_alive(command_pid));
    sandbox.run("run l -- true").exits(75).says(&format!("pid {orphan_pid}"));

    let waiter = sandbox.job("run l --wait", "echo $TENURE_PREVIOUS").start();
    sandbox.wait_for_waiters("l", 1);
    orphan.open();
    waiter.finish().exits(0).prints("crashed\n");
}

#[test]
fn a_killed_tenures_job_keeps_its_lease_without_the_record() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    sandbox.wait_until_supervised("l");
    kill(holder);
    std::fs::remove_file(sandbox.lease_folder("l").join("record.json")).unwrap();
    sandbox.run("run l -- true").exits(75);
    gate.open();
    sandbox.run("run l --wait -- true").exits(0);
}

#[test]
fn a_ttl_or_a_steal_ends_the_whole_tree_first_whatever_became_of_its_tenure() {
    for (fate, steals) in [(None, false), (Some(Blow::Kill), true), (Some(Blow::Freeze), false)] {
        let sandbox = Sandbox::new();
        let orphan = sandbox.gate("orphan");
        let script = format!("{}; sleep 600", with_stubborn_orphan(&orphan));
        let holder = sandbox.job("run l --ttl 1h --grace 50ms", &script).start();
        let pid = orphan.reached();
        sandbox.wait_until_supervised("l");
        fate.inspect(|blow| holder.strike(*blow));
        let request = sandbox.lease("l").request();
        let request = if steals { request.steal() } else { request };
        if !steals {
            sandbox.expire("l");
        }
        let _guard = request.acquire().unwrap();
        assert!(!is_alive(pid), "{fate:?}");
    }
}

#[test]
fn a_contender_asks_an_orphaned_job_to_end_before_it_kills_it() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("trap 'echo clean >end; exit 1' TERM; {}", gate.script());
    let holder = sandbox.job("run l --grace 1h", &script).start();
    gate.reached();
    sandbox.wait_until_supervised("l");
    kill(holder);
    sandbox.run("run l --steal -- cat end").exits(0).prints("clean\n");
}

#[test]
fn a_daemon_outlives_a_job_that_ends_by_itself_and_holds_nothing() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.gate("daemon");
    sandbox.job("run l", &with_stubborn_orphan(&daemon)).finish().exits(0);
    let pid = daemon.reached();
    sandbox.run("run l -- true").exits(0);
    sandbox.run("forget l").exits(0);
    assert!(!sandbox.lease_folder("l").exists());
    assert!(is_alive(pid));
}

#[test]
fn ctrl_c_is_left_to_the_job_and_the_run_is_no_success() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("run l", &sandbox.gate("gate"));
    let waiter = sandbox.tenure("run l --wait -- true").start();
    sandbox.wait_for_waiters("l", 1);
    for process in [waiter, holder] {
        process.tree.press_ctrl_c();
        process.finish().exits(INTERRUPTED);
    }
    assert_eq!(sandbox.last_outcome("l"), "killed");
}

#[test]
fn a_refresh_keeps_its_value_though_its_tenure_is_killed() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    // Plain text does not show whether it is whole, so only the exit code can tell.
    let script = format!("{}; echo token", gate.script());
    let caller = sandbox.job("refresh l --lifetime 1h", &script).start();
    gate.reached();
    sandbox.wait_until_supervised("l");
    kill(caller);
    gate.open();
    sandbox.run("refresh l --lifetime 1h -- false").exits(0).prints("token\n");
}

#[test]
fn a_job_goes_on_logging_though_its_tenure_is_killed() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.job("run l --log", &format!("{}; echo late", gate.script())).start();
    gate.reached();
    sandbox.wait_until_supervised("l");
    kill(holder);
    gate.open();
    wait_until("the line to be logged", || sandbox.run("log l").stdout.contains("late"));
}

#[test]
fn waiters_do_not_look_at_the_lease_while_nothing_happens() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let _holder = sandbox.hold("run l", &gate);
    let waiters = [(); 3].map(|()| sandbox.tenure("run l --wait -- true").start());
    sandbox.wait_for_waiters("l", 3);
    let used = || waiters.iter().map(|it| os::processor_time(&it.child)).sum::<Duration>();
    wait_until("three seconds in which no waiter runs", || {
        let before = used();
        std::thread::sleep(Duration::from_secs(3));
        used() == before
    });
    gate.open();
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().exits(0));
}

#[test]
fn a_suspended_job_is_still_stopped() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l --ttl 1h --grace 50ms", &gate);
    suspend(gate.reached());
    sandbox.expire("l");
    holder.finish().exits(124);
    assert!(!is_alive(gate.reached()));
}

#[test]
fn a_watch_hears_of_more_holders_than_one_thread_can_wait_for() {
    let sandbox = Sandbox::new();
    let store = sandbox.open();
    let take = |number: usize| store.lease(&number.to_string()).unwrap().acquire().unwrap();
    let mut guards: Vec<_> = (0..70).map(take).collect();
    let watcher = sandbox.tenure("watch --json").start();
    wait_until("the present state", || watcher.stdout().lines().count() == 70);
    guards.pop().unwrap().release().unwrap();
    wait_until("the release", || watcher.stdout().contains("\"event\":\"released\""));
}

#[test]
fn a_run_is_recorded_when_its_console_is_closed() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("run l", &sandbox.gate("gate"));
    sandbox.wait_until_supervised("l");
    holder.tree.close_console();
    holder.finish().exits(INTERRUPTED);
    assert_eq!(sandbox.last_outcome("l"), "killed");
}

#[test]
fn a_daemon_of_a_logged_job_does_not_keep_the_callers_pipe_open() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.gate("daemon");
    let mut job = sandbox.job("run l --log", &format!("({}) &", daemon.script()));
    let (mut child, _tree) = os::Tree::spawn(job.stdout(std::process::Stdio::piped()));
    let pipe = child.stdout.take().unwrap();
    let reader = std::thread::spawn(|| std::io::read_to_string(pipe));
    let pid = daemon.reached();
    wait_until("the pipe to end", || reader.is_finished());
    assert!(child.wait().unwrap().success() && is_alive(pid));
}
