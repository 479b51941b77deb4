//! Hearing of processes and files through kqueue. A queue is itself a descriptor, which is readable
//! for as long as it has an event that nobody has taken.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::without_provenance_mut;
use std::time::Duration;

use rustix::event::kqueue::{
    Event, EventFilter, EventFlags, ProcessEvents, VnodeEvents, kevent, kqueue,
};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, getrlimit};

/// Neither fork nor exec hands it on.
pub(super) struct Queue(OwnedFd);

/// Refuses a descriptor once half of all that the process may have are in use. The usual limit is
/// only 256, and a timer can do the work of a watch.
fn check_room(newest: BorrowedFd<'_>) -> io::Result<()> {
    // A new descriptor gets the lowest number that is free.
    let in_use = u64::from(newest.as_raw_fd().unsigned_abs());
    let is_short = getrlimit(Resource::Nofile).current.is_some_and(|limit| in_use >= limit / 2);
    if is_short { Err(Errno::MFILE.into()) } else { Ok(()) }
}

impl Queue {
    pub fn new() -> io::Result<Self> {
        let queue = kqueue()?;
        check_room(queue.as_fd()).map(|()| Self(queue))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Reports `flags` under `key` until `file` is closed.
    pub fn add_file(&self, file: BorrowedFd<'_>, flags: VnodeEvents, key: usize) -> io::Result<()> {
        check_room(file)?;
        self.add(EventFilter::Vnode { vnode: file.as_raw_fd(), flags }, key)
    }

    /// Any user's process will do, but not one that has begun to exit (`filt_procattach` in
    /// kern_event.c).
    fn add_process(&self, pid: u32, flags: ProcessEvents) -> io::Result<()> {
        let pid = pid.try_into().ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        self.add(EventFilter::Proc { pid, flags }, 0)
    }

    fn add(&self, filter: EventFilter, key: usize) -> io::Result<()> {
        let flags = EventFlags::ADD | EventFlags::CLEAR;
        let change = [Event::new(filter, flags, without_provenance_mut(key))];
        // With no room for events in the answer, a change that fails is an error of the call.
        let none: &mut [Event] = &mut [];
        // SAFETY: the kernel forgets a descriptor's events when it is closed.
        unsafe { kevent(&self.0, &change, none, Some(Duration::ZERO)) }?;
        Ok(())
    }

    /// What has happened to files since the last call, by key.
    pub fn take(&self) -> io::Result<Vec<(usize, VnodeEvents)>> {
        const BATCH: usize = 64;
        let mut taken = Vec::new();
        loop {
            let mut buffer = [std::mem::MaybeUninit::<Event>::uninit(); BATCH];
            // SAFETY: no descriptor is passed, and none that comes back is used.
            let (events, _) = unsafe { kevent(&self.0, &[], &mut buffer, Some(Duration::ZERO)) }?;
            taken.extend(events.iter().filter_map(|event| match event.filter() {
                EventFilter::Vnode { flags, .. } => Some((event.udata().addr(), flags)),
                _ => None,
            }));
            if events.len() < BATCH {
                return Ok(taken);
            }
        }
    }
}

/// A descriptor that becomes readable when the process that has this pid now ends.
pub(crate) fn exit_handle(pid: u32) -> Option<OwnedFd> {
    let queue = Queue::new().ok()?;
    queue.add_process(pid, ProcessEvents::EXIT).ok().map(|()| queue.0)
}

/// A descriptor that becomes readable when `fifo`, which must stay open, is removed, or when the
/// process `keeper` may have closed it by an exit or an exec.
pub(crate) fn keeper_handle(fifo: BorrowedFd<'_>, keeper: u32) -> Option<OwnedFd> {
    let queue = Queue::new().ok()?;
    queue.add_file(fifo, VnodeEvents::DELETE, 0).ok()?;
    queue.add_process(keeper, ProcessEvents::EXIT | ProcessEvents::EXEC).ok().map(|()| queue.0)
}
