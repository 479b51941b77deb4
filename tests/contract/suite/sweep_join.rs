//! Several callers that share one cycle.

use crate::support::{Blow, Gate, Process, Sandbox, Spawn, wait_until};

/// A worker over the file `items`, which is written once so that none reads it half made.
fn worker(sandbox: &Sandbox, options: &str, script: &str) -> Process {
    let words = format!("sweep l --items items --join {options}");
    sandbox.job(&words, &format!("echo $* >>log; {script}")).start()
}

fn with_items(items: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("items", items.replace(' ', "\n"));
    sandbox
}

/// A script in which the item `a` waits at the gate, unless the file `again` exists.
fn stuck_at_a(gate: &Gate, rest: &str) -> String {
    format!("[ $1 != a ] || [ -e again ] || {{ {}; }}; {rest}", gate.script())
}

fn wait_for_progress(sandbox: &Sandbox, progress: &str) {
    wait_until(progress, || sandbox.progress() == progress);
}

#[test]
fn workers_that_start_together_do_each_item_once_and_all_exit_as_the_cycle_does() {
    let items: Vec<_> = (10..50).map(|item| item.to_string()).collect();
    let sandbox = with_items(&items.join(" "));
    let hook = sandbox.command_line("echo $TENURE_OUTCOME >>hooks");
    let script = "echo $1 >>log; wait-for go yes; [ $1 != 17 ]";
    let start = |jobs| {
        let mut sweep =
            sandbox.tenure(&format!("sweep l --items items --join --every daily -j {jobs}"));
        sweep.args(["--on-success", &hook, "--", crate::SHELL, "-c", script, "sh"]).start()
    };
    let workers = [1, 1, 2, 3].map(start);
    // Only with seven items in flight has every worker joined.
    wait_until("the workers", || sandbox.read("log").lines().count() == 7);
    assert!(sandbox.run("status l").stdout.contains("running 0/40, 0 failed, 4 workers"));
    sandbox.write("go", "yes");
    for worker in workers {
        worker.finish().exits(123);
    }
    let mut log: Vec<_> = sandbox.take_log().split(',').map(String::from).collect();
    log.sort();
    assert_eq!(log, items);
    assert_eq!(sandbox.progress(), "completed 40/40, 1 failed");
    assert_eq!(sandbox.read("hooks"), "partial\n");
    sandbox.run("status l --failed").prints("17\n");
    start(1).finish().exits(0);
    assert_eq!(sandbox.take_log(), "");
}

#[test]
fn a_worker_with_nothing_left_waits_for_the_cycle_and_takes_its_exit_code() {
    let sandbox = with_items("a b c");
    let gate = sandbox.gate("gate");
    let script = stuck_at_a(&gate, "[ $1 != a ]");
    let first = worker(&sandbox, "", &script);
    gate.reached();
    let mut second = worker(&sandbox, "", &script);
    wait_for_progress(&sandbox, "running 2/3, 0 failed");
    assert_eq!(sandbox.status("l")["holders"][1]["mode"], "worker");
    assert!(second.is_running());
    gate.open();
    second.finish().exits(123);
    first.finish().exits(123);
    assert_eq!(sandbox.take_log(), "a,b,c");
    // With no schedule, the next call begins a new cycle.
    sandbox.write("again", "");
    worker(&sandbox, "", &script).finish().exits(123);
    assert_eq!(sandbox.take_log(), "a,b,c");
}

#[test]
fn the_item_of_a_worker_that_dies_or_leaves_goes_back_to_the_rest() {
    for blow in [Blow::Kill, Blow::Interrupt] {
        let sandbox = with_items("a b c");
        let gate = sandbox.gate("gate");
        let first = worker(&sandbox, "", &stuck_at_a(&gate, ":"));
        gate.reached();
        let second = worker(&sandbox, "", &stuck_at_a(&gate, ":"));
        wait_for_progress(&sandbox, "running 2/3, 0 failed");
        sandbox.write("again", "");
        first.tree.strike(blow);
        second.finish().exits(0);
        assert_eq!(sandbox.take_log(), "a,b,c,a");
        assert_eq!(sandbox.progress(), "completed 3/3, 0 failed");
    }
}

