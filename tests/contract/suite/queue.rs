//! The order of grants, tries, timeouts and cancellation: what Web Locks promises, between processes.

use std::num::NonZeroU32;

use tenure::{Cancel, ErrorKind, Mode, Outcome, RunError, State};

use crate::support::{Sandbox, Spawn, enqueue, refusal, served};

#[test]
fn grants_go_in_request_order() {
    let sandbox = Sandbox::new();
    let held = sandbox.lease("l").acquire().unwrap();
    let jobs: Vec<_> =
        (1..=8).map(|n| sandbox.queue_job("l", "", &format!("echo {n} >>order"))).collect();
    held.release().unwrap();
    jobs.into_iter().for_each(|job| _ = job.finish().exits(0));
    assert_eq!(sandbox.read("order"), "1\n2\n3\n4\n5\n6\n7\n8\n");
}

#[test]
fn names_are_independent() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("a");
    let held = lease.acquire().unwrap();
    let waiter = enqueue(&lease, lease.request());
    sandbox.run("run b -- true").exits(0);
    assert_eq!(lease.status().unwrap().waiters.len(), 1);
    drop(held);
    drop(served(waiter).unwrap());
}

#[test]
fn five_readers_a_writer_and_five_readers_run_as_three_phases() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let read = || lease.request().shared();
    let phase = || {
        let status = lease.status().unwrap();
        (status.holders.len(), status.waiters.len())
    };
    let first: Vec<_> = (0..5).map(|_| read().acquire().unwrap()).collect();
    let writer = enqueue(&lease, lease.request());
    let last: Vec<_> = (0..5).map(|_| enqueue(&lease, read())).collect();
    assert_eq!(phase(), (5, 6));
    drop(first);
    let writer = served(writer).unwrap();
    assert_eq!(phase(), (1, 5));
    drop(writer);
    let _last: Vec<_> = last.into_iter().map(|reader| served(reader).unwrap()).collect();
    assert_eq!(phase(), (5, 0));
}

#[test]
fn overlapping_readers_do_not_starve_a_writer() {
    let sandbox = Sandbox::new();
    let gates = ["a", "b"].map(|name| sandbox.gate(name));
    let _early = gates.each_ref().map(|gate| sandbox.hold("run l --shared", gate));
    let writer = sandbox.queue_job("l", "", "echo writer >>order");
    let late = sandbox.queue_job("l", "--shared", "echo reader >>order");
    gates[0].open();
    sandbox.run("run l --shared -- true").exits(75).says("2 waiting");
    gates[1].open();
    writer.finish().exits(0);
    late.finish().exits(0);
    assert_eq!(sandbox.read("order"), "writer\nreader\n");
}

#[test]
fn a_shared_try_is_refused_while_a_writer_waits() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.request().shared().acquire().unwrap();
    drop(lease.request().shared().try_acquire().unwrap());
    let writer = enqueue(&lease, lease.request());
    assert_eq!(refusal(lease.request().shared().try_acquire()), ErrorKind::Busy);
    drop(held);
    drop(served(writer).unwrap());
}

#[test]
fn a_try_succeeds_straight_after_a_release() {
    let sandbox = Sandbox::new();
    let handles = [sandbox.lease("l"), sandbox.lease("l")];
    for round in 0..20 {
        let held = handles[round % 2].try_acquire().unwrap();
        assert_eq!(refusal(handles[1 - round % 2].try_acquire()), ErrorKind::Busy);
        held.release().unwrap();
    }
}

#[test]
fn slots_admit_as_many_as_the_smallest_number_asked_for() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let slot = |count| lease.request().slots(NonZeroU32::new(count).unwrap()).acquire().unwrap();
    let (two, _nine) = (slot(2), slot(9));
    sandbox.run("run l --slots 9 -- true").exits(75);
    let waiter = sandbox.queue_job("l", "--shared", "true");
    drop(two);
    waiter.finish().exits(0);
    sandbox.run("run l --slots 1 -- true").exits(75);
    sandbox.run("run l --slots 2 -- true").exits(0);
}

#[test]
fn a_higher_priority_goes_first_and_evicts_nobody() {
    let sandbox = Sandbox::new();
    let held = sandbox.lease("l").acquire().unwrap();
    let jobs = [("a", -1), ("b", 0), ("c", 5), ("d", 0), ("e", 5)].map(|(name, priority)| {
        sandbox.queue_job("l", &format!("--priority {priority}"), &format!("printf {name} >>order"))
    });
    held.release().unwrap();
    jobs.into_iter().for_each(|job| _ = job.finish().exits(0));
    assert_eq!(sandbox.read("order"), "cebda");
}

