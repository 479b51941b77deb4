//! The library's guard.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tenure::{ErrorKind, Guard, Loss, Outcome, State};

use crate::support::{DEADLINE, Sandbox, wait_until};

const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(1);

#[test]
fn a_try_is_busy_and_a_timed_wait_times_out() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let _held = lease.try_acquire().unwrap();
    let busy = lease.try_acquire().unwrap_err();
    assert_eq!(busy.kind(), ErrorKind::Busy);
    assert!(busy.to_string().contains(&format!("pid {}", std::process::id())), "{busy}");

    let (started, limit) = (Instant::now(), Duration::from_millis(30));
    assert_eq!(lease.request().timeout(limit).acquire().unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(started.elapsed() >= limit);
    assert!(lease.status().unwrap().waiters.is_empty());
}

#[test]
fn a_wait_ends_with_the_release() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    for request in [lease.request(), lease.request().timeout(Duration::MAX)] {
        let held = lease.acquire().unwrap();
        let waiter = thread::spawn(|| request.acquire());
        sandbox.wait_for_waiters("l", 1);
        let fence = held.fence();
        held.release().unwrap();
        assert!(waiter.join().unwrap().unwrap().fence() > fence);
    }
}

#[test]
fn a_guard_and_a_job_exclude_each_other() {
    let sandbox = Sandbox::new();
    let (lease, gate) = (sandbox.lease("l"), sandbox.gate("gate"));
    let _holder = sandbox.hold("run l", &gate);
    assert_eq!(lease.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
    gate.open();
    let _guard = lease.acquire().unwrap();
    sandbox.run("run l -- true").exits(75);
}

#[test]
fn every_way_of_letting_go_frees_the_lease_and_is_told_to_the_next() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let panic = |guard| {
        let work = move || {
            let _guard: Guard = guard;
            panic!("on purpose");
        };
        catch_unwind(AssertUnwindSafe(work)).unwrap_err();
    };
    let endings: [(&dyn Fn(Guard), _); 5] = [
        (&|guard| guard.fail().unwrap(), Outcome::Failed),
        (&|guard| guard.succeed().unwrap(), Outcome::Succeeded),
        (&|guard| guard.release().unwrap(), Outcome::Released),
        (&panic, Outcome::Crashed),
        (&drop, Outcome::Released),
    ];
    let mut guard = lease.try_acquire().unwrap();
    assert!(guard.previous().is_none());
    let told = [
        Outcome::Failed,
        Outcome::Succeeded,
        Outcome::Succeeded,
        Outcome::Crashed,
        Outcome::Crashed,
    ];
    for ((end, outcome), told) in endings.into_iter().zip(told) {
        let fence = guard.fence();
        end(guard);
        guard = lease.try_acquire().unwrap();
        assert_eq!(lease.history().unwrap().pop().unwrap().outcome, outcome);
        assert_eq!(guard.previous().unwrap().outcome, told);
        assert!(guard.fence() > fence);
    }
}

#[test]
fn a_guard_has_no_ttl_until_it_is_given_one_and_renewing_restarts_it() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let expires = || lease.status().unwrap().holders[0].expires;
    let guard = lease.acquire().unwrap();
    guard.renew().unwrap();
    assert_eq!(expires(), None);
    guard.renew_for(HOUR).unwrap();
    let first = expires().unwrap();
    wait_until("a later expiry", || {
        guard.renew().unwrap();
        expires().unwrap() > first + 20 * MOMENT
    });
    assert_eq!(guard.renew_for(Duration::ZERO).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_guard_past_its_ttl_can_renew_until_someone_takes_over() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let guard = lease.request().ttl(MOMENT).acquire().unwrap();
    wait_until("the TTL", || lease.status().unwrap().state == State::Expired);
    guard.check().unwrap();
    guard.renew_for(HOUR).unwrap();
    assert_eq!(lease.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
    guard.release().unwrap();
}

#[test]
fn a_guard_that_was_taken_over_is_told_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let old = lease.request().ttl(MOMENT).acquire().unwrap();
    let new = lease.acquire().unwrap();
    assert_eq!(new.previous().unwrap().outcome, Outcome::Expired);
    for refused in [old.check(), old.renew(), old.renew_for(HOUR), old.release()] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Lost(Loss::Expired));
    }
    assert_eq!(lease.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
    new.release().unwrap();
}

#[test]
fn every_thread_that_waits_for_a_loss_is_woken_by_it() {
    let sandbox = Sandbox::new();
    let guard = sandbox.lease("l").acquire().unwrap();
    assert_eq!(guard.wait_lost(MOMENT).unwrap(), None);
    thread::scope(|scope| {
        let watchers = [(); 3].map(|()| scope.spawn(|| guard.wait_lost(DEADLINE).unwrap()));
        sandbox.run("release l --force").exits(0);
        assert_eq!(watchers.map(|watcher| watcher.join().unwrap()), [Some(Loss::Stolen); 3]);
    });
}

#[test]
fn threads_exclude_each_other_through_one_handle_or_many() {
    let sandbox = Sandbox::new();
    let (common, count, fence) = (sandbox.lease("l"), AtomicU64::new(0), AtomicU64::new(0));
    let work = |lease: tenure::Lease| {
        for _ in 0..25 {
            let guard = lease.acquire().unwrap();
            let seen = count.load(SeqCst);
            assert!(fence.swap(guard.fence(), SeqCst) < guard.fence());
            thread::yield_now();
            count.store(seen + 1, SeqCst);
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| work(common.clone()));
            scope.spawn(|| work(sandbox.lease("l")));
        }
    });
    assert_eq!(count.into_inner(), 200);
}

#[test]
fn a_guard_outlives_its_handles_and_is_released_on_any_thread() {
    let sandbox = Sandbox::new();
    let guard = sandbox.lease("l").acquire().unwrap();
    sandbox.run("run l -- true").exits(75);
    thread::spawn(|| guard.release()).join().unwrap().unwrap();
    sandbox.run("run l -- true").exits(0);
}
