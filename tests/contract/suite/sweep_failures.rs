//! Cycles in which items fail: a few, or too many.

use std::time::Duration;

use tenure::{AllowedFailures, Every, Outcome, SweepState};

use crate::support::{INTERRUPTED, Sandbox, Spawn};

const ITEMS: &str = "a b c d e";

/// Fails for the items in the file `down`, and waits at the gate for those in `slow`.
fn script(sandbox: &Sandbox) -> String {
    let gate = sandbox.gate("gate").script();
    format!("if grep -qs $1 slow; then {gate}; fi; ! grep -qs $1 down")
}

/// Sweeps while the items in `down` fail, and returns the items that ran.
#[track_caller]
fn sweep(sandbox: &Sandbox, options: &str, down: &str, code: i32) -> String {
    sandbox.write("down", down);
    sandbox.sweep(options, ITEMS, &script(sandbox)).finish().exits(code);
    sandbox.take_log()
}

fn outcome(sandbox: &Sandbox) -> Outcome {
    sandbox.lease("l").status().unwrap().last_run.unwrap().outcome
}

#[test]
fn a_few_failures_complete_the_cycle_and_use_up_the_period() {
    let sandbox = Sandbox::new();
    sweep(&sandbox, "--every 1h", "b", 123);
    assert_eq!(outcome(&sandbox), Outcome::Partial);
    sandbox.run("status l --max-age 1h").exits(0);
    assert_eq!(sweep(&sandbox, "--every 1h", "", 0), "");
}

#[test]
fn after_too_many_failures_the_same_period_does_only_what_is_not_done() {
    let sandbox = Sandbox::new();
    sandbox.write("down", "b c d e");
    let outage = sandbox.sweep("--every 1h", ITEMS, &script(&sandbox)).finish();
    outage.exits(123).says("4 of 5 items failed, which is too many");
    sandbox.take_log();
    assert_eq!(outcome(&sandbox), Outcome::Failed);
    assert_eq!(sandbox.progress(), "failed 5/5, 4 failed");
    sandbox.run("status l --failed").prints("b\nc\nd\ne\n");
    sandbox.run("status l --max-age 1h").exits(1);
    sandbox.run("sweep l --items items --every 1h --retry-after 1h -- true").exits(75);

    assert_eq!(sweep(&sandbox, "--every 1h", "c e", 123), "b,c,d,e");
    assert_eq!(sandbox.progress(), "failed 5/5, 2 failed");
    // One failure of two tries is allowed, because it is one of five items.
    assert_eq!(sweep(&sandbox, "--every 1h", "e", 123), "c,e");
    assert_eq!(sandbox.progress(), "completed 5/5, 1 failed");
    sandbox.run("status l --max-age 1h").exits(0);
    assert_eq!(sweep(&sandbox, "--every 1h", "", 0), "");
}

#[test]
fn a_failed_cycle_is_done_whole_outside_its_period_or_when_asked() {
    for options in ["", "--every 1ms", "--every 1h --restart", "--every 1h --force"] {
        let sandbox = Sandbox::new();
        sweep(&sandbox, "--every 1h", "b c", 123);
        assert_eq!(sweep(&sandbox, options, "", 0), "a,b,c,d,e", "{options}");
    }
}

#[test]
fn a_retry_that_is_interrupted_is_still_a_retry() {
    for (options, rest) in
        [("--every boot", "c,d"), ("--every 1ms", "a,b,c,d,e"), ("", "a,b,c,d,e")]
    {
        let sandbox = Sandbox::new();
        sweep(&sandbox, "--every boot", "b c d", 123);
        sandbox.write("down", "");
        sandbox.write("slow", "c");
        let retry = sandbox.sweep("--every boot", ITEMS, &script(&sandbox)).start();
        sandbox.gate("gate").reached();
        retry.interrupt();
        retry.finish().exits(INTERRUPTED);
        assert_eq!(sandbox.take_log(), "b,c");
        sandbox.write("slow", "");
        assert_eq!(sweep(&sandbox, options, "", 0), rest, "{options}");
    }
}

#[test]
fn the_allowance_is_a_count_or_a_percentage() {
    for (allowed, down, expected) in [
        ("0", "a", Outcome::Failed),
        ("2", "a b", Outcome::Partial),
        ("2", "a b c", Outcome::Failed),
        ("50%", "a b c", Outcome::Partial),
        ("99%", ITEMS, Outcome::Failed),
        ("5", ITEMS, Outcome::Failed),
        ("100%", ITEMS, Outcome::Partial),
    ] {
        let sandbox = Sandbox::new();
        sweep(&sandbox, &format!("--allow-failures {allowed}"), down, 123);
        assert_eq!(outcome(&sandbox), expected, "{allowed} with {down}");
    }
    let sandbox = Sandbox::new();
    for bad in ["-1", "101%", "some"] {
        assert_eq!(sweep(&sandbox, &format!("--allow-failures {bad}"), "", 125), "");
    }
}

#[test]
fn a_retry_from_the_library_reports_the_results_of_the_whole_cycle() {
    let (sandbox, mut seen) = (Sandbox::new(), Vec::new());
    let mut sweep = |fails_from: u32| {
        let sweep =
            sandbox.lease("l").sweep(0..4).every(Every::Interval(Duration::from_secs(3600)));
        let work = |number: &u32| {
            seen.push(*number);
            if *number < fails_from { Ok(number * 10) } else { Err("down") }
        };
        sweep.allow_failures(AllowedFailures::Count(0)).run(work).unwrap()
    };
    assert_eq!(sweep(3).unwrap().progress().state, SweepState::Failed);
    assert_eq!(sandbox.lease("l").status().unwrap().last_success, None);
    let report = sweep(4).unwrap();
    assert_eq!(report.progress().state, SweepState::Completed);
    assert!(report.successes().map(|(_, result)| *result).eq([0, 10, 20, 30]));
    assert!(sweep(4).is_none());
    assert_eq!(seen, [0, 1, 2, 3, 3]);
}

#[test]
fn a_program_that_is_missing_costs_no_item() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\nb\n");
    for _ in 0..5 {
        sandbox.run("sweep l --items items -- no-such-program").exits(127);
    }
    sandbox.run("sweep l --items items --resume -- echo").exits(0).prints("a\nb\n");
}
