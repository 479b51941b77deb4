//! A store on a small tmpfs that is really full, or read-only.

use std::fs;

use crate::support::{Sandbox, Spawn, can_run_under, role};

const FULL: &str = "No space left on device (os error 28); free some space";

/// Runs `test` in a mount namespace of its own, once `mount` has mounted `points` there.
pub fn with_mounts(mount: &str, points: &str, test: impl FnOnce(&Sandbox)) {
    struct Unmount<'a>(&'a Sandbox, &'a str);
    impl Drop for Unmount<'_> {
        fn drop(&mut self) {
            self.0.shell(&format!("umount -l {}", self.1)).finish();
        }
    }
    let sandbox = Sandbox::new();
    let unshare = if rustix::process::geteuid().is_root() { "unshare -m" } else { "unshare -rm" };
    if role().is_some() {
        let _unmount = Unmount(&sandbox, points);
        match sandbox.shell(mount).finish() {
            done if done.code() == CANNOT_MOUNT => eprintln!("skipped: {}", done.stderr),
            done => (done.exits(0), test(&sandbox)).1,
        }
    } else if can_run_under(&format!("{unshare} sh -c 'mount -t tmpfs probe /mnt'")) {
        let done = sandbox.under(unshare, &sandbox.child("inside")).finish();
        eprint!("{}", done.stderr);
        assert!(done.code() == 0 && done.stdout.contains("1 passed"), "{}", done.stdout);
    }
}

/// How a script for [`with_mounts`] says that this machine lacks its kind of filesystem.
const CANNOT_MOUNT: i32 = 99;

/// Runs `test` with the store on a tmpfs.
fn on_a_small_disk(test: impl FnOnce(&Sandbox)) {
    let mount = "mkdir store && mount -t tmpfs -o size=512k,nr_inodes=64,mode=700 small store";
    with_mounts(mount, "store", test);
}

const FILL: &str = "cat /dev/zero >>store/filler 2>/dev/null";

fn fill(sandbox: &Sandbox) {
    sandbox.shell(FILL).finish().exits(1);
}

fn make_room(sandbox: &Sandbox) {
    fs::remove_file(sandbox.path("store/filler")).unwrap();
}

#[test]
fn a_claim_on_a_full_disk_is_an_error_and_works_once_there_is_room() {
    on_a_small_disk(|sandbox| {
        sandbox.run("run used -- true").exits(0);
        fill(sandbox);
        sandbox.run("run new -- echo ran").fails_with(FULL).prints("");
        sandbox.run("run used -- echo ran").exits(0).prints("ran\n");
        sandbox.run("status").exits(0);
        make_room(sandbox);
        assert_eq!(sandbox.run("run new -- true").exits(0).stderr, "");
        sandbox.assert_tidy("new");
    });
}

#[test]
fn a_disk_with_no_inodes_left_keeps_the_holder_and_lets_a_hung_job_be_stopped() {
    on_a_small_disk(|sandbox| {
        let guard = sandbox.lease("l").acquire().unwrap();
        sandbox.shell("for n in $(seq 64); do touch store/filler$n; done").finish().exits(1);
        sandbox.run("run l --wait=50ms -- true").exits(75);
        guard.release().unwrap();
        sandbox.shell("for n in $(seq 64); do touch store/filler$n; done").finish().exits(1);
        let gate = sandbox.gate("gate");
        let hung = sandbox.job("run l", &gate.script()).start();
        gate.reached();
        sandbox.run("run l --steal -- echo ran").exits(0).prints("ran\n");
        assert_ne!(hung.finish().code(), 0);
        sandbox.shell("rm store/filler*").finish().exits(0);
        sandbox.run("run l -- true").exits(0);
    });
}

#[test]
fn a_job_that_fills_the_disk_keeps_its_exit_code_and_frees_the_lease() {
    on_a_small_disk(|sandbox| {
        sandbox.job("run l", &format!("{FILL}; exit 7")).finish().exits(7);
        assert_eq!(sandbox.status("l")["last_run"]["exit_code"], 7);
        make_room(sandbox);
        let filling = sandbox.job("run l --every 1h", &format!("{FILL}; exit 0")).finish();
        assert_eq!(filling.exits(0).stderr, "");
        sandbox.run("run l --every 1h -- false").exits(0);
        assert_eq!(sandbox.status("l")["state"], "free");
        sandbox.assert_tidy("l");
    });
}

