//! Knowing that a command exited 0, though its supervisor was killed.
//!
//! Only a parent learns an exit code. So a helper stands between the two, writes 0 or 1 to a file when the
//! command exits, and then ends as the command did. It has what the job was lent, so the lease stays held
//! until then.

use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{WaitId, WaitIdOptions};

use super::helper::exit_helper;
use super::{platform, signals};
use crate::os::helper::Role;

pub(crate) const EXIT_FILE_WRITER: Role = Role { name: c"lease-receipt", is_detached: false, work };

/// Returns in a new child, which is to become the command. The calling process becomes its helper, as
/// `program` with this `environment`, and with the `exit_file` for its standard input.
///
/// # Safety
///
/// The caller must be a forked child that has all signals blocked, and `environment` must be as `execve`
/// takes it. This is async-signal-safe.
pub(super) unsafe fn fork(
    exit_file: &File,
    program: &CStr,
    environment: &[*const c_char],
) -> io::Result<()> {
    // SAFETY: the caller has one thread, and vouches for the pointers.
    unsafe {
        let command = match libc::fork() {
            0 => return Ok(()),
            ..0 => return Err(io::Error::last_os_error()),
            pid => pid,
        };
        libc::dup2(exit_file.as_raw_fd(), libc::STDIN_FILENO);
        let words = [EXIT_FILE_WRITER.name.as_ptr(), std::ptr::null()];
        libc::execve(program.as_ptr(), words.as_ptr(), environment.as_ptr());
        let cause = io::Error::last_os_error();
        libc::kill(command, libc::SIGKILL);
        Err(cause)
    }
}

fn work() -> Option<()> {
    let events = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
    let code = loop {
        let status = rustix::process::waitid(WaitId::All, events).ok()??;
        match (status.exit_status(), status.terminating_signal(), status.stopping_signal()) {
            (Some(code), ..) => break code,
            (_, Some(signal), _) => signals::die_quietly(signal),
            // The supervisor follows its job into a Ctrl-Z, so it must see one.
            (.., Some(libc::SIGTSTP)) => signals::raise(libc::SIGTSTP),
            _ => {}
        }
    };
    // The output is synced first, or a power cut could leave an exit file for half of it.
    if code != 0 || platform::sync(io::stdout().as_fd()).is_ok() {
        _ = rustix::io::write(io::stdin(), if code == 0 { b"0" } else { b"1" });
    }
    exit_helper(code)
}
