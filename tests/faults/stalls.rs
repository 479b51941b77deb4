//! A record that stays locked, as it does behind a process that is frozen in the middle of a change.

use std::fs::File;
use std::sync::mpsc;
use std::thread;

use rustix::process::Signal;
use tenure::{Cancel, ErrorKind, Lease, NoticeKind};

use crate::support::{DEADLINE, Sandbox, Spawn, refusal, served, wait_until};
use crate::trace::can_trace;

/// Locks the record of `l` until the result is dropped.
struct Stall(File);

impl Stall {
    fn start(sandbox: &Sandbox) -> Self {
        let record = File::open(sandbox.lease_folder("l").join("record.json")).unwrap();
        record.lock().unwrap();
        Self(record)
    }
}

impl Drop for Stall {
    /// Explicit, because another test's fork may have a copy of the descriptor.
    fn drop(&mut self) {
        self.0.unlock().unwrap();
    }
}

fn named() -> String {
    format!("pid {} has stalled", std::process::id())
}

/// The lease `l`, and what it says that it is waiting for.
fn observed(sandbox: &Sandbox) -> (Lease, mpsc::Receiver<String>) {
    let (sender, notices) = mpsc::channel();
    let store = sandbox.open().observe(move |notice| {
        if notice.kind() == NoticeKind::Waiting {
            _ = sender.send(notice.to_string());
        }
    });
    (store.lease("l").unwrap(), notices)
}

#[test]
fn a_release_says_who_holds_it_up_and_then_records_its_result() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l --every 1h", &gate);
    let stall = Stall::start(&sandbox);
    gate.open();
    holder.wait_to_say(&named());
    drop(stall);
    holder.finish().exits(0);
    sandbox.run("run l --every 1h -- echo again").exits(0).prints("");
}

#[test]
fn term_ends_a_release_that_is_held_up() {
    for has_job_ended in [true, false] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let holder = sandbox.hold("run l", &gate);
        let stall = Stall::start(&sandbox);
        if has_job_ended {
            gate.open();
            holder.wait_to_say(&named());
        }
        holder.signal(Signal::TERM);
        holder.finish().exits(if has_job_ended { 0 } else { 143 }).says("recording that failed");
        drop(stall);
        sandbox.run("run l -- true").exits(0);
    }
}

#[test]
fn a_caller_that_may_wait_goes_on_waiting_until_its_own_limit() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    let stall = Stall::start(&sandbox);
    let waiter = sandbox.tenure("run l --wait -- echo ran").start();
    sandbox.run("run l --wait=200ms -- true").exits(75).says("gave up").says(&named());
    waiter.wait_to_say(&named());
    drop(stall);
    waiter.finish().exits(0).prints("ran\n");
}

#[test]
fn cancelling_ends_a_request_and_a_release_that_are_held_up() {
    let sandbox = Sandbox::new();
    let ((lease, notices), cancel) = (observed(&sandbox), Cancel::new());
    let guard = lease.request().cancel_on(&cancel).acquire().unwrap();
    let _stall = Stall::start(&sandbox);
    let request = lease.request().cancel_on(&cancel);
    let (waiter, releaser) =
        (thread::spawn(|| request.acquire()), thread::spawn(|| guard.release()));
    for _ in 0..2 {
        assert!(notices.recv_timeout(DEADLINE).unwrap().contains(&named()));
    }
    cancel.cancel();
    assert_eq!(refusal(served(waiter)), ErrorKind::Cancelled);
    assert_eq!(refusal(served(releaser)), ErrorKind::Stalled);
}

#[test]
#[cfg(feature = "tokio")]
fn a_task_is_not_blocked_and_its_dropped_guard_is_released_afterwards() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let guard = lease.acquire().unwrap();
    let stall = Stall::start(&sandbox);
    let request = lease.request().timeout(std::time::Duration::from_millis(200));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let task = async {
        drop(guard);
        request.acquire_async().await
    };
    assert_eq!(refusal(served(thread::spawn(move || runtime.block_on(task)))), ErrorKind::TimedOut);
    drop(stall);
    assert_eq!(lease.acquire().unwrap().previous().unwrap().outcome.as_str(), "released");
}

#[test]
fn a_search_for_a_dead_jobs_processes_holds_nobody_up() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.job("run l", "exec kill -9 $PPID").finish().exits(137);
    wait_until("the job to end", || sandbox.status("l")["state"] == "free");
    let strace = "strace -D -o trace -P /proc -e inject=getdents64:signal=STOP:when=1";
    let searcher = sandbox.under(strace, &sandbox.tenure("run l -- echo ran")).start();
    wait_until("the freeze", || sandbox.read("trace").contains("stopped by SIGSTOP"));
    sandbox.run("run l -- true").exits(0);
    searcher.signal(Signal::CONT);
    searcher.finish().exits(0).prints("ran\n");
}

#[test]
fn a_holder_that_leaves_without_a_word_wakes_a_waiter_in_its_own_process() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let guard = lease.request().cancel_on(&cancel).acquire().unwrap();
    let waiter = crate::support::enqueue(&lease, lease.request());
    let stall = Stall::start(&sandbox);
    cancel.cancel();
    assert_eq!(refusal(guard.release()), ErrorKind::Stalled);
    drop(stall);
    served(waiter).unwrap().release().unwrap();
}
