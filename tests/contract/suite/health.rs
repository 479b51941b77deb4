//! What `status` says of schedules, and `status --check`. The margins are tested beside their code.

use std::time::Duration;

use tenure::{Problem, Timestamp};

use crate::support::{Sandbox, Spawn, wait_until};

fn next_due(sandbox: &Sandbox, name: &str) -> Timestamp {
    sandbox.status(name)["next_due"].as_str().unwrap().parse().unwrap()
}

#[test]
fn a_new_cron_expression_waits_for_its_time_in_the_zone_of_its_caller() {
    let sandbox = Sandbox::new();
    let call = |every: &str, (variable, zone): (&str, &str)| {
        let mut call = sandbox.tenure("run l -q --every");
        call.args([every, "--", "echo", "ran"]).env("TZ", "WEST5").env(variable, zone).finish()
    };
    call("* * * * *", ("TZ", "EAST-9")).exits(0).prints("ran\n");
    for variable in ["TZ", "CRON_TZ"] {
        call("daily", (variable, "Nowhere/Land")).exits(125).says("Nowhere/Land").says(variable);
    }
    call("30 3 29 2 *", ("TZ", "EAST-9"))
        .exits(0)
        .prints("")
        .says("will first run at")
        .says("-02-29 03:30:00");
    assert_eq!(call("30 3 29 2 *", ("CRON_TZ", "EAST-9")).exits(0).prints("").stderr, "");
    let status = sandbox.tenure("status l --json").env("TZ", "WEST5").finish().exits(0).json();
    assert_eq!(status["schedule"]["every"], "30 3 29 2 *");
    assert!(status["next_due"].as_str().unwrap().ends_with("-02-28T18:30:00Z"), "{status}");
    assert!(sandbox.run("status l").stdout.contains("it is not due for another"));
    call("30 3 29 2 *", ("CRON_TZ", "EAST-3")).exits(0).prints("").says("has a new schedule");
}

#[test]
fn the_kept_schedule_follows_a_call_that_is_not_due_and_outlasts_one_with_none() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --every 1h -- true").exits(0);
    let first = next_due(&sandbox, "l");
    sandbox.run("run l --every 2h -- false").exits(0);
    sandbox.run("run l -- true").exits(0);
    assert_eq!(sandbox.status("l")["schedule"]["every"], "2h");
    assert_eq!(next_due(&sandbox, "l"), first + Duration::from_secs(3600));
}

#[test]
fn a_backoff_puts_the_next_call_off_even_with_no_schedule() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --retry-after 1h -- false").exits(1);
    let status = sandbox.lease("l").status().unwrap();
    assert_eq!(
        status.next_due,
        Some(status.last_run.unwrap().finished + Duration::from_secs(3600))
    );
    assert!(sandbox.run("status l").stdout.contains("backing off after a failure"));
}

#[test]
fn status_shows_when_a_value_expires() {
    let sandbox = Sandbox::new();
    sandbox.run("refresh l --lifetime 1h -- echo token").exits(0);
    let status = sandbox.lease("l").status().unwrap();
    assert_eq!(
        status.value_expires,
        status.value_obtained.map(|it| it + Duration::from_secs(3600))
    );
    assert!(sandbox.run("status l").stdout.contains("value expires"));
}

#[test]
fn check_names_a_failure_until_a_run_that_counts_succeeds() {
    let sandbox = Sandbox::new();
    sandbox.run("status --check").exits(1).says("missing or has no leases");
    sandbox.run("status typo --check").exits(1).says("never been used");
    sandbox.run("run plain -- false").exits(1);
    sandbox.job("run l --every 1h", "exit 3").finish().exits(3);
    sandbox.run("run l -- true").exits(0);
    let checked = sandbox.run("status --check -q").exits(1).prints("");
    checked.says("'l' has failed: its last run failed (exit 3)").says("'plain' has failed");
    assert!(sandbox.run("status").stdout.contains("it has failed"));
    sandbox.run("run plain -- true").exits(0);
    sandbox.run("run l --every 1h -- true").exits(0);
    assert_eq!(sandbox.run("status --check -q").exits(0).stderr, "");
}

#[test]
fn check_names_an_overdue_job_unless_it_is_disabled() {
    let sandbox = Sandbox::new();
    sandbox.run("run booted --every boot -- true").exits(0);
    sandbox.run("run l --every 10ms -- true").exits(0);
    wait_until("it to be overdue", || sandbox.run("status --check").code() == 1);
    sandbox.run("status --check").says("'l' is overdue");
    sandbox.run("disable l").exits(0);
    sandbox.run("status --check").exits(0);
}

#[test]
fn check_names_an_expired_holder_even_beside_a_sound_one() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let _sound = lease.request().shared().acquire().unwrap();
    let _late = lease.request().shared().ttl(Duration::from_millis(1)).acquire().unwrap();
    wait_until("the expiry", || lease.status().unwrap().problems == [Problem::Expired]);
    sandbox.run("status l --check").exits(1).says("'l' has expired");
}

#[test]
fn a_job_that_outlasts_its_period_is_reported_even_with_quiet() {
    let sandbox = Sandbox::new();
    let _slow = sandbox.hold("run slow --every 50ms", &sandbox.gate("slow"));
    let _usual = sandbox.hold("run usual --every 1h", &sandbox.gate("usual"));
    wait_until("the report", || {
        let refused = sandbox.run("run slow --every 50ms -q -- true").exits(75);
        refused.stderr.contains("has run for longer than its period (50ms)")
    });
    assert_eq!(sandbox.run("run usual --every 1h -q -- true").exits(75).stderr, "");
}

#[test]
fn a_pause_hides_no_failure() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\nb\nc\n");
    let call = || {
        sandbox
            .job(
                "sweep l --items items --chunk 1 --budget 1ms",
                "sleep 0.01; test -e go || exit 255",
            )
            .finish()
    };
    call().exits(255);
    sandbox.write("go", "");
    call().exits(0);
    assert_eq!(sandbox.last_outcome("l"), "paused");
    sandbox.run("status --check").exits(1).says("has failed");
}
