//! What a program that embeds the library needs around its guard.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use tenure::{ErrorKind, EventKind, Loss, Mode, RefreshError, RunError};

use crate::support::{DEADLINE, Sandbox, Spawn, enqueue, refusal, role, served, wait_until};

#[test]
fn a_closures_error_keeps_its_causes_when_flattened() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let fail = || std::fs::read(sandbox.path("missing")).context("no index");
    let ran = lease.request().run(|_| fail()).map_err(RunError::flatten);
    let refreshed = lease.refresh(|_| true, |_| fail()).map_err(RefreshError::flatten);
    for error in [ran.unwrap_err(), refreshed.unwrap_err()] {
        assert!(error.root_cause().is::<io::Error>() && error.to_string() == "no index");
    }
    let _held = lease.acquire().unwrap();
    let busy = || lease.request().no_wait().run(|_| io::Result::Ok(())).unwrap_err();
    assert_eq!(busy().flatten().kind(), io::ErrorKind::WouldBlock);
    assert!(busy().convert::<anyhow::Error>().is::<tenure::Error>());
}

#[test]
fn a_refusal_carries_the_holders() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let _held = ["a", "b"].map(|label| lease.request().shared().label(label).acquire().unwrap());
    let timed_out = lease.request().timeout(Duration::from_millis(1)).acquire().unwrap_err();
    for error in [lease.try_acquire().unwrap_err(), timed_out, lease.forget().unwrap_err()] {
        let labels: Vec<_> = error.holders().iter().map(|it| it.label.as_deref()).collect();
        assert_eq!(labels, [Some("a"), Some("b")], "{error}");
    }
}

#[test]
fn on_wait_is_called_once_and_only_by_a_request_that_waits() {
    let sandbox = Sandbox::new();
    let (lease, (sender, heard)) = (sandbox.lease("l"), mpsc::channel());
    let request = lease.request().on_wait(move |holders| sender.send(holders[0].fence).unwrap());
    let held = request.clone().acquire().unwrap();
    assert_eq!(refusal(request.clone().try_acquire()), ErrorKind::Busy);
    let (first, second) = (enqueue(&lease, lease.request()), enqueue(&lease, request));
    assert_eq!(heard.recv_timeout(DEADLINE), Ok(held.fence()));
    drop(held);
    drop(served(first));
    drop(served(second));
    assert_eq!(heard.iter().count(), 0);
}

#[test]
fn a_guard_that_renews_itself_moves_its_expiry_until_it_is_released() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    assert_eq!(refusal(lease.request().auto_renew().acquire()), ErrorKind::Invalid);
    let guard = lease.request().ttl(Duration::from_secs(3600)).auto_renew().acquire().unwrap();
    guard.renew_for(Duration::from_millis(60)).unwrap();
    let expiry = || lease.status().unwrap().holders[0].expires.unwrap();
    let later = expiry() + Duration::from_millis(100);
    wait_until("renewals", || expiry() > later);
    guard.release().unwrap();
    drop(lease.try_acquire().unwrap());
}

#[test]
fn a_downgrade_lets_in_the_readers_at_the_front_and_no_writer() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let mut guard = lease.acquire().unwrap();
    let reader = enqueue(&lease, lease.request().shared());
    let writer = enqueue(&lease, lease.request());
    guard.downgrade().unwrap();
    drop(served(reader).unwrap());
    let status = lease.status().unwrap();
    assert_eq!((status.holders[0].fence, status.holders[0].mode), (guard.fence(), Mode::Shared));
    assert_eq!(status.waiters.len(), 1);
    guard.release().unwrap();
    drop(served(writer).unwrap());
}

#[test]
fn a_guard_that_is_handed_over_keeps_its_leases_and_its_fence() {
    let sandbox = Sandbox::new();
    let (lease, other) = (sandbox.lease("l"), sandbox.lease("m"));
    let guard = lease.request().also("m").acquire().unwrap();
    let (fence, handover) = (guard.fence(), guard.hand_over().unwrap());
    assert_eq!(refusal(other.try_acquire()), ErrorKind::Busy);
    let guard = handover.resume().unwrap();
    assert_eq!((guard.fence(), refusal(other.try_acquire())), (fence, ErrorKind::Busy));
    let handover = guard.hand_over().unwrap();
    let _thief = lease.request().steal().acquire().unwrap();
    assert_eq!(refusal(handover.resume()), ErrorKind::Lost(Loss::Stolen));
}

