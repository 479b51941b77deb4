//! `FileLock`.

use std::fs::{self, File};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tenure::{ErrorKind, FileLock};

use crate::support::{DEADLINE, Sandbox, refusal, served};

/// Starts a thread on `lock`, and returns once it is waiting.
fn waiting(lock: FileLock) -> thread::JoinHandle<tenure::Result<tenure::FileGuard>> {
    let (sender, receiver) = mpsc::channel();
    let waiter = thread::spawn(move || lock.on_wait(move |_| sender.send(()).unwrap()).acquire());
    receiver.recv_timeout(DEADLINE).unwrap();
    waiter
}

#[test]
fn it_and_the_standard_librarys_lock_exclude_each_other_and_the_file_is_left_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.write("lock", "mine");
    let (lock, file) =
        (FileLock::at(sandbox.path("lock")), File::open(sandbox.path("lock")).unwrap());
    let guard = lock.clone().shared().acquire().unwrap();
    assert!(file.try_lock().is_err());
    file.try_lock_shared().unwrap();
    drop(guard);
    assert_eq!(refusal(lock.try_acquire()), ErrorKind::Busy);
    drop(file);
    drop(lock.try_acquire().unwrap());
    assert_eq!(sandbox.read("lock"), "mine");
}

#[test]
fn a_wait_that_times_out_leaves_the_lock_free() {
    let sandbox = Sandbox::new();
    let lock = FileLock::at(sandbox.path("new/folder/lock"));
    let guard = lock.acquire().unwrap();
    let hurried = lock.clone().timeout(Duration::from_millis(20));
    assert_eq!(refusal(hurried.acquire()), ErrorKind::TimedOut);
    let waiter = waiting(lock.timeout(DEADLINE));
    drop(guard);
    drop(served(waiter).unwrap());
}

#[test]
fn threads_lose_no_update_however_they_wait() {
    let sandbox = Sandbox::new();
    sandbox.write("count", "0");
    thread::scope(|scope| {
        for number in 0..8 {
            let (lock, sandbox) = (FileLock::at(sandbox.path("lock")), &sandbox);
            let lock = if number % 2 == 0 { lock } else { lock.timeout(DEADLINE) };
            scope.spawn(move || {
                for _ in 0..50 {
                    let _guard = lock.acquire().unwrap();
                    sandbox.write(
                        "count",
                        (sandbox.read("count").parse::<u32>().unwrap() + 1).to_string(),
                    );
                }
            });
        }
    });
    assert_eq!(sandbox.read("count"), "400");
}

#[test]
fn a_waiter_locks_the_file_that_has_taken_the_place_of_the_one_that_it_waited_for() {
    let sandbox = Sandbox::new();
    let lock = FileLock::at(sandbox.path("lock"));
    let guard = lock.acquire().unwrap();
    let waiter = waiting(lock.clone());
    fs::rename(sandbox.path("lock"), sandbox.path("old")).unwrap();
    drop(guard);
    let _guard = served(waiter).unwrap();
    assert_eq!(refusal(lock.try_acquire()), ErrorKind::Busy);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn tasks_take_turns_and_a_dropped_wait_holds_nothing() {
    let sandbox = Sandbox::new();
    let lock = FileLock::at(sandbox.path("lock"));
    let guard = lock.acquire_async().await.unwrap();
    tokio::time::timeout(Duration::from_millis(20), lock.acquire_async()).await.unwrap_err();
    let take = |_| {
        let lock = lock.clone();
        tokio::spawn(async move {
            let _guard = lock.acquire_async().await.unwrap();
            assert_eq!(refusal(lock.try_acquire()), ErrorKind::Busy);
        })
    };
    let tasks: Vec<_> = (0..50).map(take).collect();
    drop(guard);
    for task in tasks {
        task.await.unwrap();
    }
}