#[test]
fn a_hung_worker_loses_its_item_at_its_ttl() {
    let sandbox = with_items("a b");
    let gate = sandbox.gate("gate");
    let first = worker(&sandbox, "--grace 10ms", &stuck_at_a(&gate, ":"));
    gate.reached();
    let second = worker(&sandbox, "--ttl 1h", &stuck_at_a(&gate, ":"));
    wait_for_progress(&sandbox, "running 1/2, 0 failed");
    sandbox.write("again", "");
    let id = sandbox.status("l")["holders"][0]["id"].as_str().unwrap().to_owned();
    sandbox.run(&format!("renew l --id {id} --ttl 1ms")).exits(0);
    first.finish().exits(124);
    second.finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,a");
}

#[test]
fn a_frozen_worker_is_stopped_at_its_ttl_by_one_that_waits_for_its_item() {
    let sandbox = with_items("a b");
    if sandbox.is_remote() {
        // Only its own host can stop a job there.
        return;
    }
    let gate = sandbox.gate("gate");
    let first = worker(&sandbox, "--grace 10ms", &stuck_at_a(&gate, ":"));
    gate.reached();
    sandbox.wait_until_supervised("l");
    let second = worker(&sandbox, "", &stuck_at_a(&gate, ":"));
    wait_for_progress(&sandbox, "running 1/2, 0 failed");
    sandbox.write("again", "");
    first.strike(Blow::Freeze);
    let id = sandbox.status("l")["holders"][0]["id"].as_str().unwrap().to_owned();
    sandbox.run(&format!("renew l --id {id} --ttl 1ms")).exits(0);
    second.finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,a");
}

#[test]
fn another_command_or_list_cannot_join_and_nobody_else_gets_the_lease() {
    let sandbox = with_items("a b");
    let gate = sandbox.gate("gate");
    let script = stuck_at_a(&gate, ":");
    let first = worker(&sandbox, "", &script);
    gate.reached();
    worker(&sandbox, "--resume", ":").finish().exits(125).says("different command");
    sandbox.write("items", "a\nb\nc");
    worker(&sandbox, "", &script).finish().exits(125).says("different list");
    for other in ["run l", "run l --shared", "run l --slots 9", "sweep l --items items"] {
        sandbox.run(&format!("{other} -- true")).exits(75);
    }
    assert_eq!(sandbox.progress(), "running 0/2, 0 failed");
    sandbox.write("items", "b\r\na\r\n");
    let reordered = worker(&sandbox, "", &script);
    wait_for_progress(&sandbox, "running 1/2, 0 failed");
    gate.open();
    first.finish().exits(0);
    reordered.finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b");
}

#[test]
fn an_abort_stops_every_worker_with_its_code_and_the_next_call_resumes() {
    let sandbox = with_items("a b c d");
    let gate = sandbox.gate("gate");
    let script = stuck_at_a(&gate, "[ $1 != c ] || [ -e again ] || exit 255");
    let first = worker(&sandbox, "", &script);
    gate.reached();
    worker(&sandbox, "", &script).finish().exits(255);
    gate.open();
    first.finish().exits(255);
    assert_eq!(sandbox.progress(), "failed 2/4, 0 failed");
    sandbox.write("again", "");
    worker(&sandbox, "", &script).finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,c,c,d");
}

#[test]
fn a_worker_whose_budget_is_spent_leaves_the_cycle_to_the_rest_or_to_a_lone_sweep() {
    let sandbox = with_items("a b c d");
    let gate = sandbox.gate("gate");
    let script = stuck_at_a(&gate, ":");
    let first = worker(&sandbox, "--chunk 1 --budget 0s", &script);
    gate.reached();
    worker(&sandbox, "--chunk 1 --budget 0s", &script).finish().exits(0);
    assert_eq!(sandbox.progress(), "running 1/4, 0 failed");
    gate.open();
    first.finish().exits(0);
    assert_eq!(sandbox.progress(), "paused 2/4, 0 failed");
    sandbox.sweep("", "a b c d", &script).finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,b,c,d");
}
