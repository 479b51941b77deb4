//! A job's whole tree is stopped before anyone else starts, whatever has become of its `tenure`.

#![cfg(target_os = "linux")]

use rustix::process::Signal;

use crate::support::{Process, Sandbox, Spawn, has_tool, is_alive, signal, suspend, wait_until};

#[derive(Clone, Copy, PartialEq)]
enum Tenure {
    Alive,
    Frozen,
    Dead,
}

/// Runs `command` under the lease until `worker.sh`, which is `prelude` and a hang, has started.
/// Returns the job's `tenure` and the worker's pid.
fn start(sandbox: &Sandbox, grace: &str, command: &str, prelude: &str) -> (Process, u32) {
    let gate = sandbox.gate("worker");
    sandbox.write("worker.sh", format!("{prelude}; {}", gate.script()));
    let holder = sandbox.job(&format!("run l --ttl 1h --grace {grace}"), command).start();
    let worker = gate.reached();
    sandbox.wait_until_supervised("l");
    (holder, worker)
}

fn befall(holder: &mut Process, fate: Tenure) {
    match fate {
        Tenure::Alive => {}
        Tenure::Frozen => suspend(holder.pid()),
        Tenure::Dead => {
            holder.signal(Signal::KILL);
            wait_until("tenure to die", || !holder.is_running());
        }
    }
}

/// A successor's script, which fails if `worker` is anything but gone or a zombie.
fn successor(worker: u32) -> String {
    format!("echo $TENURE_PREVIOUS; ! grep -qs '^State:.[^ZX]' /proc/{worker}/status")
}

fn is_stopped_before_the_next(fate: Tenure, command: &str) {
    if !has_tool("bash") || !has_tool("setsid") {
        return;
    }
    let sandbox = Sandbox::new();
    let (mut holder, worker) = start(&sandbox, "300ms", command, "trap '' TERM");
    befall(&mut holder, fate);
    sandbox.expire("l");
    sandbox.job("run l", &successor(worker)).finish().exits(0).prints("expired\n");
    if fate != Tenure::Dead {
        holder.signal(Signal::CONT);
        holder.finish().exits(124).says("TTL ran out");
        assert_eq!(sandbox.last_outcome("l"), "succeeded");
    }
}

/// A daemon in a session of its own, whose parent has gone.
const DAEMON: &str = "(setsid sh worker.sh &); sleep 600";

/// What a process does to shed the descriptors that it was lent.
const CLOSE: &str = "exec 40>&- 41>&-";

#[test]
fn a_daemon_that_ignores_term_is_stopped_by_its_own_tenure() {
    is_stopped_before_the_next(Tenure::Alive, DAEMON);
}

#[test]
fn a_daemon_that_ignores_term_is_stopped_when_tenure_is_frozen() {
    is_stopped_before_the_next(Tenure::Frozen, DAEMON);
}

#[test]
fn a_daemon_that_ignores_term_is_stopped_when_tenure_is_dead() {
    is_stopped_before_the_next(Tenure::Dead, DAEMON);
}

#[test]
fn a_daemon_with_no_environment_is_found_by_its_descriptors() {
    is_stopped_before_the_next(Tenure::Dead, "(env -i setsid sh worker.sh &); sleep 600");
}

#[test]
fn a_daemon_with_no_descriptors_is_found_by_its_environment() {
    let command = format!("exec bash -c '{CLOSE}; {DAEMON}'");
    is_stopped_before_the_next(Tenure::Dead, &command);
}

#[test]
fn a_daemon_with_neither_is_found_as_an_orphan_of_its_tenure() {
    for fate in [Tenure::Alive, Tenure::Frozen] {
        is_stopped_before_the_next(fate, &format!("exec env -i bash -c '{CLOSE}; {DAEMON}'"));
    }
}

#[test]
fn a_command_with_neither_is_found_by_its_recorded_pid() {
    let command = format!("exec env -i bash -c '{CLOSE}; . ./worker.sh'");
    is_stopped_before_the_next(Tenure::Dead, &command);
}

