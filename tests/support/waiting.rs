//! Waiters and watchers that a test can hold on to without hanging.

use std::fmt::Debug;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tenure::{ErrorKind, Event, EventKind, Guard, Lease, Request, Status, Watch};

use super::{DEADLINE, Process, Sandbox, Spawn, wait_until};

/// Less than the 30 seconds after which a waiter looks unasked, which would hide a lost wake-up.
pub const PROMPTLY: Duration = Duration::from_secs(25);

/// Calls `start`, and waits until the queue of `lease` is longer for it.
#[track_caller]
fn joining<T>(lease: &Lease, start: impl FnOnce() -> T) -> T {
    let length = || lease.status().unwrap().waiters.len();
    let (before, started) = (length(), start());
    wait_until("a waiter to join the queue", || length() > before);
    started
}

/// Starts a thread on `request`, and waits until it is in the queue of `lease`.
#[track_caller]
pub fn enqueue(lease: &Lease, request: Request) -> JoinHandle<tenure::Result<Guard>> {
    joining(lease, || thread::spawn(|| request.acquire()))
}

/// Joins a thread that should have been woken.
#[track_caller]
pub fn served<T>(thread: JoinHandle<T>) -> T {
    let started = Instant::now();
    wait_until("a thread to be served", || thread.is_finished());
    assert!(started.elapsed() < PROMPTLY, "a waiter was not woken");
    thread.join().unwrap()
}

#[track_caller]
pub fn refusal<T: Debug>(result: tenure::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

impl Sandbox {
    /// Starts `tenure run NAME --wait OPTIONS` on a script, and waits until it is in the queue.
    #[track_caller]
    pub fn queue_job(&self, name: &str, options: &str, script: &str) -> Process {
        let mut job = self.job(&format!("run {name} --wait {options}"), script);
        joining(&self.lease(name), || job.start())
    }
}

impl Process {
    /// Waits until standard error has `text` in it.
    #[track_caller]
    pub fn wait_to_say(&self, text: &str) {
        wait_until(text, || self.stderr().contains(text));
    }
}

/// A watch on a thread of its own.
pub struct Events(Receiver<tenure::Result<Event>>);

impl Events {
    pub fn of(watch: tenure::Result<Watch>) -> Self {
        let (mut watch, (sender, receiver)) = (watch.unwrap(), mpsc::channel());
        thread::spawn(move || watch.all(|event| sender.send(event).is_ok()));
        Self(receiver)
    }

    #[track_caller]
    pub fn next(&self) -> Event {
        self.0.recv_timeout(DEADLINE).expect("an event").unwrap()
    }

    /// The status after the next event, which must be of this kind.
    #[track_caller]
    pub fn expect(&self, kind: EventKind) -> Status {
        let event = self.next();
        assert_eq!(event.kind, kind, "{event:?}");
        event.status
    }

    /// Skips events until one leaves a status that is `wanted`.
    pub fn until(&self, wanted: impl FnMut(&Status) -> bool) -> Status {
        std::iter::repeat_with(|| self.next().status).find(wanted).unwrap()
    }
}
