//! This process's controlling terminal.

use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};

/// Whether this process is in the foreground group of a terminal. Async-signal-safe.
pub(super) fn is_in_foreground() -> bool {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(c"/dev/tty", flags, Mode::empty()).is_ok_and(|terminal| {
        // SAFETY: these calls only ask.
        unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() }
    })
}

/// Whether a standard stream is a terminal that has hung up. A shell passes a hangup on with `kill`,
/// so the signal itself does not tell.
pub(super) fn has_hung_up() -> bool {
    (0..3).any(|stream| {
        // SAFETY: this call only asks.
        let failed = unsafe { libc::tcgetpgrp(stream) } == -1;
        failed && io::Error::last_os_error().raw_os_error() == Some(libc::EIO)
    })
}

/// Whether a shell with job control started this process, and is waiting for it in the foreground.
pub(super) fn is_foreground_job() -> bool {
    // SAFETY: these calls only ask.
    is_in_foreground() && unsafe { libc::getpgid(libc::getppid()) != libc::getpgrp() }
}
