//! `tenure disable` and `tenure enable`.

use std::time::Duration;

use tenure::{ErrorKind, EventKind};

use crate::support::{Sandbox, Spawn, wait_until};

#[test]
fn every_kind_of_caller_is_told_the_reason_until_it_is_enabled() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\n");
    sandbox.run("disable l --reason repairs").exits(0).says("never been used");
    for call in [
        "run l -- true",
        "run l --force --every daily -- true",
        "run l --shared -- true",
        "run l --steal -- true",
        "run other --also l -- true",
        "once l --wait=10ms -- true",
        "sweep l --items items -- true",
        "acquire l --ttl 1m --id disabled",
        "forget l",
    ] {
        sandbox.run(call).exits(75).says("disabled until further notice: repairs");
    }
    let status = sandbox.status("l");
    assert_eq!(status["disabled"]["reason"], "repairs");
    assert!(status["next_due"].is_null() && status["last_run"].is_null(), "{status}");
    sandbox.run("enable l").exits(0).says("no longer disabled until further notice: repairs");
    sandbox.run("enable l").exits(0).says("was not disabled");
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn a_running_job_goes_on_and_the_queue_waits_for_enable() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let running = sandbox.hold("run l", &gate);
    let waiter = sandbox.job("run l --wait", "[ -e enabled ]").start();
    sandbox.wait_for_waiters("l", 1);
    sandbox.run("disable l").exits(0);
    sandbox.run("run l --steal -- true").exits(75);
    gate.open();
    running.finish().exits(0);
    wait_until("the waiter to be told", || waiter.stderr().contains("waiting for"));
    assert_eq!(sandbox.lease("l").status().unwrap().waiters.len(), 1);
    sandbox.write("enabled", "");
    sandbox.run("enable l").exits(0);
    waiter.finish().exits(0);
}

#[test]
fn a_request_that_has_gathered_the_lease_does_not_begin_once_it_is_disabled() {
    let sandbox = Sandbox::new();
    let other = sandbox.lease("b").acquire().unwrap();
    let waiter = sandbox.job("run a --also b --wait", "[ -e enabled ]").start();
    sandbox.wait_for_waiters("b", 1);
    sandbox.run("disable a").exits(0);
    drop(other);
    sandbox.wait_for_waiters("a", 1);
    sandbox.write("enabled", "");
    sandbox.run("enable a").exits(0);
    waiter.finish().exits(0);
}

#[test]
fn a_steal_that_is_disabled_while_it_stops_a_job_is_told_the_reason() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let job = sandbox.job("run b --grace 1h", &format!("trap '' TERM; {}", gate.script())).start();
    gate.reached();
    let thief = sandbox.tenure("run a --also b --steal -- touch ran").start();
    sandbox.wait_for_waiters("b", 1);
    sandbox.run("disable a --reason repairs").exits(0);
    gate.open();
    thief.finish().exits(75).says("disabled until further notice: repairs");
    job.finish().exits(75);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_disable_ends_by_itself_and_lets_the_waiter_in() {
    let sandbox = Sandbox::new();
    sandbox.run("disable l --for 1h --reason long").exits(0);
    let status = sandbox.status("l");
    assert!(status["next_due"].is_string() && status["next_due"] == status["disabled"]["until"]);
    let waiter = sandbox.tenure("run l --wait=20s -- true").start();
    sandbox.wait_for_waiters("l", 1);
    sandbox.run("disable l --for 1s --reason brief").exits(0);
    sandbox.run("enable l --reason long").exits(0);
    waiter.finish().exits(0);
    assert!(sandbox.status("l")["disabled"].is_null());
}

#[test]
fn release_by_force_stops_the_job_and_leaves_the_lease_disabled() {
    let sandbox = Sandbox::new();
    let running = sandbox.hold("run l", &sandbox.gate("gate"));
    sandbox.run("disable l").exits(0);
    sandbox.run("release l --force").exits(0);
    running.finish().exits(75);
    sandbox.run("run l -- true").exits(75).says("disabled");
}

#[test]
fn a_watch_hears_of_a_disable_and_bad_ones_are_refused() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    for bad in
        [lease.disable(Some(Duration::ZERO), None), lease.disable(None, Some(&"x".repeat(1025)))]
    {
        assert_eq!(bad.unwrap_err().kind(), ErrorKind::Invalid);
    }
    let mut watch = lease.watch().unwrap().skip(1);
    lease.disable(Some(Duration::MAX), None).unwrap();
    let event = watch.next().unwrap().unwrap();
    assert!(event.kind == EventKind::Changed && event.status.disabled.is_some());
}

#[test]
fn each_reason_is_a_hold_of_its_own_and_the_later_end_stands() {
    let sandbox = Sandbox::new();
    let holds = |name| sandbox.lease(name).status().unwrap().holds;
    sandbox.run("disable a b --reason disk").exits(0);
    sandbox.run("disable a b --reason deploy --for 2h").exits(0);
    let before = holds("a");
    sandbox.run("disable a --reason disk --for 1ms").exits(0);
    sandbox.run("disable a --reason deploy --for 1ms").exits(0);
    sandbox.run("disable a --for 1ms").exits(0);
    wait_until("the brief hold to end", || holds("a") == before);
    sandbox.run("run a -- true").exits(75).says("disk").says("deploy");
    sandbox.run("enable a --reason typo").exits(0).says("no hold with that reason");
    sandbox
        .run("enable a --reason deploy")
        .exits(0)
        .says("still disabled until further notice: disk");
    sandbox.run("run a -- true").exits(75);
    sandbox.run("enable a b").exits(0).says("'a' is no longer").says("deploy");
    assert!(holds("a").is_empty() && holds("b").is_empty());
    sandbox.tenure("disable c").arg("").finish().exits(125);
    assert!(holds("c").is_empty());
}

#[test]
fn disable_with_wait_returns_when_the_running_jobs_have_ended() {
    let sandbox = Sandbox::new();
    let gates = ["a", "b"].map(|name| sandbox.gate(&format!("gate-{name}")));
    let job = |name: &str, gate: &crate::support::Gate| {
        let job = sandbox
            .job(&format!("run {name}"), &format!("{}; echo {name} >>ended", gate.script()))
            .start();
        gate.reached();
        job
    };
    let _jobs = [job("a", &gates[0]), job("b", &gates[1])];
    sandbox.run("disable a --wait=10ms").exits(75).says("held by");
    let disable = sandbox.tenure("disable a b --wait").start();
    wait_until("both to be disabled", || !sandbox.status("b")["disabled"].is_null());
    gates.iter().for_each(|gate| gate.open());
    disable.finish().exits(0);
    assert_eq!(sandbox.read("ended").lines().count(), 2);
    sandbox.run("run c -- tenure disable c --wait").exits(0);
}

#[test]
fn a_hold_with_no_reason_is_named_when_it_is_lifted_and_a_blank_reason_is_none() {
    let sandbox = Sandbox::new();
    sandbox.run("disable l").exits(0);
    sandbox.run("enable l").exits(0).says("no longer disabled until further notice");
    sandbox.run("disable l --reason repairs").exits(0);
    for words in ["disable l --reason=", "enable l --reason="] {
        sandbox.run(words).exits(0);
    }
    assert_eq!(sandbox.status("l")["holds"].as_array().unwrap().len(), 1);
}

#[test]
fn a_limit_after_wait_and_a_space_is_no_name() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let _job = sandbox.hold("run l", &gate);
    for limit in ["10ms", "0.01"] {
        sandbox.run(&format!("disable l --wait {limit}")).exits(75);
    }
    assert_eq!(sandbox.open().leases().unwrap().count(), 1);
}
