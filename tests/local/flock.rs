//! `--flock`, against other programs' locks on the same file.

use std::fs::File;
use std::time::Duration;

use fs2::FileExt;
use tenure::{Cancel, ErrorKind, State};

use crate::support::{Sandbox, Spawn, has_tool, refusal, served, wait_until};

fn lock_file(sandbox: &Sandbox) -> File {
    File::options().append(true).create(true).open(sandbox.path("lock")).unwrap()
}

/// Whether fs2 can take the lock shared, and whether exclusively. A child that another test forks
/// may have a copy of the descriptor, so closing it is not enough.
fn fs2_can_lock(sandbox: &Sandbox) -> [bool; 2] {
    [FileExt::try_lock_shared, FileExt::try_lock_exclusive].map(|try_lock: fn(&File) -> _| {
        let file = lock_file(sandbox);
        try_lock(&file).and_then(|()| FileExt::unlock(&file)).is_ok()
    })
}

#[test]
fn a_job_excludes_flock_1() {
    if !has_tool("flock") {
        return;
    }
    let sandbox = Sandbox::new();
    let script = "flock -n -s lock true; printf $?; flock -n lock true; printf $?";
    sandbox.job("run l --flock lock", script).finish().prints("11");
    sandbox.job("run l --flock lock --shared", script).finish().prints("01");
    sandbox.shell(script).finish().prints("00");
}

#[test]
fn flock_1_excludes_a_job_until_it_ends() {
    if !has_tool("flock") {
        return;
    }
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = sandbox.command("flock").args(["lock", "-c", &gate.script()]).start();
    gate.reached();
    sandbox.run("run l --flock lock -- true").exits(75).says("lock is locked by");
    sandbox.run("run l --flock lock --wait=50ms -- true").exits(75).says("gave up");
    let status = sandbox.lease("l").status().unwrap();
    assert_eq!((status.state, status.last_run, status.busy_skips), (State::Free, None, 2));
    let waiter = sandbox.tenure("run l --flock lock --wait -- flock -n lock true").start();
    waiter.wait_to_say("waiting for lock");
    gate.open();
    script.finish().exits(0);
    waiter.finish().exits(1);
}

#[test]
fn a_guard_excludes_fs2_and_leaves_the_file_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.write("lock", "precious");
    let request = || sandbox.lease("l").request().flock(sandbox.path("lock"));
    for (request, others) in [(request(), [false, false]), (request().shared(), [true, false])] {
        let held = request.acquire().unwrap();
        assert_eq!(fs2_can_lock(&sandbox), others);
        drop(held);
        assert_eq!(fs2_can_lock(&sandbox), [true, true]);
    }
    assert_eq!(sandbox.read("lock"), "precious");
}

#[test]
fn fs2_excludes_guards_until_it_unlocks() {
    let sandbox = Sandbox::new();
    let (lease, file, cancel) = (sandbox.lease("l"), lock_file(&sandbox), Cancel::new());
    let request = || lease.request().flock(sandbox.path("lock"));
    FileExt::lock_shared(&file).unwrap();
    assert_eq!(refusal(request().try_acquire()), ErrorKind::Busy);
    drop(request().shared().try_acquire().unwrap());

    FileExt::lock_exclusive(&file).unwrap();
    let [quitter, readers @ ..] = [request().cancel_on(&cancel), request(), request(), request()]
        .map(|request| std::thread::spawn(|| request.shared().acquire()));
    wait_until("all to reach the file", || lease.status().unwrap().holders.len() == 4);
    cancel.cancel();
    assert_eq!(refusal(served(quitter)), ErrorKind::Cancelled);
    assert!(readers.iter().all(|reader| !reader.is_finished()));
    FileExt::unlock(&file).unwrap();
    let _readers = readers.map(|reader| served(reader).unwrap());
    assert_eq!(fs2_can_lock(&sandbox), [true, false]);
}

#[test]
fn a_wait_that_was_given_up_does_not_keep_the_lock_or_strand_the_next() {
    let sandbox = Sandbox::new();
    let file = lock_file(&sandbox);
    let request = || sandbox.lease("l").request().flock(sandbox.path("lock"));
    FileExt::lock_exclusive(&file).unwrap();
    assert_eq!(
        refusal(request().timeout(Duration::from_millis(50)).acquire()),
        ErrorKind::TimedOut
    );
    FileExt::unlock(&file).unwrap();
    let next = request();
    drop(served(std::thread::spawn(|| next.acquire())).unwrap());
    wait_until("the lock to be free", || fs2_can_lock(&sandbox) == [true, true]);
}

#[test]
fn the_lock_outlives_a_killed_tenure_but_not_a_finished_job() {
    let sandbox = Sandbox::new();
    let [daemon, orphan] = ["daemon", "orphan"].map(|name| sandbox.gate(name));
    sandbox.job("run l --flock lock", &format!("({}) &", daemon.script())).finish().exits(0);
    daemon.reached();
    assert_eq!(fs2_can_lock(&sandbox), [true, true]);

    let holder = sandbox.hold("run l --flock lock", &orphan);
    holder.signal(rustix::process::Signal::KILL);
    holder.finish();
    assert_eq!(fs2_can_lock(&sandbox), [false, false]);
    orphan.open();
    wait_until("the lock to be free", || fs2_can_lock(&sandbox) == [true, true]);
}

#[test]
fn a_thief_gets_the_lock_of_the_job_that_it_stops() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("run l --flock lock", &sandbox.gate("gate"));
    sandbox.run("run l --flock lock --steal -- true").exits(0);
    holder.finish().exits(75);
}

#[test]
fn a_file_that_cannot_be_opened_is_an_error_and_not_busy() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --flock missing/lock -- true").exits(125).says("cannot open missing/lock");
    sandbox.run("run l --flock . -- true").exits(0);
}