#[test]
fn with_no_blocks_or_no_inodes_a_job_has_its_turn_and_its_failure_is_heard() {
    on_a_small_disk(|sandbox| {
        sandbox.run("run l -- true").exits(0);
        for filling in [FILL, "n=0; while touch store/filler$n; do n=$((n + 1)); done"] {
            sandbox.shell(filling).finish();
            let mut call = sandbox.tenure("run l --log --every 1h --force --on-failure");
            let script = "tenure run l -- true; echo busy $?; exit 3";
            let failed = call.args(["echo hook", "--", "sh", "-c", script]).finish();
            failed.exits(3).says("busy 75\n").says("exited with code 3").prints("hook\n");
            sandbox.job("run l --every 1h --force", "rm store/filler*").finish().exits(0);
            sandbox.run("status --check").exits(0);
        }
    });
}

#[test]
fn an_alert_does_not_take_the_place_of_output_that_the_log_had_no_room_for() {
    on_a_small_disk(|sandbox| {
        sandbox.run("run l -- true").exits(0);
        fill(sandbox);
        sandbox.job("run l --log --notify cat", "echo boom; exit 3").finish().exits(3).says("boom");
    });
}

#[test]
fn a_refresh_spends_no_token_unless_it_has_room_for_the_next() {
    on_a_small_disk(|sandbox| {
        let refresh = |script| sandbox.job("refresh l --lifetime 1us", script).finish();
        refresh("echo old").exits(0);
        fill(sandbox);
        refresh("touch spent; echo new").fails_with(FULL);
        assert!(!sandbox.path("spent").exists());
        assert_eq!(sandbox.read("store/l.lease/value"), "old\n");
        make_room(sandbox);
        refresh(&format!("{FILL}; echo new")).exits(0).prints("new\n");
        assert_eq!(sandbox.read("store/l.lease/value"), "new\n");
    });
}

#[test]
fn a_sweep_stops_at_a_full_disk_and_resumes_once_there_is_room() {
    on_a_small_disk(|sandbox| {
        let items: String = (0..40).map(|item| format!("{item:0200}\n")).collect();
        sandbox.write("items", &items);
        let sweep = |more: &str| {
            sandbox.job("sweep l --items items --resume", &format!("echo $1 >>done; {more}"))
        };
        sweep(&format!("{FILL}; :")).finish().fails_with(FULL);
        make_room(sandbox);
        sweep(":").finish().exits(0);
        let done = sandbox.read("done");
        let mut lines: Vec<_> = done.lines().collect();
        assert!(lines.len() <= 41);
        lines.dedup();
        assert_eq!(lines, items.lines().collect::<Vec<_>>());
    });
}

#[test]
fn a_read_only_store_refuses_a_claim_and_still_answers_what_needs_none() {
    on_a_small_disk(|sandbox| {
        sandbox.run("refresh token --lifetime 1h -- echo old").exits(0);
        sandbox.run("run l --every 1h -- true").exits(0);
        sandbox.shell("mount -o remount,bind,ro store").finish().exits(0);
        for words in ["run l -- true", "run new -- true", "acquire l --ttl 1h", "forget l"] {
            sandbox.run(words).fails_with("Read-only file system (os error 30); use a path");
        }
        sandbox.run("run l --every 1h -- false").exits(0);
        sandbox.run("refresh token --lifetime 1h -- false").exits(0).prints("old\n");
        assert_eq!(sandbox.status("l")["last_run"]["outcome"], "succeeded");
    });
}

#[test]
fn a_sweep_whose_end_cannot_be_saved_has_failed_to_its_hooks_and_its_check() {
    on_a_small_disk(|sandbox| {
        sandbox.write("items", "a\n");
        let mut sweep = sandbox.tenure("sweep l --items items --every daily --on-success");
        sweep.args(["echo success", "--on-failure", "echo failure", "--", "sh", "-c"]);
        sweep.arg(format!("{FILL}; true")).finish().exits(125).prints("failure\n");
        sandbox.run("status l --check -q").exits(1);
    });
}
