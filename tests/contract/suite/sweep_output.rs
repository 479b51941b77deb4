//! The output of items that run side by side.

use crate::support::{Blow, Sandbox, Spawn, wait_until};

#[test]
fn an_items_output_is_printed_whole_when_it_ends() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let wait = format!("if [ $1 = a ]; then {}; else wait-for log begun; fi", gate.script());
    let script =
        format!("echo $1-1; echo $1-3 >&2; [ $1 != a ] || echo begun >>log; {wait}; echo $1-2");
    let sweep = sandbox.sweep("--jobs 2", "a b", &script).start();
    wait_until("the quick item", || sandbox.progress() == "running 1/2, 0 failed");
    assert_eq!((sweep.stdout(), sweep.stderr()), ("b-1\nb-2\n".into(), "b-3\n".into()));
    gate.open();
    sweep.finish().exits(0).prints("b-1\nb-2\na-1\na-2\n").says("b-3\na-3\n");
}

#[test]
fn the_order_is_kept_without_holding_up_the_rest_and_however_large_the_output() {
    let sandbox = Sandbox::new();
    let (gate, large) = (sandbox.gate("gate"), "0123456789".repeat(30_000));
    sandbox.write("large", &large);
    let script = format!("[ $1 != a ] || {{ {}; }}; echo $1; cat large", gate.script());
    let sweep = sandbox.sweep("--jobs 2 --keep-order", "a b c d", &script).start();
    wait_until("the last item", || sandbox.read("log").contains('d'));
    assert_eq!((sweep.stdout(), sandbox.progress()), ("".into(), "running 0/4, 0 failed".into()));
    gate.open();
    let expected = ["a", "b", "c", "d"].map(|item| format!("{item}\n{large}")).concat();
    assert!(sweep.finish().exits(0).stdout == expected);
}

#[test]
fn items_whose_output_was_still_waiting_are_done_again_and_printed_once() {
    for blow in [Blow::Interrupt, Blow::Kill] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let script = format!("echo $1; [ $1 != b ] || [ -e again ] || {{ {}; }}", gate.script());
        let sweep = || sandbox.sweep("--jobs 2 --keep-order --wait", "a b c d", &script).start();
        let first = sweep();
        gate.reached();
        wait_until("the last item", || sandbox.read("log").contains('d'));
        wait_until("the first item", || sandbox.progress() == "running 1/4, 0 failed");
        first.tree.strike(blow);
        first.finish().prints("a\n");
        sandbox.write("again", "");
        sweep().finish().exits(0).prints("b\nc\nd\n");
    }
}

#[test]
fn a_log_takes_the_output_of_every_item_and_a_hook_hears_how_the_cycle_went() {
    for jobs in [1, 3] {
        let sandbox = Sandbox::new();
        let hook = sandbox.command_line("echo $TENURE_OUTCOME $TENURE_EXIT_CODE >hook");
        let sweep = |script: &str| {
            sandbox.write("items", "a\nb");
            let mut sweep = sandbox.tenure(&format!("sweep l --items items -j {jobs} -k --log"));
            sweep.args(["--on-success", &hook, "--on-failure", &hook]);
            sweep.args(["--", crate::SHELL, "-c", script, "sh"]).finish()
        };
        assert_eq!(sweep("echo $1; echo $1! >&2").exits(0).prints("").stderr, "");
        sandbox.run("log l").prints("a\na!\nb\nb!\n");
        assert_eq!(sandbox.read("hook"), "succeeded 0\n");
        sweep("echo no $1; false").exits(123).says("no a\nno b\n");
        assert_eq!(sandbox.read("hook"), "failed 123\n");
    }
}
