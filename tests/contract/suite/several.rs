//! Several leases at once: `--also`, and waits that could never end.

use tenure::{Cancel, ErrorKind, RunError, State};

use crate::support::{Gate, Process, Sandbox, Spawn, enqueue, refusal, served};

/// Starts a job under `outer` that, once `gate` opens, waits for `inner`.
fn nest(sandbox: &Sandbox, gate: &str, outer: &str, inner: &str) -> (Gate, Process) {
    let gate = sandbox.gate(gate);
    let script = format!("{}; tenure run {inner} --wait -- true", gate.script());
    let process = sandbox.job(&format!("run {outer}"), &script).start();
    gate.reached();
    (gate, process)
}

#[test]
fn also_holds_every_lease_for_as_long_as_the_job() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let job = sandbox.hold("run b --also c --also a --also b --also c", &gate);
    let codes = || ["a", "b", "c"].map(|name| sandbox.run(&format!("run {name} -- true")).code());
    assert_eq!(codes(), [75; 3]);
    gate.open();
    job.finish().exits(0);
    assert_eq!(codes(), [0; 3]);
}

#[test]
fn also_never_deadlocks_whatever_order_callers_name_the_leases_in() {
    let sandbox = Sandbox::new();
    let orders = ["a --also b", "b --also a", "c --also b --also a", "b --also c"];
    let script = "mkdir inside && echo >>count && rmdir inside";
    let start = |order| sandbox.job(&format!("run {order} --wait"), script).start();
    let jobs: Vec<_> = orders.repeat(3).into_iter().map(start).collect();
    jobs.into_iter().for_each(|job| _ = job.finish().exits(0));
    assert_eq!(sandbox.read("count").len(), 12);
}

#[test]
fn a_request_that_cannot_have_all_its_leases_keeps_none_and_records_no_run() {
    let sandbox = Sandbox::new();
    let (a, b, cancel) = (sandbox.lease("a"), sandbox.lease("b"), Cancel::new());
    let _held = b.acquire().unwrap();
    sandbox.run("run a --also b -- true").exits(75).says("'b' is held");
    let status = a.status().unwrap();
    assert_eq!((status.state, status.last_run, status.busy_skips), (State::Free, None, 1));
    let waiter = enqueue(&b, a.request().also("b").cancel_on(&cancel));
    cancel.cancel();
    assert_eq!(refusal(served(waiter)), ErrorKind::Cancelled);
    assert!(a.try_acquire().unwrap().previous().is_none());
}

#[test]
fn a_lease_stolen_while_its_request_waits_for_another_is_asked_for_again() {
    let sandbox = Sandbox::new();
    let (a, b) = (sandbox.lease("a"), sandbox.lease("b"));
    let held = b.acquire().unwrap();
    let job = sandbox.queue_job("b", "--also a", "touch ran");
    let thief = a.request().steal().acquire().unwrap();
    drop(held);
    sandbox.wait_for_waiters("a", 1);
    assert!(!sandbox.path("ran").exists());
    thief.release().unwrap();
    job.finish().exits(0);
}

#[test]
fn losing_one_of_its_leases_stops_the_job() {
    let sandbox = Sandbox::new();
    let job = sandbox.hold("run a --also b", &sandbox.gate("gate"));
    sandbox.run("run b --steal -- true").exits(0);
    job.finish().exits(75);
    assert_eq!(sandbox.lease("a").status().unwrap().state, State::Free);
}

#[test]
fn waiting_for_the_lease_that_a_job_runs_under_is_an_error_at_once() {
    let sandbox = Sandbox::new();
    for outer in ["l", "l -- tenure run m", "m --also l"] {
        let done = sandbox.run(&format!("run {outer} -- tenure run l --wait -- true"));
        done.exits(125).says("deadlock").says("'l' -> 'l'");
    }
    sandbox.run("run l -- tenure run l -- true").exits(75);
    sandbox.run("run l -- tenure run l --steal -- true").exits(125).says("deadlock");
    assert_eq!(sandbox.lease("l").status().unwrap().waiters, []);
}

