//! Following a lease's changes, through the iterator and the command.

use std::time::Duration;

use tenure::EventKind::{Changed, Granted, Initial, Queue, Released, Value};
use tenure::{Cancel, Outcome, State};

use crate::support::{Events, Sandbox, Spawn, enqueue, served, wait_until};

#[test]
fn a_watch_gives_the_present_state_and_then_each_change() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let events = Events::of(lease.watch());
    assert_eq!(events.expect(Initial).state, State::Free);
    let held = lease.acquire().unwrap();
    assert_eq!(events.expect(Granted).holders[0].fence, held.fence());
    let waiter = enqueue(&lease, lease.request().cancel_on(&cancel));
    assert_eq!(events.expect(Queue).waiters.len(), 1);
    cancel.cancel();
    assert_eq!(events.expect(Queue).waiters, []);
    served(waiter).unwrap_err();
    lease.try_acquire().unwrap_err();
    assert_eq!(events.expect(Changed).busy_skips, 1);
    held.renew_for(Duration::from_secs(3600)).unwrap();
    assert!(events.expect(Changed).holders[0].expires.is_some());
    held.fail().unwrap();
    let status = events.expect(Released);
    assert_eq!((status.state, status.last_run.unwrap().outcome), (State::Free, Outcome::Failed));
}

#[test]
fn every_run_is_seen_once_and_in_order_by_a_quick_watcher_and_a_late_one() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let (quick, late) = (Events::of(lease.watch()), lease.watch());
    let fences: Vec<_> = (0..100).map(|_| lease.acquire().unwrap().fence()).collect();
    for events in [quick, Events::of(late)] {
        events.expect(Initial);
        for fence in &fences {
            assert_eq!(events.expect(Granted).holders.last().unwrap().fence, *fence);
            assert_eq!(events.expect(Released).last_run.unwrap().fence, *fence);
        }
    }
}

#[test]
fn grants_that_come_together_are_reported_one_by_one() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let watch = lease.watch();
    let held = [(); 3].map(|()| lease.request().shared().acquire().unwrap());
    let events = Events::of(watch);
    events.expect(Initial);
    for guard in &held {
        assert_eq!(events.expect(Granted).holders.last().unwrap().fence, guard.fence());
    }
}

#[test]
fn an_expiry_is_seen_though_nobody_acts() {
    let sandbox = Sandbox::new();
    let events = Events::of(sandbox.lease("l").watch());
    sandbox.run("acquire l --id x --ttl 200ms").exits(0);
    assert_eq!(events.until(|status| status.state == State::Expired).holders[0].id, "x");
}

#[test]
fn a_store_watch_sees_leases_come_and_go_whatever_their_names() {
    let sandbox = Sandbox::new();
    drop(sandbox.lease("old").acquire().unwrap());
    let events = Events::of(sandbox.open().watch());
    assert_eq!(events.expect(Initial).name, "old");
    for name in ["new", &"É/".repeat(60), "new"] {
        let lease = sandbox.lease(name);
        drop(lease.acquire().unwrap());
        assert_eq!([events.expect(Granted).name, events.expect(Released).name], [name; 2]);
        lease.forget().unwrap();
        let status = events.expect(Changed);
        assert_eq!((status.name.as_str(), status.last_run), (name, None));
    }
}

#[test]
fn a_new_value_is_announced() {
    let sandbox = Sandbox::new();
    let events = Events::of(sandbox.lease("l").watch());
    sandbox.run("refresh l --lifetime 1h -- echo secret").exits(0);
    assert!(std::iter::repeat_with(|| events.next()).any(|event| event.kind == Value));
}

#[test]
fn the_command_prints_a_line_of_json_for_each_change_and_never_a_value() {
    let sandbox = Sandbox::new();
    let watcher = sandbox.tenure("watch l").start();
    wait_until("the first line", || watcher.stdout().ends_with('\n'));
    sandbox.run("run other -- true").exits(0);
    sandbox.run("refresh l --lifetime 1h -- echo secret").exits(0);
    wait_until("the value", || watcher.stdout().contains(r#""event":"value""#));
    let output = watcher.stdout();
    let lines = output.lines().map(|line| serde_json::from_str(line).unwrap());
    let kinds = lines.map(|line: serde_json::Value| format!("{} {}", line["name"], line["event"]));
    let mut kinds: Vec<_> = kinds.map(|kind| kind.replace('"', "")).collect();
    kinds.sort();
    assert_eq!(kinds, ["l granted", "l initial", "l released", "l value"]);
    assert!(!output.contains("secret") && watcher.stderr().is_empty());
}
