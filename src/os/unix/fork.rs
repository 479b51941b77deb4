//! Forking, for a child that has a few calls to make before its exec.

use std::ffi::c_int;
use std::io;

/// Runs `child` in a copy of this process, which then exits with its result.
///
/// # Safety
///
/// Other threads do not come along, so `child` must be async-signal-safe, and so allocate nothing. It
/// must not unwind.
pub(crate) unsafe fn fork_child(child: &mut impl FnMut() -> c_int) -> io::Result<u32> {
    // SAFETY: the caller vouches for what the child does.
    match unsafe { libc::fork() } {
        // SAFETY: `_exit` runs nothing of the parent's.
        0 => unsafe { libc::_exit(child()) },
        pid => pid.try_into().map_err(|_| io::Error::last_os_error()),
    }
}