#[test]
fn the_wait_that_closes_a_cycle_across_leases_fails_and_the_others_are_served() {
    let sandbox = Sandbox::new();
    let [a, b, c] = [("a", "b"), ("b", "c"), ("c", "a")]
        .map(|(outer, inner)| nest(&sandbox, outer, outer, inner));
    for (gate, job) in [&a, &b] {
        gate.open();
        job.wait_to_say("waiting for");
    }
    c.0.open();
    c.1.finish().exits(125).says("'a' -> 'b' -> 'c' -> 'a'");
    b.1.finish().exits(0);
    a.1.finish().exits(0);
}

#[test]
fn jobs_that_close_a_cycle_at_the_same_moment_do_not_hang() {
    let sandbox = Sandbox::new();
    let jobs = [("a", "b"), ("b", "a")].map(|(outer, inner)| nest(&sandbox, outer, outer, inner));
    jobs.iter().for_each(|(gate, _)| gate.open());
    let codes = jobs.map(|(_, job)| job.finish().code());
    assert!(matches!(codes, [125, 0 | 125] | [0, 125]), "{codes:?}");
}

#[test]
fn a_cycle_through_every_slot_of_a_pool_is_found() {
    let sandbox = Sandbox::new();
    let single = nest(&sandbox, "s", "single", "pool --slots 2");
    let [first, second] = ["p", "q"].map(|gate| nest(&sandbox, gate, "pool --slots 2", "single"));
    for (gate, job) in [&single, &first] {
        gate.open();
        job.wait_to_say("waiting for");
    }
    second.0.open();
    second.1.finish().exits(125).says("'single' -> 'pool' -> 'single'");
    single.1.finish().exits(0);
    first.1.finish().exits(0);
}

#[test]
fn a_nested_reader_is_an_error_only_behind_a_writer() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --shared -- tenure run l --shared --wait -- true").exits(0);
    let (gate, reader) = nest(&sandbox, "gate", "l --shared", "l --shared");
    let writer = sandbox.queue_job("l", "", "true");
    gate.open();
    reader.finish().exits(125).says("deadlock");
    writer.finish().exits(0);
}

#[test]
fn a_nested_wait_for_a_slot_that_someone_else_will_free_raises_no_alarm() {
    let sandbox = Sandbox::new();
    let other = sandbox.lease("l").request().shared().acquire().unwrap();
    let job = sandbox.tenure("run l --slots 2 -- tenure run l --slots 2 --wait -- true").start();
    job.wait_to_say("waiting for");
    drop(other);
    job.finish().exits(0);
}

#[test]
fn nested_waits_in_one_order_raise_no_alarm() {
    let sandbox = Sandbox::new();
    let chains = ["a b c", "a c", "b c", "c"].repeat(3);
    let start = |chain: &str| {
        let steps = chain.split(' ').map(|name| format!("tenure run {name} --wait -- "));
        sandbox.shell(&(steps.collect::<String>() + "true")).start()
    };
    let jobs: Vec<_> = chains.into_iter().map(start).collect();
    jobs.into_iter().for_each(|job| _ = job.finish().exits(0));
}

#[test]
fn what_a_finished_job_left_behind_may_wait_for_its_lease() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("({}; tenure run l --wait -- true; echo $? >code) &", gate.script());
    sandbox.job("run l", &script).finish().exits(0);
    let held = sandbox.lease("l").acquire().unwrap();
    gate.open();
    sandbox.wait_for_waiters("l", 1);
    drop(held);
    assert_eq!(sandbox.wait_for_line("code"), "0");
}

#[test]
fn the_library_finds_a_cycle_inside_a_closure_or_under_a_declared_guard() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let nested = lease.request().run(|_| sandbox.lease("l").acquire());
    assert!(matches!(nested, Err(RunError::Work(error)) if error.kind() == ErrorKind::Deadlock));
    let held = lease.acquire().unwrap();
    assert_eq!(refusal(lease.request().under(&held).acquire()), ErrorKind::Deadlock);
}

#[test]
fn a_thread_may_wait_for_a_guard_that_it_has_handed_to_another() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            sandbox.wait_for_waiters("l", 1);
            drop(held);
        });
        let _next = lease.acquire().unwrap();
        assert_eq!(lease.history().unwrap().len(), 1);
    });
}
