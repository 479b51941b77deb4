//! Filesystems that do not share their locks or that refuse a call, and a `/proc` with no boot id.

use crate::support::{Sandbox, Spawn, can_run_under, has_tool};
use crate::trace::{can_trace, trace};

/// Runs `script` in a mount namespace of its own, after `mount` has put a FUSE filesystem at `view`.
fn on_fuse(mount: &str, script: &str) -> Option<crate::support::Done> {
    let sandbox = Sandbox::new();
    let setup = format!("mkdir real work low view; {mount} 2>/dev/null || exit 99");
    let script = format!(
        "{setup}; export TENURE_STORE=$PWD/view/store; ({script}); code=$?; umount view; exit $code"
    );
    let can_try = has_tool(mount.split(' ').next()?) && can_run_under("unshare -m");
    let done = can_try.then(|| sandbox.under("unshare -m", &sandbox.shell(&script)).finish())?;
    (done.code() != 99).then_some(done).or_else(|| {
        eprintln!("skipped: FUSE cannot be mounted here");
        None
    })
}

#[test]
fn a_store_on_fuse_is_refused_unless_it_is_vouched_for() {
    let script = "TENURE_ASSUME_LOCAL=1 tenure run l -- echo vouched; tenure run l -- echo ran";
    if let Some(done) = on_fuse("bindfs real view", script) {
        done.exits(125).prints("vouched\n").says("(fuse").says("TENURE_ASSUME_LOCAL=1");
    }
}

#[test]
fn a_store_on_fuse_overlayfs_works() {
    let mount = "fuse-overlayfs -o lowerdir=low,upperdir=real,workdir=work view";
    if let Some(done) = on_fuse(mount, "tenure run l -- tenure run l -- echo ran") {
        done.exits(75).prints("");
    }
}

#[test]
fn a_value_is_saved_where_the_filesystem_cannot_set_room_aside() {
    if !can_trace() {
        return;
    }
    for error in ["EINVAL", "EOPNOTSUPP"] {
        let sandbox = Sandbox::new();
        let refresh = sandbox.tenure("refresh l --lifetime 1h -- echo token");
        let (done, _) = trace(&sandbox, &format!("-e inject=fallocate:error={error}"), &refresh);
        done.exits(0).prints("token\n");
        assert!(sandbox.read("trace").contains("(INJECTED)"));
        sandbox.run("refresh l --lifetime 1h -- false").exits(0).prints("token\n");
    }
}

/// NFS refuses an exclusive `flock` on a file that is open only for reading.
#[test]
fn a_flock_file_is_opened_for_writing_where_nfs_needs_that() {
    if !can_trace() || !has_tool("flock") {
        return;
    }
    for error in ["EBADF", "EIO"] {
        let sandbox = Sandbox::new();
        sandbox.write("old.lock", "");
        let job = sandbox.tenure("run l --flock old.lock -- flock -n -E 9 old.lock true");
        let first_lock = format!("-P old.lock -e inject=flock:error={error}:when=1");
        trace(&sandbox, &first_lock, &job).0.exits(9);
        let calls = sandbox.read("trace");
        assert!(calls.split_once("(INJECTED)").unwrap().1.contains("O_RDWR"), "{calls}");
    }
}

/// Runs what follows as systemd's `ProcSubset=pid` would.
const NO_BOOT_ID: &str = "unshare -m sh hide.sh";

fn without_boot_id() -> Option<Sandbox> {
    let sandbox = Sandbox::new();
    sandbox.write("hide.sh", "mount -t proc -o subset=pid proc /proc && exec \"$@\"");
    let works = sandbox.shell(&format!("{NO_BOOT_ID} true")).finish().code() == 0;
    works.then_some(sandbox).or_else(|| {
        eprintln!("skipped: /proc cannot be mounted here");
        None
    })
}

#[test]
fn with_no_boot_id_work_is_done_once_in_each_boot() {
    let Some(sandbox) = without_boot_id() else { return };
    let once = |wrapper: &str| {
        sandbox.shell(&format!("{wrapper} tenure once l -- echo ran")).finish().exits(0)
    };
    once(NO_BOOT_ID).prints("ran\n");
    once(NO_BOOT_ID).prints("");
    once("").prints("");
    // The success is moved to before this boot.
    let earlier = r#"sed -i 's/"started":"2[0-9]*/"started":"2001/g' store/l.lease/*.json"#;
    sandbox.shell(earlier).finish().exits(0);
    once(NO_BOOT_ID).prints("ran\n");
}

#[test]
fn callers_with_and_without_a_boot_id_do_not_restart_each_others_ttl() {
    let Some(sandbox) = without_boot_id() else { return };
    for (holder, rival) in [(NO_BOOT_ID, ""), ("", NO_BOOT_ID)] {
        let script = format!("{holder} tenure acquire l --ttl 1us && {rival} tenure run l -- true");
        sandbox.shell(&script).finish().exits(0);
    }
}

#[test]
fn a_caller_whose_clock_is_shifted_by_a_time_namespace_ends_no_ttl_early() {
    let (sandbox, shifted) = (Sandbox::new(), "unshare -T -f --monotonic 7200");
    if sandbox.shell(&format!("{shifted} true")).finish().code() != 0 {
        return eprintln!("skipped: there are no time namespaces here");
    }
    sandbox.run("acquire l --ttl 1h").exits(0);
    sandbox.shell(&format!("{shifted} tenure run l -- true")).finish().exits(75);
}
