//! Other processes, as libproc shows them (proc_info.c).
//!
//! A process's start is not a time here, but the serial number that the kernel gave it at its fork.
//! That never repeats in one boot, outlasts an exec, follows no clock, and any user may read it.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rustix::io::Errno;

use crate::core::Process;
use crate::os::backend::stat::ProcessEntry;
use crate::os::files::FileId;

/// The pid of launchd, which adopts every orphan.
const LAUNCHD: u32 = 1;

/// Room in a list for entries that come between counting and reading it.
const SLACK: usize = 256;

/// A structure that libproc fills in.
///
/// # Safety
///
/// It must be plain integers, so that any bytes are a value of it.
unsafe trait Info: Sized {
    const FLAVOR: c_int;

    /// `call` is given the flavor, a buffer and its size, and returns how many bytes it wrote.
    fn fill(call: impl FnOnce(c_int, *mut c_void, c_int) -> c_int) -> io::Result<Self> {
        let mut info = MaybeUninit::<Self>::zeroed();
        if call(Self::FLAVOR, info.as_mut_ptr().cast(), size_of::<Self>() as c_int) <= 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: it began as zeros, and any bytes will do.
        Ok(unsafe { info.assume_init() })
    }

    /// Fails with `SRCH` for a process that is exiting or is a zombie.
    fn of(pid: u32) -> io::Result<Self> {
        let pid = pid.try_into().map_err(|_| Errno::SRCH)?;
        // SAFETY: the buffer has the size passed.
        Self::fill(|flavor, buffer, size| unsafe {
            libc::proc_pidinfo(pid, flavor, 0, buffer, size)
        })
    }
}

/// `struct proc_uniqidentifierinfo`, from proc_info_private.h.
#[repr(C)]
struct Serials {
    program: [u8; 16],
    own: u64,
    /// That of its parent at its fork or its last exec, which an adoption does not change.
    parent: u64,
    rest: [u64; 3],
}

/// `struct vnode_fdinfo`, from proc_info.h.
#[repr(C)]
struct OpenFile {
    flags: u32,
    rest_of_file_info: [u32; 5],
    vnode: libc::vnode_info,
}

// SAFETY: it is plain integers.
unsafe impl Info for Serials {
    const FLAVOR: c_int = 17;
}

// SAFETY: it is plain integers.
unsafe impl Info for OpenFile {
    const FLAVOR: c_int = 1;
}

// SAFETY: it is plain integers.
unsafe impl Info for libc::proc_bsdshortinfo {
    /// The long form is refused for another user's process.
    const FLAVOR: c_int = libc::PROC_PIDT_SHORTBSDINFO;
}

const _: () = assert!(size_of::<Serials>() == 56 && size_of::<OpenFile>() == 176);

/// `None` for a process that has ended, and an error for one that a sandbox hides.
pub(crate) fn examine(pid: u32) -> io::Result<Option<ProcessEntry>> {
    let both = libc::proc_bsdshortinfo::of(pid).and_then(|info| Ok((info, Serials::of(pid)?)));
    let (info, serials) = match both {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(None),
        both => both?,
    };
    let is_adopted = info.pbsi_ppid == LAUNCHD
        && Serials::of(LAUNCHD).is_ok_and(|launchd| launchd.own != serials.parent);
    Ok(Some(ProcessEntry {
        process: Process { pid, start: serials.own },
        parent: info.pbsi_ppid,
        lost_parent: is_adopted.then_some(serials.parent),
        stopped: info.pbsi_status == libc::SSTOP,
    }))
}

/// The name of the program that a process runs.
pub(crate) fn program_of(pid: u32) -> Option<String> {
    let name = libc::proc_bsdshortinfo::of(pid).ok()?.pbsi_comm.map(|byte| byte as u8);
    let name = CStr::from_bytes_until_nul(&name).map_or(&name[..], CStr::to_bytes);
    Some(String::from_utf8_lossy(name).into_owned())
}

/// The real user of a process, which is who may signal it.
pub(crate) fn owner(pid: u32) -> Option<u32> {
    Some(libc::proc_bsdshortinfo::of(pid).ok()?.pbsi_ruid)
}

/// `call` is given a buffer and its size in bytes, and returns how many entries it wrote. With no
/// buffer it returns how many there may be, and 0 if it fails.
fn list<T: Copy>(blank: T, call: impl Fn(*mut c_void, c_int) -> usize) -> io::Result<Vec<T>> {
    let mut entries = match call(null_mut(), 0) {
        0 => return Err(io::Error::last_os_error()),
        most => vec![blank; most + SLACK],
    };
    let count = call(entries.as_mut_ptr().cast(), size_of_val(&entries[..]) as c_int);
    entries.truncate(count);
    Ok(entries)
}

fn count(answer: c_int) -> usize {
    answer.try_into().unwrap_or(0)
}

pub(crate) fn pids() -> io::Result<Vec<u32>> {
    // SAFETY: the buffer is null, or has the size passed.
    let pids = list(0, |buffer, size| count(unsafe { libc::proc_listallpids(buffer, size) }))?;
    if pids.is_empty() { Err(io::Error::last_os_error()) } else { Ok(pids) }
}

pub(crate) fn children(pid: u32) -> Vec<u32> {
    // SAFETY: the buffer is null, or has the size passed.
    let call = |buffer, size| unsafe { libc::proc_listchildpids(pid.cast_signed(), buffer, size) };
    list(0, |buffer, size| count(call(buffer, size))).unwrap_or_default()
}

/// Whether a process has `file` open through the descriptor that was lent to a job, which alone is in
/// append mode. Unlike its environment, the descriptors of one of Apple's programs can be read.
pub(crate) fn holds_lent(pid: u32, file: FileId) -> io::Result<bool> {
    let pid = pid.cast_signed();
    let fds = list(libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }, |buffer, size| {
        // SAFETY: the buffer is null, or has the size passed.
        let bytes = unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, buffer, size) };
        count(bytes) / size_of::<libc::proc_fdinfo>()
    })?;
    let is_lent = |fd: &libc::proc_fdinfo| {
        // SAFETY: the buffer has the size passed.
        let open = OpenFile::fill(|flavor, buffer, size| unsafe {
            libc::proc_pidfdinfo(pid, fd.proc_fd, flavor, buffer, size)
        });
        open.is_ok_and(|OpenFile { flags, vnode, .. }| {
            // `stat` gives a device as a signed number.
            let device = vnode.vi_stat.vst_dev.cast_signed() as u64;
            flags & libc::O_APPEND.cast_unsigned() != 0
                && file == FileId { device, inode: vnode.vi_stat.vst_ino }
        })
    };
    Ok(fds.iter().filter(|fd| fd.proc_fdtype == libc::PROX_FDTYPE_VNODE as u32).any(is_lent))
}
