//! Taking a lease from its holders.

use std::time::Duration;

use tenure::{ErrorKind, Loss, Outcome};

use crate::support::{DEADLINE, Sandbox, Spawn, enqueue, is_alive, refusal, served};

const STOLEN: ErrorKind = ErrorKind::Lost(Loss::Stolen);

#[test]
fn a_steal_evicts_all_holders_and_tells_each() {
    let sandbox = Sandbox::new();
    let (lease, gate) = (sandbox.lease("l"), sandbox.gate("gate"));
    let job = sandbox.hold("run l --shared", &gate);
    let guard = lease.request().shared().acquire().unwrap();
    let listener = std::thread::spawn(move || (guard.wait_lost(DEADLINE).unwrap(), guard));
    sandbox.run("acquire l --shared --id far --ttl 1h").exits(0);

    let thief = lease.request().steal().acquire().unwrap();
    assert!(!is_alive(gate.reached()));
    job.finish().exits(75).says("stolen");
    let (loss, guard) = served(listener);
    assert!(loss == Some(Loss::Stolen) && guard.fence() < thief.fence());
    assert_eq!((refusal(guard.renew()), refusal(guard.release())), (STOLEN, STOLEN));
    sandbox.run("renew l --id far").exits(75).says("stolen");
    let outcomes: Vec<_> = lease.history().unwrap().iter().map(|run| run.outcome).collect();
    assert_eq!(outcomes, [Outcome::Stolen; 3]);
    thief.release().unwrap();
}

#[test]
fn a_steal_passes_the_queue_and_leaves_the_waiters_in_it() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let _held = lease.acquire().unwrap();
    let waiters = [i32::MAX, 0].map(|priority| enqueue(&lease, lease.request().priority(priority)));
    let queue = lease.status().unwrap().waiters;
    let thief = lease.request().steal().acquire().unwrap();
    assert_eq!(lease.status().unwrap().waiters, queue);
    drop(thief);
    assert!(waiters.map(|waiter| served(waiter).unwrap().fence()).is_sorted());
}

#[test]
fn the_last_thief_wins() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let thieves = [(); 3].map(|()| lease.request().steal().acquire().unwrap());
    let standing = thieves.map(|thief| thief.release().err().map(|error| error.kind()));
    assert_eq!(standing, [Some(STOLEN), Some(STOLEN), None]);
}

#[test]
fn the_last_thief_wins_while_a_job_is_still_stopping() {
    let sandbox = Sandbox::new();
    let (lease, gate) = (sandbox.lease("l"), sandbox.gate("gate"));
    let job = sandbox.job("run l --grace 1h", &format!("trap '' TERM; {}", gate.script())).start();
    gate.reached();
    let first = sandbox.tenure("run l --steal -- touch ran").start();
    sandbox.wait_for_waiters("l", 1);
    let request = lease.request().steal();
    let second = std::thread::spawn(|| request.acquire());
    first.finish().exits(75).says("a later thief");
    gate.open();
    served(second).unwrap().release().unwrap();
    job.finish().exits(75);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn contradictory_options_are_refused() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    for options in [
        "--steal --wait",
        "--steal --shared",
        "--steal --slots 2",
        "--shared --slots 2",
        "--slots 0",
    ] {
        sandbox.run(&format!("run l {options} -- true")).exits(125);
    }
    assert_eq!(refusal(lease.request().steal().shared().acquire()), ErrorKind::Invalid);
    held.release().unwrap();
}

#[test]
fn a_timeout_and_a_theft_are_different_errors() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let waited = lease.request().timeout(Duration::from_millis(20)).acquire();
    sandbox.run("run l --steal -- true").exits(0);
    assert_eq!((refusal(waited), refusal(held.check())), (ErrorKind::TimedOut, STOLEN));
}

#[test]
fn a_steal_stays_one_whatever_its_timeout_and_cannot_be_a_try() {
    let sandbox = Sandbox::new();
    let (lease, limit) = (sandbox.lease("l"), std::time::Duration::from_secs(20));
    let mut holder = lease.acquire().unwrap();
    for thief in [lease.request().steal().timeout(limit), lease.request().timeout(limit).steal()] {
        let robbed = std::mem::replace(&mut holder, thief.acquire().unwrap());
        assert!(robbed.check().is_err());
    }
    for tried in
        [lease.request().steal().try_acquire(), lease.request().no_wait().steal().acquire()]
    {
        assert_eq!(tried.unwrap_err().kind(), tenure::ErrorKind::Invalid);
    }
    holder.check().unwrap();
}
