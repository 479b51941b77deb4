//! Holding a lease is not doing its work: what satisfies a schedule, and what a health check counts.

use tenure::Every;

use crate::support::{Sandbox, Spawn};

const HOLDS: [&str; 4] = [
    "tenure release l --id $(tenure acquire l --ttl 1h)",
    "tenure run l --shared -- true",
    "tenure run other --also l -- true",
    "tenure run other --also l --every 1h -- true",
];

#[test]
fn only_a_run_that_has_a_schedule_satisfies_one() {
    let plain = [
        "tenure run l -- true",
        "tenure release l --exit-code 0 --id $(tenure acquire l --ttl 1h)",
    ];
    for hold in HOLDS.into_iter().chain(plain) {
        for scheduled in ["run l --every 1h", "once l"] {
            let sandbox = Sandbox::new();
            sandbox.shell(hold).finish().exits(0);
            sandbox.job(scheduled, "echo ran").finish().exits(0).prints("ran\n");
            sandbox.job(scheduled, "echo ran").finish().exits(0).prints("");
        }
    }
}

#[test]
fn no_guard_satisfies_a_schedule_however_it_ends() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    drop(lease.acquire().unwrap());
    lease.acquire().unwrap().release().unwrap();
    assert_eq!(lease.status().unwrap().last_success, None);
    lease.acquire().unwrap().succeed().unwrap();
    assert!(lease.status().unwrap().last_success.is_some());
    assert_eq!(lease.once(Every::Boot, || Ok::<_, ()>(1)).unwrap(), Some(1));
}

#[test]
fn a_hold_passes_no_health_check_and_hides_no_failure() {
    for (hold, outcome) in HOLDS.into_iter().zip(["released", "succeeded", "released", "released"])
    {
        let sandbox = Sandbox::new();
        sandbox.run("run l -- false").exits(1);
        sandbox.shell(hold).finish().exits(0);
        assert_eq!(sandbox.lease("l").history().unwrap()[1].outcome.as_str(), outcome);
        assert_eq!(sandbox.last_outcome("l"), "failed");
        sandbox.run("status l --check -q").exits(1).says("has failed");
        sandbox.run("status l --max-age 1h -q").exits(1).says("never succeeded");
        sandbox.run("run l --retry-after 1h -- true").exits(75);
        let metrics = sandbox.run("status l --prometheus").stdout;
        let succeeded = metrics.lines().find(|line| line.starts_with("tenure_last_run_succeeded{"));
        assert!(succeeded.unwrap().ends_with(" 0"), "{metrics}");
    }
}

#[test]
fn a_release_can_report_a_result() {
    let sandbox = Sandbox::new();
    for (code, outcome, health) in [(3, "failed", 1), (0, "succeeded", 0)] {
        sandbox.run("acquire l --ttl 1h --id a").exits(0);
        sandbox.run(&format!("release l --id a --exit-code {code}")).exits(0);
        assert_eq!(sandbox.last_outcome("l"), outcome);
        assert_eq!(sandbox.status("l")["last_run"]["exit_code"], code);
        sandbox.run("status l --max-age 1h").exits(health);
    }
}

#[test]
fn once_a_lease_has_had_a_scheduled_run_only_those_count() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    sandbox.run("status l --max-age 1h").exits(0);
    sandbox.run("run l --every 1h -- false").exits(1);
    sandbox.run("run l -- true").exits(0);
    sandbox.run("run l --unless true -- true").exits(0);
    sandbox.run("status l --max-age 1h").exits(1).says("had no schedule").says("tenure forget");
    assert!(sandbox.status("l")["last_success"].is_null());

    sandbox.run("forget l").exits(0);
    sandbox.run("run l -- true").exits(0);
    sandbox.run("status l --max-age 1h").exits(0);
}

#[test]
fn force_runs_a_job_that_is_not_due_and_counts() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --every 1h -- false").exits(1);
    for _ in 0..2 {
        sandbox
            .run("run l --every 1h --retry-after 1h --force -- echo ran")
            .exits(0)
            .prints("ran\n");
    }
    sandbox.run("run l --every 1h -- echo ran").exits(0).prints("");
    let status = sandbox.status("l");
    assert_eq!(status["last_success"], status["last_run"]["started"]);
}

#[test]
fn each_holder_of_a_slot_gets_the_lowest_free_number() {
    let sandbox = Sandbox::new();
    let request = sandbox.lease("gpu").request().slots(4.try_into().unwrap());
    let [first, second, third] =
        ["", "mine [slot 1]", "x"].map(|label| request.clone().label(label).acquire().unwrap());
    assert_eq!([&first, &second, &third].map(|guard| guard.slot()), [0, 1, 2].map(Some));
    assert_eq!(sandbox.status("gpu")["holders"][1]["label"], "mine [slot 1]");
    let number = |words| sandbox.job(words, "echo n$TENURE_SLOT").env("TENURE_SLOT", "9").finish();
    number("run gpu --slots 4").exits(0).prints("n3\n");
    drop(second);
    number("run gpu --slots 4").exits(0).prints("n1\n");
    number("run other").exits(0).prints("n\n");
}