#[test]
fn a_child_with_neither_is_remembered_after_term_ends_its_parent() {
    let command = format!("env -i bash -c '{CLOSE}; . ./worker.sh'; :");
    is_stopped_before_the_next(Tenure::Dead, &command);
}

#[test]
fn term_is_sent_once_however_many_see_to_the_stop() {
    for fate in [Tenure::Alive, Tenure::Frozen, Tenure::Dead] {
        let sandbox = Sandbox::new();
        let (mut holder, _) = start(&sandbox, "1h", ". ./worker.sh", "trap 'echo >>terms' TERM");
        befall(&mut holder, fate);
        let waiters = [(); 3].map(|()| sandbox.tenure("run l --wait -v -- true").start());
        sandbox.wait_for_waiters("l", 3);
        sandbox.expire("l");
        sandbox.wait_for_line("terms");
        if fate == Tenure::Frozen {
            holder.signal(Signal::CONT);
        }
        sandbox.run("run l --wait=200ms -- true").exits(75);
        sandbox.gate("worker").open();
        let logs = waiters.map(|waiter| waiter.finish().exits(0).stderr).concat();
        assert!(logs.matches("sent TERM").count() <= 1, "{logs}");
        assert_eq!(sandbox.read("terms"), "\n");
    }
}

#[test]
fn a_nested_job_gets_its_one_term_from_its_own_tenure() {
    for fate in [Tenure::Alive, Tenure::Frozen, Tenure::Dead] {
        let sandbox = Sandbox::new();
        // A refresh is left to finish, which it is not if the outer stop reaches past its tenure.
        let command = "tenure refresh inner -v --lifetime 1h --grace 1h -- sh worker.sh 2>log; :";
        let (mut holder, worker) = start(&sandbox, "1h", command, "echo token");
        befall(&mut holder, fate);
        sandbox.expire("l");
        let next = sandbox.job("run l", &successor(worker)).start();
        wait_until("the inner tenure's TERM", || sandbox.read("log").contains("got signal 15"));
        sandbox.gate("worker").open();
        next.finish().exits(0);
        sandbox.run("refresh inner --lifetime 1h -- false").exits(0).prints("token\n");
    }
}

#[test]
fn a_refresh_in_a_sweeps_item_is_left_to_finish() {
    ["", "env -u TENURE_CHAIN"].into_iter().for_each(refresh_is_left_to_finish);
}

fn refresh_is_left_to_finish(wrapper: &str) {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    sandbox.write("items", "a\n");
    sandbox.write("rotate.sh", format!("{}; echo token", gate.script()));
    let item = "tenure refresh inner -v --lifetime 1h --grace 1h -- sh rotate.sh 2>log; :";
    let sweep =
        sandbox.job("sweep l --items items --grace 1h", &format!("{wrapper} {item}")).start();
    gate.reached();
    sweep.signal(Signal::TERM);
    wait_until("the inner tenure's TERM", || sandbox.read("log").contains("got signal 15"));
    gate.open();
    sweep.finish().exits(143);
    sandbox.run("refresh inner --lifetime 1h -- false").exits(0).prints("token\n");
}

#[test]
fn a_job_frozen_with_its_tenure_is_woken_to_clean_up() {
    let sandbox = Sandbox::new();
    let (mut holder, worker) =
        start(&sandbox, "1h", ". ./worker.sh", "trap 'echo >clean; exit' TERM");
    befall(&mut holder, Tenure::Frozen);
    holder.signal_group(Signal::STOP);
    sandbox.expire("l");
    sandbox.job("run l", &successor(worker)).finish().exits(0).prints("expired\n");
    assert_eq!(sandbox.read("clean"), "\n");
}

#[test]
fn a_stop_reaches_nothing_outside_the_job() {
    for fate in [Tenure::Alive, Tenure::Frozen, Tenure::Dead] {
        let sandbox = Sandbox::new();
        let [daemon, neighbour] = ["daemon", "neighbour"].map(|name| sandbox.gate(name));
        sandbox.job("run l", "sh -c \"$1\" &").arg(daemon.script()).finish().exits(0);
        let (mut holder, worker) = start(&sandbox, "0", ". ./worker.sh", ":");
        let others = (sandbox.hold("run m", &neighbour), sandbox.tenure("watch l").start());
        befall(&mut holder, fate);
        sandbox.expire("l");
        sandbox.job("run l", &successor(worker)).finish().exits(0);
        let (mut job, mut watcher) = others;
        assert!(is_alive(daemon.reached()) && job.is_running() && watcher.is_running());
    }
}