#[test]
fn a_watch_gives_up_at_its_timeout_and_can_go_on() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let mut watch = lease.watch().unwrap();
    let mut next = |limit| watch.next_timeout(limit).unwrap().map(|event| event.kind);
    assert_eq!(next(Duration::ZERO), Some(EventKind::Initial));
    assert_eq!(next(Duration::from_millis(5)), None);
    let _held = lease.acquire().unwrap();
    assert_eq!(next(DEADLINE), Some(EventKind::Granted));
}

#[test]
fn a_handover_that_nobody_resumes_ends_as_a_crash() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let handover = lease.acquire().unwrap().hand_over().unwrap();
    let waiter = enqueue(&lease, lease.request());
    drop(handover);
    assert_eq!(served(waiter).unwrap().previous().unwrap().outcome, tenure::Outcome::Crashed);
}

#[cfg(unix)]
#[test]
fn a_forked_child_keeps_the_lease_that_its_parent_hands_over() {
    use std::fs;

    use crate::support::{Spawn, role};

    if role().is_none() {
        let sandbox = Sandbox::new();
        sandbox.child("parent").finish().exits(0);
        let child: u32 = sandbox.wait_for_line("resumed").parse().unwrap();
        assert_eq!(sandbox.lease("l").try_acquire().unwrap_err().holders()[0].pid, Some(child));
        sandbox.write("stop", "");
        let previous = sandbox.lease("l").acquire().unwrap().previous().unwrap();
        return assert_eq!(previous.outcome, tenure::Outcome::Succeeded);
    }
    let lease = tenure::Store::open_default().unwrap().lease("l").unwrap();
    let (handover, parent) = (lease.acquire().unwrap().hand_over().unwrap(), std::process::id());
    #[allow(unsafe_code, reason = "a daemon forks")]
    // SAFETY: the other threads are asleep, and the child uses nothing of theirs.
    if unsafe { libc::fork() } == 0 {
        wait_until("the parent to end", || std::os::unix::process::parent_id() != parent);
        assert_eq!(refusal(lease.try_acquire()), ErrorKind::Busy);
        let guard = handover.resume().unwrap();
        fs::write("resumed", format!("{}\n", std::process::id())).unwrap();
        wait_until("the word to stop", || fs::exists("stop").unwrap());
        guard.succeed().unwrap();
        std::process::exit(0);
    }
}

/// The host is this test's own program, which has no code for helpers and has other threads at work.
#[test]
fn a_host_program_gets_every_helper_with_no_code_of_its_own() {
    use tenure::job::{Job, Refreshed};

    if role().is_none() {
        let sandbox = Sandbox::new();
        sandbox.child("host").finish().exits(0);
        assert_eq!(sandbox.read("dump"), "data\n");
        sandbox.run("log l").prints("note\n");
        return;
    }
    std::thread::spawn(|| {
        std::iter::repeat_with(|| vec![0_u8; 4096]).for_each(|it| drop(std::hint::black_box(it)))
    });
    let lease = tenure::Store::open_default().unwrap().lease("l").unwrap();
    let shell = |script| Job::new(crate::SHELL).args(["-c", script]);
    let exit = shell("echo data; echo note >&2").log().output("dump").run(lease.request());
    assert_eq!(exit.unwrap().map(|it| it.code()), Some(0));
    let credential = tenure::Credential::new().lifetime(Duration::from_secs(60));
    let refresh = lease.store().lease("token").unwrap().request().refresh();
    let refreshed = shell("echo abc").refresh(refresh, &credential).unwrap();
    assert!(matches!(refreshed, Refreshed::Value(value) if value == b"abc\n"));
}
