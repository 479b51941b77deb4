//! `tenure acquire`, `renew` and `release`.

use serde_json::json;
use tenure::{Action, ErrorKind, Loss, State};

use crate::support::{Sandbox, Spawn, is_alive, wait_until};

/// The TTL of the claim on `l`, to the nearest second, if it has not been renewed since its grant.
fn ttl(sandbox: &Sandbox) -> f64 {
    let claim = &sandbox.lease("l").status().unwrap().holders[0];
    claim.expires.unwrap().duration_since(claim.since).as_secs_f64().round()
}

fn acquire_and_expire(sandbox: &Sandbox) {
    sandbox.run("acquire l --id a --ttl 1ms").exits(0);
    wait_until("the TTL", || sandbox.lease("l").status().unwrap().state == State::Expired);
}

#[test]
fn a_claim_outlives_its_process_and_is_released_by_the_id_that_it_printed() {
    let sandbox = Sandbox::new();
    let id = sandbox.run("acquire l --ttl 1h").exits(0).stdout;
    let holder = &sandbox.status("l")["holders"][0];
    assert_eq!((&holder["id"], &holder["pid"]), (&json!(id.trim()), &json!(null)));
    sandbox.run("run l -- true").exits(75).says(id.trim());
    sandbox.run("acquire l --ttl 1h").exits(75).prints("");
    for action in ["renew", "release"] {
        let done = sandbox.tenure(action).args(["l", "--id", &id]).finish().exits(0).prints("");
        assert_eq!(done.stderr, "");
    }
    assert_eq!(sandbox.status("l")["state"], "free");
    sandbox.run(&format!("release l --id {id}")).exits(75);
}

#[test]
fn the_librarys_default_ttl_is_ten_seconds() {
    let sandbox = Sandbox::new();
    sandbox.lease("l").request().acquire_detached(None).unwrap();
    assert_eq!(ttl(&sandbox), 10.0);
}

#[test]
fn json_gives_the_action_the_id_and_the_fence() {
    let sandbox = Sandbox::new();
    let acquire = |id| sandbox.run(&format!("acquire l --json --ttl 1h --id {id}"));
    let claimed = acquire("a").exits(0).json();
    let fence = claimed["fence"].as_u64().unwrap();
    assert_eq!(claimed, json!({ "action": "claim", "id": "a", "fence": fence }));
    assert_eq!(
        acquire("a").exits(0).json(),
        json!({ "action": "proceed", "id": "a", "fence": fence })
    );
    assert_eq!(
        acquire("b").exits(75).json(),
        json!({ "action": "defer", "id": "b", "fence": null })
    );
}

#[test]
fn its_own_id_proceeds_past_the_queue_and_restarts_the_ttl() {
    let sandbox = Sandbox::new();
    acquire_and_expire(&sandbox);
    let proceed = || sandbox.run("acquire l --id a --ttl 1h --json").exits(0).json();
    assert_eq!(proceed()["action"], "proceed");
    let waiter = sandbox.tenure("acquire l --ttl 1h --id b --wait").start();
    sandbox.wait_for_waiters("l", 1);
    assert_eq!(proceed()["action"], "proceed");
    sandbox.run("release l --id a").exits(0);
    waiter.finish().exits(0).prints("b\n");
}

#[test]
fn renew_keeps_the_ttl_unless_given_another() {
    let sandbox = Sandbox::new();
    sandbox.run("acquire l --id a --ttl 1h").exits(0);
    sandbox.run("renew l --id a").exits(0);
    assert!((3600.0..7200.0).contains(&ttl(&sandbox)));
    sandbox.run("renew l --id a --ttl 2h").exits(0);
    assert!(ttl(&sandbox) >= 7200.0);
}

#[test]
fn an_expired_claim_that_nobody_took_can_be_renewed_or_released() {
    for (action, state) in [("renew l --id a --ttl 1h", "held"), ("release l --id a", "free")] {
        let sandbox = Sandbox::new();
        acquire_and_expire(&sandbox);
        sandbox.run(action).exits(0);
        assert_eq!(sandbox.status("l")["state"], state);
    }
}

#[test]
fn a_claim_that_was_taken_over_is_refused_and_changes_nothing() {
    let sandbox = Sandbox::new();
    acquire_and_expire(&sandbox);
    sandbox.run("acquire l --id b --ttl 1h").exits(0);
    sandbox.run("renew l --id a --ttl 1ms").exits(75).says("TTL ran out");
    sandbox.run("release l --id a").exits(75).says("no longer yours");
    sandbox.run("release l --id a --busy-exit 3").exits(3);
    assert_eq!(sandbox.status("l")["holders"][0]["id"], "b");
    assert_eq!((ttl(&sandbox), sandbox.last_outcome("l")), (3600.0, "expired"));
}