#[test]
fn a_wait_that_times_out_leaves_the_queue_and_names_the_holder() {
    let sandbox = Sandbox::new();
    let _held = sandbox.lease("l").request().label("slow").acquire().unwrap();
    sandbox.run("run l --wait=50ms -- true").exits(75).says("gave up after 50ms").says("\"slow\"");
    let status = sandbox.lease("l").status().unwrap();
    assert_eq!((status.waiters.len(), status.busy_skips), (0, 1));
}

#[test]
fn a_wait_is_cancelled_from_another_thread() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let held = lease.acquire().unwrap();
    let waiters = [(); 4].map(|()| enqueue(&lease, lease.request().cancel_on(&cancel)));
    cancel.cancel();
    assert_eq!(waiters.map(|waiter| refusal(served(waiter))), [ErrorKind::Cancelled; 4]);
    assert_eq!(lease.status().unwrap().waiters, []);
    held.release().unwrap();
}

#[test]
fn a_request_that_is_already_cancelled_is_never_granted() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    cancel.cancel();
    assert_eq!(refusal(lease.request().cancel_on(&cancel).acquire()), ErrorKind::Cancelled);
    let held = lease.acquire().unwrap();
    assert!(held.previous().is_none());
    assert_eq!(refusal(lease.request().steal().cancel_on(&cancel).acquire()), ErrorKind::Cancelled);
    held.release().unwrap();
}

#[test]
fn cancelling_after_the_grant_does_nothing() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let first = lease.acquire().unwrap();
    let waiter = enqueue(&lease, lease.request().cancel_on(&cancel));
    drop(first);
    let held = served(waiter).unwrap();
    cancel.cancel();
    assert_eq!(refusal(lease.try_acquire()), ErrorKind::Busy);
    held.release().unwrap();
}

#[test]
fn cancelling_a_writer_lets_the_readers_behind_it_in() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let _held = lease.request().shared().acquire().unwrap();
    let writer = enqueue(&lease, lease.request().cancel_on(&cancel));
    let readers = [(); 3].map(|()| enqueue(&lease, lease.request().shared()));
    cancel.cancel();
    assert_eq!(refusal(served(writer)), ErrorKind::Cancelled);
    let _readers = readers.map(|reader| served(reader).unwrap());
    assert_eq!(lease.status().unwrap().holders.len(), 4);
}

#[test]
fn a_query_lists_holders_and_waiters_in_order_with_mode_and_id() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = [(); 2].map(|()| lease.request().shared().acquire().unwrap());
    let (writer, reader) =
        (enqueue(&lease, lease.request()), enqueue(&lease, lease.request().shared()));
    let status = lease.status().unwrap();
    let holders: Vec<_> = status.holders.into_iter().map(|it| (it.id, it.mode)).collect();
    assert_eq!(holders, held.map(|guard| (guard.id(), Mode::Shared)));
    let ids = [writer, reader].map(|waiter| served(waiter).unwrap().id());
    let waiters: Vec<_> = status.waiters.into_iter().map(|it| (it.id, it.mode)).collect();
    assert_eq!(waiters, Vec::from_iter(ids.into_iter().zip([Mode::Exclusive, Mode::Shared])));
}

#[test]
fn the_lease_is_released_when_the_closure_returns_fails_or_panics() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let after = || {
        let status = lease.status().unwrap();
        (status.state, status.last_run.unwrap().outcome)
    };
    assert_eq!(lease.request().run(|_| Ok::<_, ()>(7)).unwrap(), 7);
    assert_eq!(after(), (State::Free, Outcome::Succeeded));
    assert!(matches!(lease.request().run(|_| Err::<(), _>(8)), Err(RunError::Work(8))));
    assert_eq!(after(), (State::Free, Outcome::Failed));
    let request = lease.request();
    let panics = || request.run(|_| -> Result<(), ()> { std::panic::resume_unwind(Box::new(())) });
    assert!(std::thread::spawn(panics).join().is_err());
    assert_eq!(after(), (State::Free, Outcome::Crashed));
}

#[test]
fn a_waiter_says_after_a_second_whom_it_waits_for() {
    let sandbox = Sandbox::new();
    let held = sandbox.lease("l").request().label("slow").acquire().unwrap();
    let waiter = sandbox.tenure("run l --wait -- true").start();
    waiter.wait_to_say("waiting");
    drop(held);
    let done = waiter.finish().exits(0).says("waiting for 'l'").says("\"slow\"");
    assert_eq!(done.stderr.lines().count(), 1);
}
