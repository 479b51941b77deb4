//! A copy of this process that outlives it.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::{Pid, Signal, WaitOptions};

use super::{Signals, entry, signal_all};
use crate::core::Process;

/// A forked process in a session of its own, with every signal blocked. Dropping this kills it.
pub(crate) struct Forked(pub Process);

impl Forked {
    /// Runs `work` in the new process with only the descriptors `kept` open.
    ///
    /// Other threads do not come along, so `work` must take no lock that one of them could hold.
    /// It may allocate: the C library's allocator stays usable across a fork, and the command sees to it
    /// that its own does.
    pub fn start(
        name: &std::ffi::CStr,
        kept: &[BorrowedFd<'_>],
        work: impl FnOnce(),
    ) -> io::Result<Self> {
        let pid = Signals::blocked(|| {
            // SAFETY: the child runs only `work`, on the terms above, and never returns.
            let pid = unsafe { libc::fork() };
            if pid == 0 {
                _ = rustix::process::setsid();
                rename(name);
                close_all_but(kept);
                _ = catch_unwind(AssertUnwindSafe(work));
                // SAFETY: `_exit` runs no destructor, so no closed descriptor is used again.
                unsafe { libc::_exit(0) }
            }
            u32::try_from(pid).map_err(|_| io::Error::last_os_error())
        })?;
        entry(pid)
            .map(|entry| Self(entry.process))
            .ok_or_else(|| io::Error::other("it died at once"))
    }
}

/// Keeps the process out of reach of a `killall` that is meant for its parent.
fn rename(_name: &std::ffi::CStr) {
    // SAFETY: PR_SET_NAME takes a C string.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_NAME, _name.as_ptr());
    }
}

fn close_all_but(kept: &[BorrowedFd<'_>]) {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| kept.iter().all(|kept| kept.as_raw_fd() != *fd)) {
        // SAFETY: whatever owned it in the parent is never used or dropped in this process.
        unsafe { libc::close(fd) };
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        signal_all(&[self.0], Signal::KILL);
        let pid = self.0.pid.try_into().ok().and_then(Pid::from_raw);
        _ = pid.map(|pid| {
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()))
        });
    }
}
