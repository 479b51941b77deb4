//! `--key`.

use crate::support::{Sandbox, Spawn};

#[test]
fn work_runs_whenever_its_key_differs_from_that_of_the_last_success() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\n");
    for call in ["run r", "once o", "sweep s --items items"] {
        let runs = ["a", "a", "b", "b", "a"].map(|key| {
            sandbox.job(&format!("{call} --key {key}"), "echo ran").finish().exits(0).stdout
                == "ran\n"
        });
        assert_eq!(runs, [true, false, true, false, true], "{call}");
    }
    let status = sandbox.status("o");
    assert!(status["schedule"]["every"].is_null() && status["next_due"].is_null(), "{status}");
}

#[test]
fn a_blank_key_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\n");
    for (call, key) in [("run l", ""), ("once l", " \n"), ("sweep l --items items", "")] {
        sandbox
            .tenure(call)
            .args(["--key", key, "--", "true"])
            .finish()
            .exits(125)
            .says("key is empty");
    }
    assert!(!sandbox.lease("l").exists().unwrap());
}

#[test]
fn a_failure_uses_up_no_key_and_what_it_may_have_spoilt_is_done_again() {
    let sandbox = Sandbox::new();
    for call in ["once o", "run r"] {
        let run = |rest| sandbox.run(&format!("{call} --key {rest}"));
        run("old -- true").exits(0);
        for _ in 0..2 {
            run("new -- false").exits(1);
        }
        run("old -- echo ran").exits(0).prints("ran\n");
        run("old -- echo ran").exits(0).prints("");
    }
}

#[test]
fn with_a_period_either_makes_the_work_due() {
    let sandbox = Sandbox::new();
    for (options, output) in [
        ("1h --key a", "ran\n"),
        ("1h --key a", ""),
        ("1h --key b", "ran\n"),
        ("0s --key b", "ran\n"),
    ] {
        sandbox.run(&format!("run l --every {options} -- echo ran")).exits(0).prints(output);
    }
}

#[test]
fn a_sweep_resumes_under_the_same_key_and_begins_again_under_another() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\nb\n");
    let sweep = |key| {
        let script = r#"echo $1; [ $1 = a ] || [ -e mended ] || exit 255"#;
        sandbox.job(&format!("sweep l --items items --key {key}"), script).finish()
    };
    sweep("one").exits(255).prints("a\nb\n");
    sweep("one").exits(255).prints("b\n");
    sandbox.write("mended", "");
    sweep("two").exits(0).prints("a\nb\n");
    sweep("two").exits(0).prints("");
}
