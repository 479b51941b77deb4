//! `tenure acquire --pid`.

use rustix::process::Signal;
use tenure::{ErrorKind, EventKind};

use crate::support::{Events, Sandbox, Spawn, enqueue, refusal, served};

#[test]
fn a_claim_lasts_as_long_as_its_process_and_its_death_wakes_a_waiter() {
    let sandbox = Sandbox::new();
    let (gate, lease) = (sandbox.gate("gate"), sandbox.lease("l"));
    let script =
        sandbox.shell(&format!("id=$(tenure acquire l --pid $$); {}", gate.script())).start();
    let shell = gate.reached();
    let holder = &lease.status().unwrap().holders[0];
    assert_eq!((holder.pid, holder.expires), (Some(shell), None));
    sandbox.run("run l -- true").exits(75).says(&format!("pid {shell}"));
    let waiter = enqueue(&lease, lease.request());
    script.signal(Signal::KILL);
    assert_eq!(served(waiter).unwrap().previous().unwrap().outcome.as_str(), "crashed");
}

#[test]
fn a_watcher_sees_the_death_and_a_live_owner_can_release() {
    let sandbox = Sandbox::new();
    let (gate, lease) = (sandbox.gate("gate"), sandbox.lease("l"));
    let steps =
        "tenure acquire l --pid $$ --id a && tenure release l --id a && tenure acquire l --pid $$";
    let _script = sandbox.shell(&format!("{steps} && {{ {}; }}", gate.script())).start();
    gate.reached();
    let events = Events::of(lease.watch());
    events.expect(EventKind::Initial);
    gate.open();
    assert!(events.expect(EventKind::Released).holders.is_empty());
}

#[test]
fn a_process_that_is_not_there_owns_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run("acquire l --pid 4294967295").exits(125).says("no process");
    let guard = sandbox.lease("l").request().owner(std::process::id()).acquire();
    assert_eq!(refusal(guard), ErrorKind::Invalid);
}

#[test]
fn another_live_process_is_a_rival_even_under_the_same_id() {
    let sandbox = Sandbox::new();
    let own = format!("acquire l --id job --pid {}", std::process::id());
    sandbox.run(&own).exits(0);
    sandbox.shell("tenure acquire l --id job --pid $$").finish().exits(75);
    sandbox.run(&own).exits(0);
}
