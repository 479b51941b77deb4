//! `--after`.

use crate::support::{Done, Sandbox, Spawn};

fn upload(sandbox: &Sandbox, options: &str) -> Done {
    sandbox.run(&format!("run upload --after dump {options} -- echo ran"))
}

#[test]
fn each_success_is_followed_once_and_a_failure_never() {
    let sandbox = Sandbox::new();
    upload(&sandbox, "").exits(0).prints("");
    sandbox
        .run("status upload --check -q")
        .exits(1)
        .says("follows 'dump', which has never been used");
    upload(&sandbox, "--force").exits(0).prints("").says("new success of 'dump'");
    for _ in 0..2 {
        sandbox.run("run dump -- true").exits(0);
        sandbox.run("run upload --after dump -- false").exits(1);
        upload(&sandbox, "").exits(0).prints("ran\n");
        upload(&sandbox, "").exits(0).prints("");
    }
    sandbox.run("status --check -q").exits(0);
    assert!(sandbox.run("status upload").stdout.contains("waits for a new success of 'dump'"));
    upload(&sandbox, "--force").prints("ran\n");
    sandbox.run("run dump -- true").exits(0);
    sandbox.run("run dump -- false").exits(1);
    upload(&sandbox, "").exits(0).prints("");
    upload(&sandbox, "--force").exits(0).prints("");
    sandbox.run("run dump --after dump -- true").exits(125).says("its own lease");
}

#[test]
fn what_it_follows_is_held_shared_and_is_looked_at_again_after_a_wait() {
    let sandbox = Sandbox::new();
    sandbox.run("run dump -- true").exits(0);
    let gate = sandbox.gate("gate");
    let follower = sandbox.hold("run upload --after dump", &gate);
    sandbox.run("run dump -- true").exits(75);
    sandbox.run("run index --after dump -- echo ran").prints("ran\n");
    gate.open();
    follower.finish().exits(0);

    sandbox.run("run dump -- true").exits(0);
    let dump = sandbox.job("run dump", &format!("{}; exit 1", gate.script())).start();
    gate.reached();
    upload(&sandbox, "").exits(75);
    let waiter = sandbox.tenure("run upload --after dump --wait -- echo ran").start();
    sandbox.wait_for_waiters("dump", 1);
    gate.open();
    dump.finish().exits(1);
    waiter.finish().exits(0).prints("");
}

#[test]
fn a_follower_shares_with_readers_and_not_with_a_job_that_shares() {
    for options in ["--slots 3", "--shared --every 0s"] {
        let (sandbox, dump) = (Sandbox::new(), format!("run dump {options}"));
        sandbox.job(&dump, "true").finish().exits(0);
        let gate = sandbox.gate("gate");
        let job = sandbox.hold(&dump, &gate);
        upload(&sandbox, "").exits(75);
        let follower = sandbox.job("run upload --after dump --wait", &gate.script()).start();
        sandbox.wait_for_waiters("dump", 1);
        gate.open();
        job.finish().exits(0);
        gate.reached();
        sandbox.job(&dump, "true").finish().exits(75);
        sandbox.run("run dump --shared -- true").exits(0);
        gate.open();
        follower.finish().exits(0);
    }
}

#[test]
fn with_several_names_or_a_period_all_must_hold() {
    let sandbox = Sandbox::new();
    for (upstream, options, output) in [
        ("dump", "--after index", ""),
        ("index", "--after index", "ran\n"),
        ("dump", "--after index", ""),
        ("dump", "--every 1000d", ""),
        ("dump", "--every 0s", "ran\n"),
        ("other", "--every 0s", ""),
    ] {
        sandbox.run(&format!("run {upstream} -- true")).exits(0);
        upload(&sandbox, options).exits(0).prints(output);
    }
}

#[test]
fn once_a_path_a_sweep_and_a_hook_can_follow_too() {
    let sandbox = Sandbox::new();
    let follow = || {
        sandbox.job("once a --after dump", "echo once >>ran").finish().exits(0);
        sandbox
            .job("run b --after dump --makes made", r#"echo path >>ran; echo >"$TENURE_OUTPUT""#)
            .finish()
            .exits(0);
        sandbox.job("sweep c --after dump --items list", "echo $1 >>ran").finish().exits(0);
    };
    follow();
    for item in ["x", "y"] {
        sandbox.run(&format!("run dump --output list -- echo {item}")).exits(0);
        (0..2).for_each(|_| follow());
    }
    assert_eq!(sandbox.read("ran"), "once\npath\nx\nonce\npath\ny\n");
    let hook = sandbox.command_line("tenure run upload --after dump -- echo ran");
    sandbox
        .tenure("run dump --on-success")
        .args([&hook, "--", "true"])
        .finish()
        .exits(0)
        .prints("ran\n");
    upload(&sandbox, "").prints("");
}

#[test]
fn a_sweep_that_read_its_list_before_a_success_has_not_followed_it() {
    let sandbox = Sandbox::new();
    sandbox.run("run dump --output list -- echo old").exits(0);
    let gate = sandbox.gate("gate");
    let dump =
        sandbox.job("run dump --output list", &format!("{}; echo new", gate.script())).start();
    gate.reached();
    let sweep = || sandbox.tenure("sweep l --after dump --wait -q --items list -- echo").start();
    let first = sweep();
    sandbox.wait_for_waiters("dump", 1);
    gate.open();
    dump.finish().exits(0);
    first.finish().exits(0).prints("old\n");
    sweep().finish().prints("new\n");
    sweep().finish().prints("");
}

#[test]
fn a_follower_that_is_turned_away_by_what_it_follows_is_known_and_says_so() {
    let sandbox = Sandbox::new();
    sandbox.run("run dump -- true").exits(0);
    sandbox.run("disable dump").exits(0);
    upload(&sandbox, "").exits(75);
    let status = sandbox.run("status upload").stdout;
    assert!(status.contains("a lease that it follows is busy or disabled"), "{status}");
}
