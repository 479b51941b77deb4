//! Waiters that die, freeze or give up, and holders that die under them.

use std::fs::File;
use std::time::Duration;

use rustix::process::Signal;
use tenure::{Cancel, Lease, Outcome};

use crate::support::{Process, Sandbox, Spawn, enqueue, served, wait_until};

/// Waiting jobs that each write their number to `order`.
fn queue<const N: usize>(sandbox: &Sandbox, options: &str) -> [Process; N] {
    std::array::from_fn(|n| sandbox.queue_job("l", options, &format!("printf {n} >>order")))
}

/// Stops a process at a moment when it is not in the middle of changing a record.
fn freeze(sandbox: &Sandbox, process: &Process) {
    let is_unlocked = |lease: Lease| {
        let record = File::open(sandbox.lease_folder(lease.name()).join("record.json")).unwrap();
        record.try_lock().is_ok() && record.unlock().is_ok()
    };
    wait_until("a good moment to freeze", || {
        process.signal(Signal::CONT);
        let is_stopped = || {
            let mut ps = sandbox.command("ps");
            ps.args(["-o", "stat=", "-p", &process.pid().to_string()]).finish().stdout.contains('T')
        };
        std::thread::sleep(Duration::from_millis(1));
        process.signal(Signal::STOP);
        wait_until("a process to stop", is_stopped);
        sandbox.open().leases().unwrap().all(is_unlocked)
    });
}

#[test]
fn a_dead_waiter_is_skipped_and_not_listed() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let [dead, also_dead, first, third_dead, second] = queue(&sandbox, "");
    drop([dead, also_dead, third_dead]);
    let listed: Vec<_> = lease.status().unwrap().waiters.iter().map(|waiter| waiter.pid).collect();
    assert_eq!(listed, [first.pid(), second.pid()]);
    drop(held);
    second.finish().exits(0);
    assert_eq!(sandbox.read("order"), "24");
}

#[test]
fn a_frozen_waiter_is_passed_over_and_keeps_its_place() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let [frozen] = queue(&sandbox, "");
    let next = enqueue(&lease, lease.request());
    let last = sandbox.queue_job("l", "", "printf last >>order");
    freeze(&sandbox, &frozen);
    drop(held);
    let next = served(next).unwrap();
    frozen.signal(Signal::CONT);
    assert_eq!(lease.status().unwrap().waiters[0].pid, frozen.pid());
    drop(next);
    frozen.finish().exits(0);
    last.finish().exits(0);
    assert_eq!(sandbox.read("order").len(), 5);
}

#[test]
fn a_row_of_frozen_waiters_is_passed_over() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let frozen: [_; 5] = queue(&sandbox, "");
    let awake = enqueue(&lease, lease.request());
    frozen.iter().for_each(|waiter| freeze(&sandbox, waiter));
    drop(held);
    drop(served(awake).unwrap());
    sandbox.run("run l -- true").exits(0);
    frozen.iter().for_each(|waiter| waiter.signal(Signal::CONT));
    frozen.into_iter().for_each(|waiter| _ = waiter.finish().exits(0));
}

#[test]
fn a_crowd_of_readers_gets_in_together_though_those_called_first_are_frozen() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let frozen: [_; 6] = queue(&sandbox, "--shared");
    let awake = [(); 20].map(|()| enqueue(&lease, lease.request().shared()));
    frozen.iter().for_each(|waiter| freeze(&sandbox, waiter));
    drop(held);
    let _guards = awake.map(|reader| served(reader).unwrap());
    let status = lease.status().unwrap();
    assert_eq!((status.holders.len(), status.waiters.len()), (20, 6));
}

#[test]
fn frozen_lookouts_are_replaced_at_a_hand_over_so_that_a_crash_is_noticed() {
    let sandbox = Sandbox::new();
    let (lease, gate) = (sandbox.lease("l"), sandbox.gate("gate"));
    let held = lease.acquire().unwrap();
    let next = sandbox.queue_job("l", "", &gate.script());
    let frozen: [_; 2] = queue(&sandbox, "");
    let awake = enqueue(&lease, lease.request());
    frozen.iter().for_each(|waiter| freeze(&sandbox, waiter));
    drop(held);
    gate.reached();
    next.signal_group(Signal::KILL);
    assert_eq!(served(awake).unwrap().previous().unwrap().outcome, Outcome::Crashed);
}

#[test]
fn the_next_waiter_is_served_whatever_befalls_the_one_whose_turn_it_is() {
    for fate in [Some(Signal::KILL), Some(Signal::TERM), None] {
        let sandbox = Sandbox::new();
        let lease = sandbox.lease("l");
        let held = lease.acquire().unwrap();
        let [unlucky] = queue(&sandbox, "");
        let next = enqueue(&lease, lease.request());
        // Frozen, it has been called and cannot yet have answered.
        freeze(&sandbox, &unlucky);
        drop(held);
        if let Some(signal) = fate {
            unlucky.signal(signal);
            unlucky.signal(Signal::CONT);
        }
        drop(served(next).unwrap());
        assert_eq!(sandbox.read("order"), "");
    }
}

#[test]
fn a_waiter_that_gives_up_as_its_turn_comes_passes_it_on() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    for _ in 0..30 {
        let (held, cancel) = (lease.acquire().unwrap(), Cancel::new());
        let quitter = enqueue(&lease, lease.request().cancel_on(&cancel));
        let next = enqueue(&lease, lease.request());
        drop(held);
        cancel.cancel();
        drop(served(quitter));
        served(next).unwrap().release().unwrap();
    }
}

#[test]
fn a_waiter_notices_the_deaths_of_those_who_stepped_in_front_of_it() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let patient = enqueue(&lease, lease.request());
    let urgent: [_; 2] = queue(&sandbox, "--priority 1");
    urgent.iter().for_each(|waiter| freeze(&sandbox, waiter));
    drop(held);
    drop(urgent);
    served(patient).unwrap().release().unwrap();
}

#[test]
fn a_holders_death_wakes_the_queue_even_if_the_lookouts_die_with_it() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let holder = sandbox.hold("run l", &sandbox.gate("gate"));
    let doomed: [_; 3] = queue(&sandbox, "");
    let last = enqueue(&lease, lease.request());
    doomed.iter().for_each(|waiter| freeze(&sandbox, waiter));
    drop((holder, doomed));
    assert_eq!(served(last).unwrap().previous().unwrap().outcome, Outcome::Crashed);
}

#[test]
fn a_frozen_request_loses_the_leases_that_it_had_gathered_and_gathers_them_again() {
    let sandbox = Sandbox::new();
    let (a, b) = (sandbox.lease("a"), sandbox.lease("b"));
    let held = b.acquire().unwrap();
    let job = sandbox.queue_job("b", "--also a", "echo $TENURE_FENCE");
    freeze(&sandbox, &job);
    let taken = a.request().timeout(Duration::from_secs(25)).acquire().unwrap();
    job.signal(Signal::CONT);
    sandbox.wait_for_waiters("a", 1);
    drop((held, taken));
    job.finish().exits(0);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_task_notices_a_holders_death() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("run l", &sandbox.gate("gate"));
    let request = sandbox.lease("l").request().timeout(crate::support::DEADLINE);
    let waiter = tokio::spawn(request.acquire_async());
    tokio::task::yield_now().await;
    drop(holder);
    let guard = tokio::time::timeout(crate::support::PROMPTLY, waiter).await.unwrap();
    assert_eq!(guard.unwrap().unwrap().previous().unwrap().outcome, Outcome::Crashed);
}
