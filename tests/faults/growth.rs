//! Nothing grows without bound. `GROWTH_RUNS` sets the number of runs, and a hundredth of them
//! are followed by a crash.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;
use tenure::{Cancel, Every, Lease, Store};

use crate::support::{Sandbox, Spawn, role, wait_until};

#[test]
fn a_folder_stays_small_and_tidy_through_runs_and_crashes() {
    let runs = std::env::var("GROWTH_RUNS").map_or(3000, |runs| runs.parse().unwrap());
    let sandbox = Sandbox::new();
    let crashes = ["run l --wait", "run l --wait --every 1us", "refresh l --lifetime 1us"];
    let (lease, mut largest) = (sandbox.lease("l"), 0);
    for run in 0..runs {
        if run % 10 == 0 {
            sandbox.run("run l --wait -- true").exits(0);
        } else {
            lease.request().label("x".repeat(run % 1024)).acquire().unwrap().release().unwrap();
        }
        if run % 100 == 0 {
            // The holder dies with its job, which is in a process group of their own.
            sandbox.job(crashes[run / 100 % 3], "kill -9 0").finish().exits(137);
            let files = fs::read_dir(sandbox.lease_folder("l")).unwrap();
            let size = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
            largest = largest.max(size);
        }
    }
    drop(lease);
    sandbox.run("refresh l --lifetime 1h -- echo token").exits(0);
    println!("{runs} runs: at most {largest} bytes; left {:?}", sandbox.files_of("l"));
    assert!(largest < 1_000_000);
    sandbox.assert_tidy("l");
}

#[test]
fn what_the_dead_leave_is_cleared_away_even_if_the_queue_never_empties() {
    let sandbox = Sandbox::new();
    let _guard = sandbox.lease("l").acquire().unwrap();
    let waiter = sandbox.tenure("run l --wait -- true").start();
    sandbox.wait_for_waiters("l", 1);
    let stray = format!("store/l.lease/{}.fifo", uuid::Uuid::new_v4());
    sandbox.command("mkfifo").arg(&stray).finish().exits(0);
    wait_until("the stray to go", || {
        sandbox.run("run l --wait=1ms -- true").exits(75);
        !sandbox.path(&stray).exists()
    });
    waiter.signal(Signal::KILL);
}

/// One use of each part of the library, with the ways in which it can be refused.
fn use_everything(lease: &Lease) {
    let guard = lease.request().also("other").acquire().unwrap();
    lease.try_acquire().unwrap_err();
    lease.request().timeout(Duration::from_micros(100)).acquire().unwrap_err();
    let cancel = Cancel::new();
    cancel.cancel();
    lease.request().cancel_on(&cancel).acquire().unwrap_err();
    lease.force_release().unwrap();
    assert!(guard.wait_lost(Duration::MAX).unwrap().is_some());
    drop(guard);
    lease.request().acquire_detached(Some("id")).unwrap();
    lease.detached("id").unwrap().release().unwrap();
    lease.once(Every::Boot, || Ok::<_, ()>(())).unwrap();
    lease.refresh(|_| false, |_| Ok::<_, ()>(1)).unwrap();
    lease.refresh(|_: &u8| false, |_| Err(())).unwrap_err();
    lease.sweep(0..2).run(|item| Ok::<_, String>(*item)).unwrap();
    tenure::job::Job::new("true").run(lease.request()).unwrap();
    lease.history().unwrap();
    drop(lease.watch().unwrap());
    lease.forget().unwrap();
}

#[test]
fn a_long_lived_user_of_the_library_leaks_no_descriptor_or_thread() {
    if role().is_none() {
        // Counted in a process where no other test runs.
        Sandbox::new().child("user").finish().exits(0);
        return;
    }
    let census =
        || ["fd", "task"].map(|of| fs::read_dir(format!("/proc/self/{of}")).unwrap().count());
    let store = Store::open_default().unwrap();
    use_everything(&store.lease("warm-up").unwrap());
    let before = census();
    let kept = store.lease("kept").unwrap();
    for round in 0..25 {
        use_everything(&kept);
        use_everything(&store.lease(&format!("passing-{round}")).unwrap());
        assert!(census()[0] <= before[0] + 20, "{before:?}, then {:?}", census());
    }
    drop(kept);
    assert_eq!(census(), before);
}