#[test]
fn a_waiter_takes_over_at_the_ttl() {
    let sandbox = Sandbox::new();
    sandbox.run("acquire l --id a --ttl 1h").exits(0);
    let waiter = sandbox.job("run l --wait", "echo $TENURE_PREVIOUS").start();
    sandbox.wait_for_waiters("l", 1);
    sandbox.run("renew l --id a --ttl 50ms").exits(0);
    waiter.finish().exits(0).prints("expired\n");
}

#[test]
fn a_fence_tells_two_grants_under_one_id_apart() {
    let sandbox = Sandbox::new();
    let acquire = || sandbox.run("acquire l --id a --ttl 1h --json").json()["fence"].clone();
    let old = acquire();
    sandbox.run("release l --id a").exits(0);
    let new = acquire();
    for action in ["renew", "release"] {
        sandbox.run(&format!("{action} l --id a --fence {old}")).exits(75);
        sandbox.run(&format!("{action} l --id a --fence {new}")).exits(0);
    }
}

#[test]
fn force_evicts_a_claim_stops_a_job_and_is_content_with_a_free_lease() {
    let sandbox = Sandbox::new();
    sandbox.run("release l --force").exits(0);
    sandbox.run("acquire l --id a --ttl 1h").exits(0);
    sandbox.run("release l --force").exits(0);
    sandbox.run("renew l --id a").exits(75).says("force");

    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    sandbox.run("release l --force").exits(0);
    assert!(!is_alive(gate.reached()));
    holder.finish().exits(75);
    assert_eq!(sandbox.status("l")["state"], "free");
}

#[test]
fn a_jobs_id_neither_acquires_nor_releases_its_lease() {
    let sandbox = Sandbox::new();
    let script = "tenure acquire l --ttl 1h --id $TENURE_CLAIM; echo $?
        tenure release l --id $TENURE_CLAIM; echo $?";
    sandbox.job("run l", script).finish().exits(0).prints("75\n125\n");
}

#[test]
fn the_library_and_the_command_share_claims() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let receipt = lease.request().acquire_detached(Some(" a ")).unwrap();
    assert_eq!((receipt.action, receipt.id.as_str()), (Action::Claim, "a"));
    let claim = lease.detached("a").unwrap().fence(receipt.fence);
    claim.renew().unwrap();
    sandbox.run("release l --id a").exits(0);
    assert_eq!(claim.renew().unwrap_err().kind(), ErrorKind::Lost(Loss::Gone));
}

#[test]
fn an_id_that_shares_the_lease_gets_it_alone_only_when_the_others_have_gone() {
    let sandbox = Sandbox::new();
    let acquire = |words: &str| sandbox.tenure(&format!("acquire l --ttl 1h --json --id {words}"));
    let last =
        ["a", "b"].map(|id| acquire(&format!("{id} --shared")).finish().exits(0).json())[1].clone();
    acquire("a").finish().exits(75).says("id b");
    acquire("a --slots 1").finish().exits(75);
    let writer = sandbox.queue_job("l", "", "true");
    let alone = acquire("a --wait").start();
    sandbox.wait_for_waiters("l", 2);
    // It would wait for a, which waits for it.
    acquire("b --wait").finish().exits(75);
    sandbox.run("release l --id b").exits(0);
    assert!(alone.finish().exits(0).json()["fence"].as_u64() > last["fence"].as_u64());
    let holders = sandbox.lease("l").status().unwrap().holders;
    assert_eq!(holders.iter().map(|it| it.mode).collect::<Vec<_>>(), [tenure::Mode::Exclusive]);
    sandbox.run("release l --id a").exits(0);
    writer.finish().exits(0);
}

#[test]
fn an_id_that_shares_the_lease_evicts_the_others_by_stealing() {
    let sandbox = Sandbox::new();
    for words in ["a --shared", "b --shared", "a --steal"] {
        sandbox.run(&format!("acquire l --ttl 1h --id {words}")).exits(0);
    }
    sandbox.run("renew l --id b").exits(75).says("stolen");
    sandbox.run("acquire l --ttl 1h --shared").exits(75).says("id a");
}

#[test]
fn a_pid_needs_a_store_in_a_folder() {
    let sandbox = Sandbox::new();
    let done = sandbox.shell("tenure acquire l --pid $$").finish();
    done.exits(if sandbox.is_remote() { 125 } else { 0 });
}
