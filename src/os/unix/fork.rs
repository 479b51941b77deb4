//! Forking without an exec.

use std::ffi::c_int;
use std::io;
use std::os::fd::RawFd;

/// Runs `child` in a copy of this process, which then exits with its result.
///
/// # Safety
///
/// Other threads do not come along, so `child` must take no lock that one of them could hold, and it
/// must not unwind.
pub(crate) unsafe fn fork_child(child: &mut impl FnMut() -> c_int) -> io::Result<u32> {
    // SAFETY: the caller vouches for what the child does.
    match unsafe { libc::fork() } {
        // SAFETY: `_exit` runs nothing of the parent's.
        0 => unsafe { libc::_exit(child()) },
        pid => pid.try_into().map_err(|_| io::Error::last_os_error()),
    }
}

/// The descriptors that this process has open, for a child that is to close them.
pub(super) fn open_descriptors() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
