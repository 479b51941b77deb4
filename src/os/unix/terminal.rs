//! This process's controlling terminal.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

/// Async-signal-safe.
fn open() -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(c"/dev/tty", flags, Mode::empty()).ok()
}

/// Whether this process is in the foreground group of a terminal. Async-signal-safe.
pub(super) fn is_in_foreground() -> bool {
    open().is_some_and(|terminal| {
        // SAFETY: these calls only ask.
        unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() }
    })
}

/// Tells whether the terminal has hung up. A shell passes a hangup on with `kill`, so the signal itself does not.
pub(super) struct Hangup {
    /// macOS has no error for a terminal that has hung up, which there can only be known by having gone.
    had_terminal: bool,
}

impl Hangup {
    pub fn watch() -> Self {
        Self { had_terminal: cfg!(target_os = "macos") && open().is_some() }
    }

    pub fn has_happened(&self) -> bool {
        let has_hung_up = |stream| {
            // SAFETY: this call only asks.
            let failed = unsafe { libc::tcgetpgrp(stream) } == -1;
            failed && io::Error::last_os_error().raw_os_error() == Some(libc::EIO)
        };
        (0..3).any(has_hung_up) || (self.had_terminal && open().is_none())
    }
}

/// Whether a shell with job control started this process, and is waiting for it in the foreground.
pub(super) fn is_foreground_job() -> bool {
    // SAFETY: these calls only ask.
    is_in_foreground() && unsafe { libc::getpgid(libc::getppid()) != libc::getpgrp() }
}
