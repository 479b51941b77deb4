//! `tenure sweep`.

use crate::support::{INTERRUPTED, Sandbox, Spawn, WAS_KILLED, is_alive, wait_until};

#[test]
fn seventeen_items_go_as_chunks_of_8_8_and_1_in_one_silent_call() {
    let sandbox = Sandbox::new();
    let done = sandbox.sweep("--batch", "a b c d e f g h i j k l m n o p q", "").finish();
    assert_eq!(done.exits(0).prints("").stderr, "");
    assert_eq!(sandbox.take_log(), "a b c d e f g h,i j k l m n o p,q");
    assert_eq!(sandbox.progress(), "completed 17/17, 0 failed");
}

#[test]
fn the_pause_comes_between_chunks_only() {
    let sandbox = Sandbox::new();
    sandbox.sweep("--chunk 2 --pause 1h", "a b", "").finish().exits(0);
    let pausing = sandbox.sweep("--chunk 2 --pause 1h", "c d e", "").start();
    wait_until("the pause", || sandbox.progress() == "running 2/3, 0 failed");
    pausing.interrupt();
    pausing.finish().exits(INTERRUPTED);
    assert_eq!(sandbox.take_log(), "a,b,c,d");
}

#[test]
fn progress_shows_live_and_the_last_success_waits_for_the_end() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("[ $1 != a ] || exit 1; if [ $1 = c ]; then {}; fi", gate.script());
    let sweep = sandbox.sweep("--chunk 2", "a b c", &script).start();
    gate.reached();
    assert_eq!(sandbox.progress(), "running 2/3, 1 failed");
    assert!(sandbox.status("l")["last_success"].is_null());
    sandbox.run("sweep l --items items -- true").exits(75).says("held by");
    gate.open();
    sweep.finish().exits(123);
    assert!(sandbox.status("l")["last_success"].is_string());
}

#[test]
fn failed_items_are_counted_with_their_reasons_and_can_be_fed_back_in() {
    let sandbox = Sandbox::new();
    let script = "[ $1 != b ] || exit 2; [ $1 != c ] || kill -9 $$";
    let done = sandbox.sweep("--allow-failures 2", "a b c d", script).finish().exits(123);
    let summary = "tenure: 2 of 4 items failed; list them with 'tenure status l --failed'\n";
    assert_eq!(done.stderr, summary);
    let reasons = serde_json::json!([
        { "item": "b", "reason": "exited with code 2" },
        { "item": "c", "reason": WAS_KILLED },
    ]);
    assert_eq!(sandbox.run("status l --failed --json").json(), reasons);
    let again = "tenure status l --failed | tenure sweep l -- echo";
    sandbox.shell(again).finish().exits(0).prints("b\nc\n");
    sandbox.run("status l --failed").exits(0).prints("");
}

#[test]
fn a_cycle_that_fails_keeps_its_place_and_leaves_the_last_success_alone() {
    for (options, code, rest) in [("", 255, "c,d,e"), ("--batch --chunk 2", 4, "c d,e")] {
        let sandbox = Sandbox::new();
        let script = format!("[ $1 != c ] || exit {code}");
        sandbox.sweep(options, "a b c d e", &script).finish().exits(code).says("failed at 'c'");
        assert_eq!(sandbox.progress(), "failed 2/5, 0 failed");
        assert!(sandbox.status("l")["last_success"].is_null());
        sandbox.run("sweep l --items items --retry-after 1h -- true").exits(75);
        sandbox.take_log();
        sandbox.sweep(&format!("{options} --resume"), "a b c d e", "").finish().exits(0);
        assert_eq!(sandbox.take_log(), rest);
    }
}

#[test]
fn a_command_that_cannot_start_fails_the_cycle_and_no_item() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\nb\n");
    sandbox.run("sweep l --items items -- ./missing").exits(127);
    sandbox.run("sweep l --items items -- ./items").exits(126);
    assert_eq!(sandbox.progress(), "failed 0/2, 0 failed");
    sandbox.run("sweep l --items items -- echo").exits(0).prints("a\nb\n");
}

#[test]
fn three_strikes_count_an_item_or_a_batch_as_failed() {
    for (options, log, failed) in
        [("", "a,a,a,b,c", "a\n"), ("--batch --chunk 2", "a b,a b,a b,c", "a\nb\n")]
    {
        let sandbox = Sandbox::new();
        for code in [255, 255, 255, 123] {
            sandbox.sweep(options, "a b c", "[ $1 != a ] || exit 255").finish().exits(code);
        }
        assert_eq!(sandbox.take_log(), log);
        sandbox.run("status l --failed").prints(failed);
    }
}

