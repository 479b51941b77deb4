//! Sweeps that run several commands at once.

use crate::support::{Sandbox, Spawn, wait_until};

#[test]
fn a_slow_item_holds_up_no_later_chunk() {
    for (options, done) in [("", 6), ("--batch", 5)] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let script = format!("[ $1 != a ] || {{ {}; }}", gate.script());
        let options = format!("--jobs 2 --chunk 2 {options}");
        let sweep = sandbox.sweep(&options, "a b c d e f g", &script).start();
        wait_until("the rest", || sandbox.progress() == format!("running {done}/7, 0 failed"));
        gate.open();
        sweep.finish().exits(0);
        assert_eq!(sandbox.progress(), "completed 7/7, 0 failed");
    }
}

#[test]
fn more_jobs_than_a_chunk_has_items_all_run_at_once() {
    let sandbox = Sandbox::new();
    let script =
        "wait-for log a && wait-for log b && wait-for log c && wait-for log d && wait-for log e";
    sandbox.sweep("--jobs 5 --chunk 2", "a b c d e", script).finish().exits(0);
}

#[test]
fn with_a_pause_or_a_spent_budget_a_free_worker_takes_no_new_chunk() {
    for (options, end) in [("--pause 1ms", "completed 3/3"), ("--budget 0s", "paused 2/3")] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let script = format!("[ $1 != a ] || {{ {}; echo end >>log; }}", gate.script());
        let sweep =
            sandbox.sweep(&format!("--jobs 3 --chunk 2 {options}"), "a b c", &script).start();
        wait_until("the quick item", || sandbox.progress() == "running 1/3, 0 failed");
        gate.open();
        sweep.finish().exits(0);
        assert!(!sandbox.take_log().split("end").next().unwrap().contains('c'));
        assert_eq!(sandbox.progress(), format!("{end}, 0 failed"));
    }
}

#[test]
fn a_batch_that_fails_lets_those_beside_it_finish_and_is_all_that_is_repeated() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!(
        "[ ! -e mended ] || exit 0; [ $1 != a ] || exit 4; [ $1 != c ] || {{ {}; }}",
        gate.script()
    );
    let sweep = || sandbox.sweep("--batch --jobs 2 --chunk 2", "a b c d e", &script);
    let failing = sweep().start();
    wait_until("the failure", || failing.stderr().contains("failed at 'a'"));
    gate.open();
    failing.finish().exits(4);
    assert_eq!(sandbox.progress(), "failed 2/5, 0 failed");
    sandbox.take_log();
    sandbox.write("mended", "");
    sweep().finish().exits(0);
    assert_eq!(sandbox.take_log(), "a b,e");
}
