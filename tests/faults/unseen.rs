//! A job's processes when they cannot be seen, or cannot be signalled in the usual way.

use rustix::process::Signal;

use crate::support::{Process, Sandbox, Spawn, can_run_under, is_alive, suspend, wait_until};
use crate::trace::can_trace;

/// A daemon that ignores TERM and stays at the gate `worker`, and whose parent lives on.
fn job_with_daemon(sandbox: &Sandbox) -> &'static str {
    sandbox.write("worker.sh", format!("trap '' TERM; {}", sandbox.gate("worker").script()));
    "run l --ttl 1h --grace 100ms -- sh -c 'setsid sh worker.sh & wait'"
}

#[test]
fn with_no_proc_a_ttl_stops_the_whole_job_and_nothing_else() {
    if !can_run_under("unshare -m") {
        return;
    }
    for has_logger in [false, true] {
        let sandbox = Sandbox::new();
        let logger = sandbox.gate("logger");
        let script = format!(
            "mount -t tmpfs none /proc || exit; {} exec tenure {}",
            if has_logger { "sh -c \"$0\" &" } else { "" },
            job_with_daemon(&sandbox)
        );
        let holder =
            sandbox.under("unshare -m", sandbox.shell(&script).arg(logger.script())).start();
        let worker = sandbox.gate("worker").reached();
        sandbox.expire("l");
        holder.finish().exits(124);
        assert!(!is_alive(worker));
        assert!(!has_logger || is_alive(logger.reached()));
    }
}

#[test]
fn with_no_proc_a_ttl_stops_a_refresh() {
    if !can_run_under("unshare -m") {
        return;
    }
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    sandbox.write("rotate.sh", gate.script());
    let script =
        "mount -t tmpfs none /proc && exec tenure refresh l --ttl 1h --grace 100ms -- sh rotate.sh";
    let holder = sandbox.under("unshare -m", &sandbox.shell(script)).start();
    let command = gate.reached();
    sandbox.expire("l");
    holder.finish().exits(124);
    assert!(!is_alive(command));
}

#[test]
fn a_job_is_stopped_where_signals_through_a_pidfd_are_forbidden() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let strace = "strace -D -o trace -e inject=pidfd_send_signal:error=EPERM";
    let script = format!("exec {strace} tenure {}", job_with_daemon(&sandbox));
    let holder = sandbox.shell(&script).start();
    let worker = sandbox.gate("worker").reached();
    sandbox.expire("l");
    holder.finish().exits(124);
    assert!(!is_alive(worker));
}

/// A job whose recorded command has ended, and whose daemon holds no descriptor of the lease.
fn start_with_bare_daemon(sandbox: &Sandbox) -> (Process, u32) {
    let [command, worker] = ["command", "worker"].map(|name| sandbox.gate(name));
    let script = format!("bash -c \"exec 40>&- 41>&-; $1\" & {}", command.script());
    let holder = sandbox.job("run l --ttl 1h --grace 0", &script).arg(worker.script()).start();
    let (pid, worker) = (command.reached(), worker.reached());
    sandbox.wait_until_supervised("l");
    suspend(holder.pid());
    command.open();
    wait_until("the command to end", || !is_alive(pid));
    (holder, worker)
}

#[test]
fn a_search_that_fails_does_not_free_the_lease() {
    if !can_trace() {
        return;
    }
    for path in ["/proc", "/proc/PID/stat", "/proc/PID/environ"] {
        let sandbox = Sandbox::new();
        let (holder, worker) = start_with_bare_daemon(&sandbox);
        holder.signal(Signal::KILL);
        holder.finish();
        let path = path.replace("PID", &worker.to_string());
        let strace = format!("strace -o trace -P {path} -e inject=open,openat:error=ENOMEM");
        let contender = sandbox.under(&strace, &sandbox.tenure("run l -- echo ran")).finish();
        assert!(sandbox.read("trace").contains("INJECTED"));
        contender.exits(75).prints("");
    }
}

#[test]
fn a_stop_that_cannot_search_does_not_take_the_job_for_gone() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let (_holder, worker) = start_with_bare_daemon(&sandbox);
    let strace = "strace -o trace -P /proc -e inject=open,openat:error=ENOMEM";
    let thief = sandbox.under(strace, &sandbox.tenure("run l --steal -- echo ran")).finish();
    thief.exits(75).prints("").says("could not be stopped");
    assert!(is_alive(worker));
}
