//! Knowing that a command exited 0, though its supervisor was killed.
//!
//! Only a parent learns an exit code. So a small process stands between the two, writes 0 or 1 to a
//! file when the command exits, and then ends as the command did.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use rustix::process::{WaitId, WaitIdOptions};

use super::fork::open_descriptors;
use super::processes::raw;
use super::{platform, signals};

pub(super) struct Receipt<'a> {
    file: &'a File,
    /// The supervisor's descriptors, listed while that can still be done.
    inherited: Vec<RawFd>,
}

impl<'a> Receipt<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, inherited: open_descriptors() }
    }

    /// Returns in a new child, which is to become the command. The calling process waits for it.
    ///
    /// # Safety
    ///
    /// The caller must be a forked child that has all signals blocked. This is async-signal-safe.
    pub unsafe fn fork(&self) -> io::Result<()> {
        // SAFETY: the caller has one thread.
        let command = match unsafe { libc::fork() } {
            0 => return Ok(()),
            pid => u32::try_from(pid).ok().and_then(raw).ok_or_else(io::Error::last_os_error)?,
        };
        platform::rename_process(c"lease-receipt");
        for fd in self.inherited.iter().filter(|fd| **fd != self.file.as_raw_fd()) {
            // SAFETY: this process uses none of them again. Those that an exec would keep stay open,
            // and with them the lease stays held until the receipt is written.
            unsafe {
                if libc::fcntl(*fd, libc::F_GETFD) != 0 {
                    libc::close(*fd);
                }
            }
        }
        let events = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
        let code = loop {
            let Ok(Some(status)) = rustix::process::waitid(WaitId::Pid(command), events) else {
                break 1;
            };
            match (status.exit_status(), status.terminating_signal(), status.stopping_signal()) {
                (Some(code), ..) => break code,
                (_, Some(signal), _) => signals::die_quietly(signal),
                // The supervisor follows its job into a Ctrl-Z, so it must see one.
                (.., Some(libc::SIGTSTP)) => signals::raise(libc::SIGTSTP),
                _ => {}
            }
        };
        // SAFETY: standard output is open, and nothing here closes it.
        let output = unsafe { BorrowedFd::borrow_raw(libc::STDOUT_FILENO) };
        // The output is synced first, or a power cut could leave a receipt for half of it.
        if code != 0 || platform::sync(output).is_ok() {
            _ = rustix::io::write(self.file, if code == 0 { b"0" } else { b"1" });
        }
        // SAFETY: `_exit` runs nothing of the supervisor's.
        unsafe { libc::_exit(code) }
    }
}
