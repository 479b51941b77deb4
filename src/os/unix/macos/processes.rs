//! macOS's clocks and signals, and what it cannot do for a job's parent.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use rustix::io::Errno;
use rustix::process::Signal;
use uuid::Uuid;

use super::libproc::{examine, pids};
pub(crate) use crate::os::backend::fork::fork_child as start_child;
use crate::os::files::FileId;

pub(crate) const ADOPTS_ORPHANS: bool = false;
pub(crate) const SIGNAL_LIMIT: c_int = 32;
pub(crate) const PID_LIMIT: u32 = 100_000;

/// A clock that never steps, and that stops while the machine sleeps.
pub(crate) const STEADY_CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;

/// The time since the boot, sleep included.
pub(crate) const UPTIME_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;

pub(crate) fn boot() -> Option<Uuid> {
    let mut text = [0u8; 64];
    let mut length = text.len();
    // SAFETY: `length` is the size of `text`, and no new value is passed.
    let failed = unsafe {
        libc::sysctlbyname(
            c"kern.bootsessionuuid".as_ptr(),
            text.as_mut_ptr().cast(),
            &mut length,
            null_mut(),
            0,
        )
    };
    (failed == 0)
        .then(|| Uuid::try_parse_ascii(CStr::from_bytes_until_nul(&text).ok()?.to_bytes()).ok())?
}

/// Every process reads the same clocks.
pub(crate) fn steady_offset() -> i64 {
    0
}

/// There is one pid namespace. It is numbered 1 because records that give it as 0 have times for
/// starts, which cannot be compared with serial numbers.
pub(crate) fn own_identity() -> Option<(u64, u64)> {
    Some((1, examine(std::process::id()).ok()??.process.start))
}

/// Orphans are not adopted here, so any process may be one.
pub(crate) fn own_descendants() -> io::Result<Vec<u32>> {
    pids()
}

/// The environment that a process was started with, as NUL-terminated pairs.
pub(crate) fn environment(pid: u32) -> io::Result<Vec<u8>> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid as c_int];
    let mut bytes = vec![0u8; 1 << 20];
    let mut length = bytes.len();
    // SAFETY: `name` has three parts, `length` is the size of `bytes`, and no new value is passed.
    let failed = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, bytes.as_mut_ptr().cast(), &mut length, null_mut(), 0)
    };
    bytes.truncate(if failed == 0 { length } else { 0 });
    // The count of arguments, the program's path, padding, the arguments, then the environment.
    let Some((count, strings)) = bytes.split_first_chunk() else {
        return Err(Errno::ACCESS.into());
    };
    let strings = strings.split(|byte| *byte == 0).skip(1).skip_while(|string| string.is_empty());
    let environment =
        strings.skip(u32::from_ne_bytes(*count) as usize).collect::<Vec<_>>().join(&0);
    // That of Apple's own programs is left out, with no error (`sysctl_procargsx` in kern_sysctl.c).
    if environment.contains(&b'=') { Ok(environment) } else { Err(Errno::ACCESS.into()) }
}

/// Only a pid names a process to signal.
pub(crate) fn signal_by_handle(_handle: OwnedFd, _signal: Signal) -> Result<(), Errno> {
    Err(Errno::NOSYS)
}

/// A process cannot change its name here.
pub(crate) fn rename_process(_name: &CStr) {}

pub(crate) fn own_program() -> io::Result<std::path::PathBuf> {
    std::env::current_exe()
}

/// Whether this program was given more rights than its caller has.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: it only asks.
    unsafe { libc::issetugid() != 0 }
}

pub(crate) fn is_in_shared_library(code: *const std::ffi::c_void) -> bool {
    const MH_EXECUTE: u32 = 2;
    // SAFETY: an image starts with its Mach-O header, whose fourth word is the kind of file.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(code, &mut info) != 0 && *info.dli_fbase.cast::<u32>().add(3) != MH_EXECUTE
    }
}

pub(crate) fn adopt_orphans(_adopt: bool) -> bool {
    false
}

/// Whether a terminal sent this signal, in which case the whole foreground group has had it.
///
/// The kernel names as the sender whoever fed the key to the terminal, just as if it had called
/// `kill`. So any sender outside the session is taken for the terminal while we are in its foreground.
pub(crate) fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    // SAFETY: `getsid` is a bare system call that only asks.
    let is_outsider = info.si_pid == 0 || unsafe { libc::getsid(info.si_pid) != libc::getsid(0) };
    is_outsider && crate::os::backend::terminal::is_in_foreground()
}

pub(crate) fn errno_location() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__error() }
}

/// The kernel does not say who holds a `flock`.
pub(crate) fn lock_holder(_file: FileId) -> Option<u32> {
    None
}
