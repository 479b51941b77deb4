//! Waiting for a file's lock with a deadline, or without a thread of one's own.
//!
//! `flock` can be neither polled nor timed out, so another thread blocks in it. There is one such
//! thread for each file and mode, however many callers wait or have given up.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use crate::error::{Error, Result};
use crate::os::{self, FileId, LockFile, LockMode};

/// The sleepers of each thread that is blocked, oldest first.
static THREADS: Mutex<Vec<(Wanted, Queue)>> = Mutex::new(Vec::new());

type Queue = VecDeque<Weak<Mutex<Slot>>>;

/// A lock that is waited for. The pid keeps a forked child from counting on its parent's threads.
#[derive(Clone, Copy, PartialEq)]
struct Wanted {
    file: FileId,
    mode: LockMode,
    pid: u32,
}

/// One caller's wait. Dropping it gives the wait up, and frees a lock that it was handed.
#[derive(Default)]
pub(crate) struct Sleeper(Arc<Mutex<Slot>>);

#[derive(Default)]
struct Slot {
    waker: Option<Waker>,
    is_woken: bool,
    handed: Option<LockFile>,
}

impl Sleeper {
    /// Returns whether it has been woken since the last [`Sleeper::take`].
    pub fn set_waker(&self, waker: Waker) -> bool {
        let mut slot = os::lock(&self.0);
        slot.waker = Some(waker);
        slot.is_woken
    }

    /// The lock, if it has been handed one. Its file may have been replaced meanwhile.
    pub fn take(&self) -> Option<LockFile> {
        let mut slot = os::lock(&self.0);
        slot.is_woken = false;
        slot.handed.take()
    }

    /// Has the waker woken once the lock in the way has been free.
    pub fn wake_when_free(&self, file: LockFile) -> Result<()> {
        let path = Arc::clone(file.path());
        self.join(file).map_err(|cause| Error::file("wait for", &path, cause))
    }

    fn join(&self, file: LockFile) -> io::Result<()> {
        let wanted = Wanted { file: file.entry()?.id, mode: file.mode(), pid: os::pid() };
        let (own, mut threads) = (Arc::downgrade(&self.0), os::lock(&THREADS));
        if let Some((_, sleepers)) = threads.iter_mut().find(|(other, _)| *other == wanted) {
            sleepers.retain(|other| other.strong_count() > 0);
            if !sleepers.iter().any(|other| other.ptr_eq(&own)) {
                sleepers.push_back(own);
            }
            return Ok(());
        }
        let thread = std::thread::Builder::new().name("tenure-flock".into());
        thread.spawn(move || serve(file, wanted))?;
        threads.push((wanted, [own].into()));
        Ok(())
    }
}

/// Whether a thread here waits for `file` on behalf of nobody. It takes the lock for a moment when
/// that comes free.
pub(super) fn has_idle_thread(file: &LockFile) -> bool {
    let threads = os::lock(&THREADS);
    let mut idle = threads.iter().filter(|(_, all)| all.iter().all(|it| it.strong_count() == 0));
    idle.any(|(wanted, _)| file.entry().is_ok_and(|entry| entry.id == wanted.file))
}

/// Gets an exclusive lock for each sleeper in turn. If that fails, or once the first has a shared one,
/// they are all woken to try for themselves.
fn serve(mut file: LockFile, wanted: Wanted) {
    let path = Arc::clone(file.path());
    loop {
        let mut locked = file.lock(true).is_ok().then_some(file);
        let next =
            LockFile::open(&path, wanted.mode, false).ok().filter(|_| wanted.mode.is_exclusive);
        let next =
            next.filter(|it| locked.is_some() && it.entry().is_ok_and(|it| it.id == wanted.file));
        let mut threads = os::lock(&THREADS);
        let Some(index) = threads.iter().position(|(other, _)| *other == wanted) else { return };
        let (sleepers, mut wakers) = (&mut threads[index].1, Vec::new());
        while (locked.is_some() || next.is_none()) && !sleepers.is_empty() {
            if let Some(sleeper) = sleepers.pop_front().and_then(|it| it.upgrade()) {
                let mut slot = os::lock(&sleeper);
                (slot.handed, slot.is_woken) = (locked.take(), true);
                wakers.extend(slot.waker.clone());
            }
        }
        drop(locked);
        let next = next.filter(|_| !sleepers.is_empty());
        if next.is_none() {
            threads.swap_remove(index);
        }
        drop(threads);
        wakers.into_iter().for_each(Waker::wake);
        let Some(next) = next else { return };
        file = next;
    }
}
