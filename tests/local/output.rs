//! `--output`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use rustix::process::Signal;

use crate::support::{Sandbox, Spawn, is_alive, wait_until};

fn temporaries(sandbox: &Sandbox) -> usize {
    let names = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with(".tenure")).count()
}

#[test]
fn the_file_is_replaced_only_by_a_job_that_succeeds() {
    let sandbox = Sandbox::new();
    let dump = |options: &str, script| {
        sandbox.job(&format!("run l --output dump {options}"), script).finish()
    };
    dump("", "echo half; exit 3").exits(3);
    assert!(!sandbox.path("dump").exists());
    dump("--every 1h", "echo first").exits(0).prints("");
    dump("--every 1h", "echo not due").exits(0);
    dump("", "echo half; exit 3").exits(3);
    dump("--ttl 1h", "echo half; trap 'exit 0' TERM; sleep 60 & tenure renew --ttl 1ms; wait")
        .exits(124);
    assert_eq!((sandbox.read("dump").as_str(), temporaries(&sandbox)), ("first\n", 0));
}

#[test]
fn a_job_that_was_told_to_stop_does_not_exit_0_over_the_old_file() {
    let sandbox = Sandbox::new();
    sandbox.write("dump", "old");
    let script = "echo half; sleep 60 & trap 'exit 0' TERM; kill -TERM $PPID; wait";
    sandbox.job("run l --output dump", script).finish().exits(143);
    let stubborn = format!("trap '' TERM; {script}");
    sandbox.job("run l --grace 100ms --output dump", &stubborn).finish().exits(143);
    assert_eq!(sandbox.read("dump"), "old");
}

#[test]
fn a_crash_leaves_the_old_file_and_the_next_run_removes_what_was_written() {
    let sandbox = Sandbox::new();
    sandbox.write("dump", "old");
    let gate = sandbox.gate("gate");
    let crashing =
        sandbox.job("run l --output dump", &format!("echo half; {}", gate.script())).start();
    let job = gate.reached();
    sandbox.run("run other --output other -- true").exits(0);
    assert_eq!(temporaries(&sandbox), 2, "a job that runs keeps its file and its marker");
    crashing.signal_group(Signal::KILL);
    crashing.finish();
    wait_until("the job to die", || !is_alive(job));
    assert_eq!(sandbox.read("dump"), "old");
    sandbox.run("once l --output dump -- echo new").exits(0);
    assert_eq!((sandbox.read("dump").as_str(), temporaries(&sandbox)), ("new\n", 0));
}

#[test]
fn a_symlink_is_followed_and_the_owner_and_mode_are_kept() {
    let sandbox = Sandbox::new();
    let (link, real) = (sandbox.path("link"), sandbox.path("real"));
    symlink("real", &link).unwrap();
    sandbox.shell("umask 027; tenure run l --output link -- echo one").finish().exits(0);
    assert_eq!(real.metadata().unwrap().mode() & 0o777, 0o640);

    fs::set_permissions(&real, PermissionsExt::from_mode(0o604)).unwrap();
    // Only root can give it away.
    _ = std::os::unix::fs::chown(&real, Some(4321), Some(4322));
    let identity = || real.metadata().map(|it| (it.uid(), it.gid(), it.mode())).unwrap();
    let before = identity();
    sandbox.run("run l --output link -- echo two").exits(0);
    assert_eq!((identity(), sandbox.read("real").as_str()), (before, "two\n"));
    assert!(link.is_symlink());
}

#[test]
fn what_cannot_be_replaced_is_refused_before_the_job() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo pipe; mkdir folder; ln -s loop loop").finish().exits(0);
    for path in ["pipe", "folder", "loop", "missing/dump", "missing/"] {
        sandbox.run(&format!("run l --output {path} -- touch ran")).exits(125).says(path);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn output_that_is_dropped_after_a_signal_is_said_to_be() {
    let sandbox = Sandbox::new();
    let job = sandbox.job("run l --output dump", "trap : HUP; kill -HUP $PPID; sleep 0.3; echo ok");
    { job }.finish().exits(129).says("was told to end, so what it made is not kept");
}

#[test]
fn the_next_build_removes_what_was_left_for_want_of_descriptors() {
    let sandbox = Sandbox::new();
    // Removing a tree takes a descriptor for each level.
    let build = format!(
        "tenure once l --makes it -- sh -c 'mkdir -p $TENURE_OUTPUT/{}; exit 3'",
        "d/".repeat(30)
    );
    sandbox.shell(&format!("ulimit -n 24; {build}")).finish().exits(3);
    assert_eq!(temporaries(&sandbox), 2);
    for limit in 6..16 {
        sandbox.shell(&format!("ulimit -n {limit}; {build}")).finish();
    }
    sandbox.job("once l --makes it", "mkdir $TENURE_OUTPUT").finish().exits(0);
    assert_eq!((temporaries(&sandbox), sandbox.open().leases().unwrap().count()), (0, 0));
}
