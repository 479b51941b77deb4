//! What a watcher sees of deaths, and that it delays nobody.

use rustix::process::Signal;
use tenure::EventKind::{Initial, Queue, Released};
use tenure::{Outcome, State};

use crate::support::{Events, Sandbox, Spawn, wait_until};

#[test]
fn deaths_are_seen_though_nobody_writes_them_down() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    let waiters = [(); 2].map(|()| sandbox.queue_job("l", "", "true"));
    let events = Events::of(sandbox.lease("l").watch());
    assert_eq!(events.expect(Initial).waiters.len(), 2);
    for (waiter, left) in waiters.into_iter().zip([1, 0]) {
        drop(waiter);
        assert_eq!(events.expect(Queue).waiters.len(), left);
    }
    holder.signal(Signal::KILL);
    events.until(|status| status.state == State::Orphaned);
    gate.open();
    assert_eq!(events.expect(Released).last_run.unwrap().outcome, Outcome::Crashed);

    sandbox.run("run l -- true").exits(0);
    events.expect(tenure::EventKind::Granted);
    assert_eq!(events.expect(Released).last_run.unwrap().outcome, Outcome::Succeeded);
}

#[test]
fn holders_that_die_together_are_each_reported() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let holders = ["a", "b", "c"].map(|gate| sandbox.hold("run l --shared", &sandbox.gate(gate)));
    let (pids, watch) = (holders.each_ref().map(|holder| Some(holder.pid())), lease.watch());
    drop(holders);
    wait_until("the jobs to die", || lease.status().unwrap().state == State::Free);
    let events = Events::of(watch);
    events.expect(Initial);
    assert_eq!(pids.map(|_| events.expect(Released).last_run.unwrap().pid), pids);
    assert_eq!(Vec::from_iter(lease.history().unwrap().iter().map(|run| run.pid)), pids);
}

#[test]
fn a_stopped_watcher_delays_nobody_and_then_catches_up() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire().unwrap();
    let watcher = sandbox.tenure("watch").start();
    wait_until("the first line", || !watcher.stdout().is_empty());
    watcher.signal(Signal::STOP);
    drop(held);
    (0..200).for_each(|_| drop(lease.try_acquire().unwrap()));
    sandbox.run("run l -- false").exits(1);
    watcher.signal(Signal::CONT);
    wait_until("the last run", || watcher.stdout().contains(r#""outcome":"failed""#));
    assert_eq!(watcher.stdout().matches(r#""event":"released""#).count(), 202);
}

#[test]
fn a_watcher_whose_store_is_removed_says_so_and_ends() {
    let sandbox = Sandbox::new();
    let watcher = sandbox.tenure("watch l").start();
    wait_until("the first line", || !watcher.stdout().is_empty());
    std::fs::remove_dir_all(&sandbox.store).unwrap();
    watcher.finish().exits(125).says("the store was removed");
}

#[test]
#[cfg(target_os = "linux")]
fn it_follows_more_leases_than_the_system_has_watches_for() {
    let sandbox = Sandbox::new();
    let limited =
        "unshare -Ur sh -c 'echo 3 >/proc/sys/user/max_inotify_watches && exec \"$@\"' sh";
    if sandbox.shell(&format!("{limited} true")).finish().code() != 0 {
        return eprintln!("skipped: the number of watches cannot be limited here");
    }
    let run_all = || (0..8).for_each(|name| drop(sandbox.lease(&name.to_string()).acquire()));
    let count =
        |event: &str| sandbox.read("events").matches(&format!(r#""event":"{event}""#)).count();
    run_all();
    let _watch = sandbox.shell(&format!("exec {limited} tenure watch >events")).start();
    wait_until("the first events", || count("initial") == 8);
    for round in 1..=2 {
        run_all();
        wait_until("every release", || count("released") == 8 * round);
    }
}