#[test]
fn the_rest_of_a_tree_is_stopped_when_its_command_is_killed() {
    let sandbox = Sandbox::new();
    let command = "echo $$ >command; (sh worker.sh &); sleep 600";
    let (holder, worker) = start(&sandbox, "50ms", command, "trap '' TERM");
    signal(sandbox.wait_for_line("command").parse().unwrap(), Signal::KILL);
    holder.finish().exits(137);
    assert!(!is_alive(worker));
}

#[test]
fn a_job_whose_tenure_was_killed_holds_the_lease_until_it_ends() {
    if !has_tool("bash") {
        return;
    }
    let commands = [
        ". ./worker.sh".into(),
        format!("exec env -i bash -c '{CLOSE}; . ./worker.sh'"),
        // The work is a grandchild that closed its descriptors, and the command ends before it.
        format!("bash -c '{CLOSE}; . ./worker.sh' & while [ ! -e orphaned ]; do sleep 0.02; done"),
    ];
    for command in commands {
        let sandbox = Sandbox::new();
        let (mut holder, worker) = start(&sandbox, "0", &format!("echo $$ >pid; {command}"), ":");
        befall(&mut holder, Tenure::Dead);
        sandbox.write("orphaned", "");
        let command = sandbox.wait_for_line("pid").parse().unwrap();
        wait_until("the command to end", || command == worker || !is_alive(command));
        assert_eq!(sandbox.status("l")["state"], "orphaned");
        sandbox.run("run l -- true").exits(75);
        let waiter = sandbox.job("run l --wait=20s", &successor(worker)).start();
        sandbox.wait_for_waiters("l", 1);
        sandbox.gate("worker").open();
        waiter.finish().exits(0).prints("crashed\n");
    }
}

#[test]
fn what_keeps_an_orphaned_lease_is_named_in_place_of_its_dead_tenure() {
    let sandbox = Sandbox::new();
    let script = "setsid sleep 600 & echo $! >daemon; kill -9 $PPID";
    sandbox.job("run l", script).finish().exits(137);
    let pid: u32 = sandbox.wait_for_line("daemon").parse().unwrap();
    let orphans = serde_json::json!([{ "pid": pid, "program": "sleep", "certain": true }]);
    wait_until("the daemon alone", || sandbox.status("l")["holders"][0]["orphans"] == orphans);
    let named = format!("held by sleep (pid {pid}), left by sh");
    sandbox.run("run l -- true").exits(75).says(&named);
    assert!(sandbox.run("status").stdout.contains(&format!("sleep (pid {pid}), left by sh")));
    sandbox.tenure("run l --wait -- true").start().wait_to_say(&named);
}

#[test]
fn a_job_gets_its_own_signal_whoever_stops_it() {
    for stopper in ["ttl", "term", "thief", "thief of a frozen tenure"] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let script = format!(
            "trap 'echo INT >got; exit' INT; trap 'echo TERM >got; exit' TERM; {}",
            gate.script()
        );
        // As a script's background job, it starts with INT ignored.
        let mut job = sandbox.command("sh");
        job.args([
            "-c",
            r#"trap '' INT; exec tenure run l --signal sigint --ttl 1h -- sh -c "$0""#,
            &script,
        ]);
        let job = job.start();
        gate.reached();
        sandbox.wait_until_supervised("l");
        match stopper {
            "ttl" => sandbox.expire("l"),
            "term" => job.interrupt(),
            _ => {
                if stopper != "thief" {
                    crate::support::suspend(job.pid());
                }
                sandbox.run("run l --steal -- true").exits(0);
            }
        }
        assert_eq!(sandbox.wait_for_line("got"), "INT", "{stopper}");
    }
    Sandbox::new().run("run l --signal STOP -- true").exits(125).says("use one of");
}
