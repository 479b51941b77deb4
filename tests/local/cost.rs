//! What waiting costs in wake-ups, threads and descriptors, as `/proc` counts them.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tenure::{ErrorKind, Lease, Store};

use crate::support::{Process, Sandbox, Spawn, enqueue, refusal, role, served, wait_until};

const CROWD: usize = 500;

/// How often a process has gone to sleep, or `None` while it is awake.
fn sleeps(process: &Process) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("voluntary_ctxt_switches:")?
        .parse()
        .ok()
        .filter(|_| field("State:") == Some("S (sleeping)"))
}

/// Waits for half a second in which none of `processes` wakes, which never comes if one polls.
#[track_caller]
fn wait_for_silence(processes: &[Process]) -> Vec<Option<u64>> {
    let (mut last, mut since) = (Vec::new(), Instant::now());
    wait_until("everyone to sleep", || {
        let counts: Vec<_> = processes.iter().map(sleeps).collect();
        if counts != last || counts.contains(&None) {
            (last, since) = (counts, Instant::now());
        }
        since.elapsed() > Duration::from_millis(500)
    });
    last
}

fn count(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// Runs `test` on the lease `l` in a process of its own, which may open 1,024 files.
fn alone(test: impl FnOnce(Lease)) {
    if role().is_none() {
        let sandbox = Sandbox::new();
        sandbox.child("alone").finish().exits(0);
        return;
    }
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), ..limit }).unwrap();
    test(Store::open_default().unwrap().lease("l").unwrap());
}

#[test]
fn waiters_sleep_and_a_release_leaves_the_rest_of_the_queue_asleep() {
    // A waiter's look every 30 seconds can spoil one try, but not all of them.
    wait_until("a release that wakes only the lookouts", || {
        let sandbox = Sandbox::new();
        let lease = sandbox.lease("l");
        let held = lease.acquire().unwrap();
        let next = enqueue(&lease, lease.request());
        let waiters = [(); 8].map(|()| sandbox.queue_job("l", "", "true"));
        waiters.iter().for_each(|waiter| waiter.wait_to_say("waiting for"));
        let before = wait_for_silence(&waiters);
        drop(held);
        let _next = served(next).unwrap();
        wait_for_silence(&waiters)[2..] == before[2..]
    });
}

#[test]
fn watchers_sleep_while_nothing_changes() {
    let sandbox = Sandbox::new();
    let _held = sandbox.hold("run held --ttl 1h", &sandbox.gate("held"));
    let orphaned = sandbox.hold("run orphaned", &sandbox.gate("orphaned"));
    orphaned.signal(Signal::KILL);
    sandbox.run("run free -- true").exits(0);
    sandbox.run("acquire expired --ttl 1ms").exits(0);
    let watchers = ["watch", "watch unused"].map(|words| sandbox.tenure(words).start());
    wait_for_silence(&watchers);
    assert!(watchers.iter().all(|watcher| watcher.stdout().contains("initial")));
}

#[test]
fn five_hundred_processes_wait_under_the_default_descriptor_limit() {
    let sandbox = Sandbox::new();
    let held = sandbox.lease("l").acquire().unwrap();
    let script = format!(
        "ulimit -n 1024; for _ in $(seq {CROWD}); do tenure run l --wait -q -- echo & done; wait"
    );
    let crowd = sandbox.shell(&script).start();
    sandbox.wait_for_waiters("l", CROWD);
    drop(held);
    let done = crowd.finish();
    assert_eq!((done.stderr.as_str(), done.stdout.len()), ("", CROWD));
}

#[test]
fn five_hundred_threads_wait_under_the_default_descriptor_limit() {
    alone(|lease| {
        let (held, start) = (lease.acquire().unwrap(), std::sync::Barrier::new(CROWD));
        std::thread::scope(|scope| {
            let wait = || {
                start.wait();
                lease.acquire()?.release()
            };
            let crowd: Vec<_> = (0..CROWD).map(|_| scope.spawn(wait)).collect();
            wait_until("the crowd", || {
                crowd.iter().any(|thread| thread.is_finished())
                    || lease.status().unwrap().waiters.len() == CROWD
            });
            drop(held);
            crowd.into_iter().for_each(|thread| thread.join().unwrap().unwrap());
        });
    });
}

#[cfg(feature = "tokio")]
#[test]
fn five_hundred_tasks_wait_with_no_thread_of_their_own() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    alone(|lease| {
        runtime().block_on(async {
            let (held, threads) = (lease.acquire().unwrap(), count("/proc/self/task"));
            let wait = |lease: Lease| async move { lease.acquire_async().await.unwrap().fence() };
            let crowd: Vec<_> = (0..CROWD).map(|_| tokio::spawn(wait(lease.clone()))).collect();
            while lease.status().unwrap().waiters.len() < CROWD {
                assert!(!crowd.iter().any(|task| task.is_finished()));
                tokio::task::yield_now().await;
            }
            assert_eq!(count("/proc/self/task"), threads);
            let first = held.fence();
            drop(held);
            for task in crowd {
                assert!(task.await.unwrap() > first);
            }
        });
    });
}

#[test]
fn waits_for_a_flock_that_time_out_leave_one_thread_at_most() {
    alone(|lease| {
        let file = fs::File::create("lock").unwrap();
        file.lock().unwrap();
        let usage = || [count("/proc/self/task"), count("/proc/self/fd")];
        let [threads, descriptors] = usage();
        for _ in 0..20 {
            let request = lease.request().flock("lock").timeout(Duration::from_millis(10));
            assert_eq!(refusal(request.acquire()), ErrorKind::TimedOut);
        }
        assert!(usage()[0] <= threads + 1 && usage()[1] <= descriptors + 1, "{:?}", usage());
    });
}

#[test]
fn a_guard_takes_two_descriptors_and_all_idle_handles_64() {
    alone(|lease| {
        let (store, before) = (lease.store(), count("/proc/self/fd"));
        let leases: Vec<_> = (0..480).map(|key| store.lease(&key.to_string()).unwrap()).collect();
        for request in [Lease::request, |lease: &Lease| lease.request().shared()] {
            let (mut guards, idle) = (Vec::new(), count("/proc/self/fd"));
            for lease in &leases {
                guards.push(request(lease).acquire().unwrap());
                assert!(count("/proc/self/fd") <= idle + 2 * guards.len());
            }
            drop(guards);
            assert!(count("/proc/self/fd") <= before + 64);
        }
    });
}