#[test]
fn an_interruption_saves_the_place_and_is_no_strike() {
    let sandbox = Sandbox::new();
    for _ in 0..3 {
        let gate = sandbox.gate("gate");
        let sweep =
            sandbox.sweep("", "a b c", &format!("[ $1 = a ] || {{ {}; }}", gate.script())).start();
        let item = gate.reached();
        sweep.interrupt();
        sweep.finish().exits(INTERRUPTED);
        assert!(!is_alive(item));
        assert_eq!(sandbox.progress(), "interrupted 1/3, 0 failed");
        gate.open();
    }
    sandbox.sweep("--resume", "a b c", "").finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,b,b,b,c");
}

#[test]
fn a_sweep_that_loses_its_lease_counts_nothing_more() {
    let sandbox = Sandbox::new();
    let script = "[ $1 = a ] || { sleep 60 & trap 'exit 0' TERM; tenure renew --ttl 1ms; wait; }";
    sandbox.sweep("--ttl 1h", "a b c", script).finish().exits(124).says("TTL ran out");
    assert_eq!(sandbox.progress(), "interrupted 1/3, 0 failed");
    sandbox.sweep("--resume", "a b c", "").finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,b,c");
}

#[test]
fn a_budget_pauses_the_cycle_which_is_due_until_it_completes() {
    let sandbox = Sandbox::new();
    let sweep = |options: &str| {
        sandbox.sweep(&format!("--chunk 2 {options}"), "a b c d e", "").finish().exits(0);
        sandbox.take_log()
    };
    sweep("--every 1h");
    assert_eq!(sweep("--every 1h"), "");
    assert_eq!(sweep("--budget 1ms --pause 1h"), "a,b");
    assert_eq!(sandbox.progress(), "paused 2/5, 0 failed");
    let lease = sandbox.lease("l");
    let paused = lease.status().unwrap().last_run.unwrap();
    assert_eq!(paused.outcome, tenure::Outcome::Paused);
    assert_eq!(sweep("--every 1h"), "c,d,e");
    assert_eq!(lease.status().unwrap().last_success, Some(paused.started));
    assert_eq!(sweep("--every 1h"), "");
}

#[test]
fn restart_drops_an_unfinished_cycle() {
    let sandbox = Sandbox::new();
    sandbox.sweep("", "a b", "[ $1 = a ] || exit 255").finish().exits(255);
    sandbox.sweep("--restart", "a b", "").finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,a,b");
}

#[test]
fn an_empty_list_uses_up_the_period_only_if_allowed() {
    let sandbox = Sandbox::new();
    sandbox.sweep("--every 1h", " ", "").finish().exits(125).says("--allow-empty");
    assert!(sandbox.status("l")["last_success"].is_null());
    sandbox.sweep("--every 1h --allow-empty", " ", "").finish().exits(0);
    assert_eq!(sandbox.progress(), "completed 0/0, 0 failed");
}

#[test]
fn jobs_run_that_many_items_at_once_and_no_more() {
    let sandbox = Sandbox::new();
    let gates = ["a", "b", "c"].map(|item| sandbox.gate(item));
    let cases = ["a", "b", "c"]
        .map(|item| format!("if [ $1 = {item} ]; then {}; fi", sandbox.gate(item).script()));
    let sweep = sandbox.sweep("--jobs 2", "a b c", &cases.join("; ")).start();
    gates[..2].iter().for_each(|gate| _ = gate.reached());
    assert_eq!(sandbox.progress(), "running 0/3, 0 failed");
    assert!(!gates[2].is_reached());
    gates[1..].iter().for_each(|gate| gate.open());
    wait_until("two to be saved", || sandbox.progress() == "running 2/3, 0 failed");
    gates[0].open();
    sweep.finish().exits(0);
}

#[test]
fn an_item_that_takes_too_long_is_stopped_with_its_children_and_counted() {
    let sandbox = Sandbox::new();
    let script = "sleep 600 & echo $! >>children; wait";
    sandbox.sweep("--item-timeout 200ms --jobs 2", "a b c", script).finish().exits(123);
    assert_eq!(sandbox.progress(), "failed 3/3, 3 failed");
    assert_eq!(sandbox.lease("l").failed_items().unwrap()[0].reason, "was stopped after 200ms");
    assert!(!sandbox.read("children").lines().any(|pid| is_alive(pid.parse().unwrap())));
}
