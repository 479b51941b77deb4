//! macOS. It has no subreaper, no pidfd and no reliable word of a FIFO's close, so callers probe on
//! a timer, and find a job's strays by their environment and the descriptors lent to them.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::ptr::null_mut;

use rustix::fs::AtFlags;
use rustix::io::Errno;
use uuid::Uuid;

pub(super) use super::signals::signal_by_pid as signal;
use super::tree::Entry;
use super::{FileId, FileInfo};
use crate::core::Process;

pub(crate) const SEES_FIFO_CLOSE: bool = false;
pub(super) const ADOPTS_ORPHANS: bool = false;
pub(super) const SIGNAL_LIMIT: c_int = 32;
pub(super) const PID_LIMIT: u32 = 100_000;

/// A clock that never steps, and that stops while the machine sleeps.
pub(super) const STEADY_CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;

/// The time since the boot, sleep included.
pub(super) const UPTIME_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;

pub(super) fn boot() -> Option<Uuid> {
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

/// There is one pid namespace.
pub(super) fn own_identity() -> Option<(u64, u64)> {
    Some((0, super::entry(super::pid())?.process.start))
}

pub(super) fn pids() -> io::Result<Vec<u32>> {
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
pub(super) fn children(_pid: u32) -> Vec<u32> {
    Vec::new()
}

/// Orphans are not adopted here, so any process may be one.
pub(super) fn own_descendants() -> io::Result<Vec<u32>> {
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
pub(super) fn examine(pid: u32) -> io::Result<Option<Entry>> {
    let Some(info) = bsd_info(pid) else {
        let error = io::Error::last_os_error();
        return if error.raw_os_error() == Some(libc::ESRCH) { Ok(None) } else { Err(error) };
    };
    let process = Process { pid, start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec };
    let entry = Entry { process, parent: info.pbi_ppid, stopped: info.pbi_status == libc::SSTOP };
    Ok((info.pbi_status != libc::SZOMB).then_some(entry))
}

/// The name of the program that a process runs.
pub(crate) fn program_of(pid: u32) -> Option<String> {
    let name = bsd_info(pid)?.pbi_comm.map(|byte| byte as u8);
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

/// Start times are in microseconds here, so no two moments have the same one.
pub(super) fn start_time_now() -> Option<u64> {
    None
}

pub(crate) fn owner(pid: u32) -> Option<u32> {
    bsd_info(pid).map(|info| info.pbi_ruid)
}

/// The environment that a process was started with, as NUL-terminated pairs.
pub(super) fn environment(pid: u32) -> io::Result<Vec<u8>> {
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
pub(super) fn holds_lent(pid: u32, fifo: FileId) -> io::Result<bool> {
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

pub(crate) fn death_wire(_process: Process) -> Option<OwnedFd> {
    None
}

pub(super) fn adopt_orphans(_adopt: bool) -> bool {
    false
}

/// Whether a terminal sent this signal, in which case the whole foreground group has had it.
///
/// The kernel names as the sender whoever fed the key to the terminal, just as if it had called
/// `kill`. So any sender outside the session is taken for the terminal while we are in its foreground.
pub(super) fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    // SAFETY: `getsid` is a bare system call that only asks.
    let is_outsider = info.si_pid == 0 || unsafe { libc::getsid(info.si_pid) != libc::getsid(0) };
    is_outsider && super::signals::is_in_foreground()
}

pub(super) fn errno_location() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__error() }
}

/// Runs `child` in a new process.
///
/// # Safety
///
/// `child` must be async-signal-safe, and end in exec or `_exit`.
pub(super) unsafe fn start_child<F: FnMut() -> c_int>(child: &mut F) -> io::Result<u32> {
    // SAFETY: the caller vouches for what the child does.
    match unsafe { libc::fork() } {
        // SAFETY: `_exit` runs nothing of the parent's.
        0 => unsafe { libc::_exit(child()) },
        pid => pid.try_into().map_err(|_| io::Error::last_os_error()),
    }
}

/// Looks at `name` in a folder without following a symlink, or at `fd` itself if `name` is empty.
pub(crate) fn info(fd: impl AsFd, name: &CStr) -> Result<FileInfo, Errno> {
    let stat = if name.is_empty() {
        rustix::fs::fstat(fd)
    } else {
        rustix::fs::statat(fd, name, AtFlags::SYMLINK_NOFOLLOW)
    };
    stat.map(FileInfo::from)
}

/// By path, because `mkfifoat` came only with macOS 13.
pub(crate) fn make_fifo(_folder: BorrowedFd<'_>, path: &Path, name: &CStr) -> Result<(), Errno> {
    let path = path.join(OsStr::from_bytes(name.to_bytes())).into_os_string().into_vec();
    let path = CString::new(path).map_err(|_| Errno::INVAL)?;
    // SAFETY: `path` is a C string.
    match unsafe { libc::mkfifo(path.as_ptr(), 0o600) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

/// Sets room aside for `file` to grow to `size`, where the filesystem can.
pub(crate) fn reserve(file: &File, size: u64) -> io::Result<()> {
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: size.try_into().unwrap_or(i64::MAX),
        fst_bytesalloc: 0,
    };
    // SAFETY: F_PREALLOCATE takes a pointer to this structure.
    let failed = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &mut request) } == -1;
    let error = io::Error::last_os_error();
    if failed && error.raw_os_error() != Some(libc::ENOTSUP) { Err(error) } else { Ok(()) }
}

/// A file with no name.
pub(crate) fn memory_file() -> io::Result<File> {
    tempfile::tempfile()
}

/// The kind of filesystem that `folder` is on, unless it is known to be local. FUSE and a virtual
/// machine's shared folders may claim to be, so this goes by name.
pub(crate) fn shared_filesystem(folder: impl AsFd) -> io::Result<Option<String>> {
    let name = rustix::fs::fstatfs(folder)?.f_fstypename.map(|letter| letter as u8);
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    Ok((!["apfs", "hfs", "tmpfs", "zfs"].contains(&&*name)).then(|| name.into_owned()))
}

/// The kernel does not say who holds a `flock`.
pub(crate) fn lock_holder(_file: FileId) -> Option<u32> {
    None
}

/// Has the caller look at every folder on a timer: kqueue does not report writes inside a folder.
pub(crate) struct FolderWatch;

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn add(&mut self, folder: &Path) -> io::Result<i32> {
        folder.metadata().map(|_| 0)
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    pub fn take(&mut self) -> Option<Vec<(i32, String)>> {
        None
    }
}
