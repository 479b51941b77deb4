//! macOS's processes, as libproc shows them, and its clocks.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::ptr::null_mut;

use rustix::io::Errno;
use rustix::process::Signal;
use uuid::Uuid;

use crate::core::Process;
pub(crate) use crate::os::backend::fork::fork_child as start_child;
use crate::os::backend::stat::ProcessEntry;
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

/// There is one pid namespace.
pub(crate) fn own_identity() -> Option<(u64, u64)> {
    Some((0, examine(std::process::id()).ok()??.process.start))
}

pub(crate) fn pids() -> io::Result<Vec<u32>> {
    // SAFETY: with no buffer, it only counts.
    let count = unsafe { libc::proc_listallpids(null_mut(), 0) };
    let mut pids = vec![0u32; usize::try_from(count).unwrap_or(0) + 256];
    // SAFETY: the size is that of the buffer in bytes.
    let count = unsafe {
        libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int)
    };
    pids.truncate(usize::try_from(count).unwrap_or(0));
    if pids.is_empty() { Err(io::Error::last_os_error()) } else { Ok(pids) }
}

/// Every process is listed here, so a search needs no other way to find children.
pub(crate) fn children(_pid: u32) -> Vec<u32> {
    Vec::new()
}

/// Orphans are not adopted here, so any process may be one.
pub(crate) fn own_descendants() -> io::Result<Vec<u32>> {
    pids()
}

fn bsd_info(pid: u32) -> Option<libc::proc_bsdinfo> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: the buffer has the size passed.
    let written = unsafe {
        libc::proc_pidinfo(
            pid.try_into().ok()?,
            libc::PROC_PIDTBSDINFO,
            0,
            info.as_mut_ptr().cast(),
            size,
        )
    };
    // SAFETY: the structure is plain integers, and began as zeros.
    (written == size).then(|| unsafe { info.assume_init() })
}

/// `None` for a process that has ended, and an error for one that cannot be seen.
pub(crate) fn examine(pid: u32) -> io::Result<Option<ProcessEntry>> {
    let Some(info) = bsd_info(pid) else {
        let error = io::Error::last_os_error();
        return if error.raw_os_error() == Some(libc::ESRCH) { Ok(None) } else { Err(error) };
    };
    let process = Process { pid, start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec };
    let entry =
        ProcessEntry { process, parent: info.pbi_ppid, stopped: info.pbi_status == libc::SSTOP };
    Ok((info.pbi_status != libc::SZOMB).then_some(entry))
}

/// The name of the program that a process runs.
pub(crate) fn program_of(pid: u32) -> Option<String> {
    let name = bsd_info(pid)?.pbi_comm.map(|byte| byte as u8);
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

pub(crate) fn owner(pid: u32) -> Option<u32> {
    bsd_info(pid).map(|info| info.pbi_ruid)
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
    // That of Apple's own programs is left out, with no error.
    if environment.contains(&b'=') { Ok(environment) } else { Err(Errno::ACCESS.into()) }
}

/// Whether a process has `fifo` open through the descriptor that was lent to a job.
pub(crate) fn holds_lent(pid: u32, fifo: FileId) -> io::Result<bool> {
    /// `struct vnode_fdinfo` and its flavour, from `sys/proc_info.h`.
    #[repr(C)]
    struct VnodeFdInfo {
        open_flags: u32,
        rest_of_file_info: [u32; 5],
        vnode: libc::vnode_info,
    }
    const PROC_PIDFDVNODEINFO: c_int = 1;

    let is_lent = |fd: &libc::proc_fdinfo| {
        let mut info = MaybeUninit::<VnodeFdInfo>::zeroed();
        let size = size_of::<VnodeFdInfo>() as c_int;
        // SAFETY: the buffer has the size passed. The structure is plain integers, and began as zeros.
        let (written, info) = unsafe {
            let written = libc::proc_pidfdinfo(
                pid as c_int,
                fd.proc_fd,
                PROC_PIDFDVNODEINFO,
                info.as_mut_ptr().cast(),
                size,
            );
            (written, info.assume_init())
        };
        let id =
            FileId { device: info.vnode.vi_stat.vst_dev.into(), inode: info.vnode.vi_stat.vst_ino };
        written == size && info.open_flags & libc::O_APPEND as u32 != 0 && id == fifo
    };
    let mut fds = vec![
        libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 };
        bsd_info(pid).map_or(0, |info| info.pbi_nfiles as usize)
    ];
    // SAFETY: the size is that of the buffer in bytes.
    let written = unsafe {
        libc::proc_pidinfo(
            pid as c_int,
            libc::PROC_PIDLISTFDS,
            0,
            fds.as_mut_ptr().cast(),
            size_of_val(&fds[..]) as c_int,
        )
    };
    fds.truncate(usize::try_from(written).unwrap_or(0) / size_of::<libc::proc_fdinfo>());
    Ok(fds.iter().filter(|fd| fd.proc_fdtype == libc::PROX_FDTYPE_VNODE as u32).any(is_lent))
}

pub(crate) fn exit_handle(_pid: u32) -> Option<OwnedFd> {
    None
}

/// Only a pid names a process to signal.
pub(crate) fn signal_by_handle(_handle: OwnedFd, _signal: Signal) -> Result<(), Errno> {
    Err(Errno::NOSYS)
}

/// A process cannot change its name here.
pub(crate) fn rename_process(_name: &CStr) {}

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
