//! Linux's processes, as `/proc` shows them, and its clocks.

use std::ffi::{c_int, c_void};
use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};
use uuid::Uuid;

use crate::core::Process;
use crate::os::backend::stat::ProcessEntry;
use crate::os::files::FileId;
use crate::os::mutex::lock;

pub(crate) const SIGNAL_LIMIT: c_int = 65;

/// The most that `kernel.pid_max` can be.
pub(crate) const PID_LIMIT: u32 = 1 << 22;

/// The bytes of stack that a child has until it execs.
const CHILD_STACK: usize = 64 << 10;

/// `PF_KTHREAD` and `PF_EXITING` in the flags of `/proc/PID/stat`.
const KERNEL_THREAD: u64 = 0x0020_0000;
const EXITING: u64 = 0x4;

/// A clock that never steps, and that stops while the machine is suspended.
pub(crate) const STEADY_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;

/// The time since the boot, suspensions included.
pub(crate) const UPTIME_CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;

pub(crate) fn boot() -> Option<Uuid> {
    let mut buffer = [0; 64];
    let id = read_small("/proc/sys/kernel/random/boot_id", &mut buffer).ok()?;
    Uuid::try_parse_ascii(id.trim_ascii()).ok()
}

/// Reads a `/proc` file that the kernel hands over in one piece.
fn read_small<'a>(path: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(file, &mut *buffer)?;
    Ok(&buffer[..length])
}

/// This process's own is read from its first thread, which has that number only if `/proc` shows our
/// pid namespace. Under qemu-user the usual path gives a start time that differs from what others see.
fn stat_path(pid: u32) -> String {
    match pid == std::process::id() {
        true => format!("/proc/self/task/{pid}/stat"),
        false => format!("/proc/{pid}/stat"),
    }
}

/// Fields of `/proc/PID/stat`, numbered as in proc_pid_stat(5).
struct Stat<'a>(&'a str);

impl<'a> Stat<'a> {
    fn read(pid: u32, buffer: &'a mut [u8; 1024]) -> Option<Self> {
        Self::parse(read_small(&stat_path(pid), buffer).ok()?)
    }

    fn parse(line: &'a [u8]) -> Option<Self> {
        // The second field is the program's name in parentheses, and may hold any byte.
        let rest = line.get(line.iter().rposition(|byte| *byte == b')')? + 2..)?;
        str::from_utf8(rest).ok().map(Self)
    }

    fn has_memory(&self) -> bool {
        self.number(9).is_some_and(|flags| flags & (KERNEL_THREAD | EXITING) == 0)
    }

    fn number(&self, field: usize) -> Option<u64> {
        self.0.split(' ').nth(field - 3)?.parse().ok()
    }
}

/// This process's pid namespace and start time, if `/proc` shows that namespace.
pub(crate) fn own_identity() -> Option<(u64, u64)> {
    let mut buffer = [0; 1024];
    let start = Stat::read(std::process::id(), &mut buffer)?.number(22)?;
    let link = fs::read_link("/proc/self/ns/pid").ok()?;
    let namespace: u64 = link.to_str()?.strip_prefix("pid:[")?.strip_suffix(']')?.parse().ok()?;
    // Start times are shown on the reader's own boot clock, so those of another cannot be compared.
    Some((namespace.wrapping_add_signed(clock_offsets()[1] << 12), start))
}

/// How far this process's time namespace has moved [`STEADY_CLOCK`], in microseconds.
pub(crate) fn steady_offset() -> i64 {
    clock_offsets()[0]
}

/// Those of the steady clock and of the boot clock, as time_namespaces(7) lists them.
fn clock_offsets() -> [i64; 2] {
    static OFFSETS: OnceLock<Option<[i64; 2]>> = OnceLock::new();
    let read = || {
        let mut buffer = [0; 128];
        let bytes = read_small("/proc/self/timens_offsets", &mut buffer).ok()?;
        let text = str::from_utf8(bytes).ok()?;
        let mut lines = text.lines().map(|line| {
            let mut numbers = line.split_whitespace().skip(1).map(str::parse::<i64>);
            Some(numbers.next()?.ok()? * 1_000_000 + numbers.next()?.ok()? / 1000)
        });
        Some([lines.next()??, lines.next()??])
    };
    OFFSETS.get_or_init(read).unwrap_or_default()
}

pub(crate) fn pids() -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(pids)
}

/// The children of a process, those that `hidepid` hides included. A death among them may cause
/// some to be missed, and a kernel may be built not to tell.
pub(crate) fn children(pid: u32) -> Vec<u32> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        found.extend(children.split(' ').filter_map(|child| child.parse::<u32>().ok()));
    }
    found
}

/// Where to look first for this process's descendants.
pub(crate) fn own_descendants() -> io::Result<Vec<u32>> {
    let (mut found, mut next) = (vec![std::process::id()], 0);
    while let Some(pid) = found.get(next) {
        found.extend(children(*pid));
        next += 1;
    }
    Ok(found)
}

/// `None` for a zombie, and an error for a process that is gone or cannot be seen.
pub(crate) fn examine(pid: u32) -> io::Result<Option<ProcessEntry>> {
    let mut buffer = [0; 1024];
    let line = read_small(&stat_path(pid), &mut buffer)?;
    let parse = || {
        let stat = Stat::parse(line)?;
        // A process whose first thread has exited shows as a zombie while the others work on.
        let has_ended = stat.0.starts_with(['Z', 'X']) && stat.number(20)? <= 1;
        let entry = ProcessEntry {
            process: Process { pid, start: stat.number(22)? },
            parent: stat.number(4)?.try_into().ok()?,
            lost_parent: None,
            stopped: stat.0.starts_with('T'),
        };
        Some((!has_ended).then_some(entry))
    };
    parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The name of the program that a process runs.
pub(crate) fn program_of(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

/// The real user of a process, which is who may signal it.
pub(crate) fn owner(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let users = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    users.split_whitespace().next()?.parse().ok()
}

/// The environment that a process was started with, as NUL-terminated pairs.
pub(crate) fn environment(pid: u32) -> io::Result<Vec<u8>> {
    let read = || fs::read(format!("/proc/{pid}/environ"));
    let mut environment = read()?;
    // It also reads as empty in the middle of an exec, when `env_end` is 0, and once the process is ending.
    for _ in 0..100 {
        if !environment.is_empty() {
            break;
        }
        let mut buffer = [0; 1024];
        let stat = Stat::read(pid, &mut buffer).filter(Stat::has_memory).ok_or(Errno::SRCH)?;
        if stat.number(51) != Some(0) {
            return read();
        }
        std::thread::sleep(Duration::from_micros(200));
        environment = read()?;
    }
    Ok(environment)
}

/// Whether a process has `fifo` open through the descriptor that was lent to a job. That one alone
/// is in append mode, which tells it from the ones that others open to watch or wake the job.
pub(crate) fn holds_lent(pid: u32, fifo: FileId) -> io::Result<bool> {
    any_descriptor(pid, |fd, details| {
        let flags = details.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|flags| u32::from_str_radix(flags.trim(), 8).ok());
        // Only a likely descriptor is examined, since `stat` on a dead network mount hangs.
        OFlags::from_bits_retain(flags.unwrap_or(0))
            .contains(OFlags::RDWR | OFlags::APPEND | OFlags::NONBLOCK)
            && is_file(fd, fifo)
    })
}

/// Whether `test` holds for any descriptor of a process. It is given its path and its `fdinfo`.
fn any_descriptor(pid: u32, test: impl Fn(&Path, &str) -> bool) -> io::Result<bool> {
    for fd in fs::read_dir(format!("/proc/{pid}/fd"))? {
        let fd = fd?;
        match fs::read_to_string(format!("/proc/{pid}/fdinfo/{}", fd.file_name().display())) {
            Ok(details) if test(&fd.path(), &details) => return Ok(true),
            // One that is not found was closed meanwhile.
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}

fn is_file(path: &Path, file: FileId) -> bool {
    fs::metadata(path).is_ok_and(|found| FileId { device: found.dev(), inode: found.ino() } == file)
}

/// A descriptor that becomes readable when the process that has this pid now ends.
pub(crate) fn exit_handle(pid: u32) -> Option<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()
}

/// Signals the process of an [`exit_handle`]. A seccomp filter may forbid that, and still allow `kill`.
pub(crate) fn signal_by_handle(handle: OwnedFd, signal: Signal) -> Result<(), Errno> {
    rustix::process::pidfd_send_signal(handle, signal)
}

/// Keeps this process out of reach of a `killall` that is meant for its parent.
pub(crate) fn rename_process(name: &std::ffi::CStr) {
    // SAFETY: PR_SET_NAME takes a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// This program's file, even once an upgrade has replaced it.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if link.exists() {
        return Ok(link.into());
    }
    // SAFETY: the kernel gives every process the path that it was started by, as a C string.
    let path = unsafe { std::ffi::CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    Path::new(std::ffi::OsStr::from_bytes(path.to_bytes())).canonicalize()
}

/// Whether this program was given more rights than its caller has.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: it only asks.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub(crate) fn is_in_shared_library(code: *const c_void) -> bool {
    // SAFETY: all zeros is a valid answer, which stands in a static program. The address is only compared.
    let file_of = |address| unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info.dli_fbase
    };
    // SAFETY: it only asks.
    file_of(code) != file_of(unsafe { libc::getauxval(libc::AT_ENTRY) } as *const _)
}

/// Makes orphaned descendants children of this process, or stops that. Returns the old setting.
pub(crate) fn adopt_orphans(adopt: bool) -> bool {
    let before = rustix::process::child_subreaper().is_ok_and(|setting| setting.is_some());
    _ = rustix::process::set_child_subreaper(adopt.then_some(Pid::INIT));
    before
}

pub(crate) const ADOPTS_ORPHANS: bool = true;

/// Whether a terminal sent this signal, in which case the whole foreground group has had it.
pub(crate) fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

pub(crate) fn errno_location() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__errno_location() }
}

/// Runs `child` in a new process, as `vfork` would: sharing memory saves copying the page tables.
///
/// # Safety
///
/// `child` must be async-signal-safe, write to nothing that another thread uses, take less than
/// [`CHILD_STACK`] of stack, and end in exec or `_exit`. All signals must be blocked.
pub(crate) unsafe fn start_child<F: FnMut() -> c_int>(child: &mut F) -> io::Result<u32> {
    extern "C" fn enter<F: FnMut() -> c_int>(child: *mut c_void) -> c_int {
        // SAFETY: this is the reference passed below, and the parent is suspended while it is used.
        unsafe { (*child.cast::<F>())() }
    }
    // Only the pages that a child touches cost anything.
    static STACK: Mutex<[MaybeUninit<u128>; CHILD_STACK / size_of::<u128>()]> =
        Mutex::new([MaybeUninit::uninit(); _]);
    let mut stack = lock(&STACK);
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack is aligned and outlives the child's use of it, since CLONE_VFORK suspends
    // this thread until the child execs or exits. The caller vouches for `child`.
    let pid =
        unsafe { libc::clone(enter::<F>, top.cast(), flags, std::ptr::from_mut(child).cast()) };
    pid.try_into().map_err(|_| io::Error::last_os_error())
}

/// The process that has an exclusive `flock` on `file`.
pub(crate) fn lock_holder(file: FileId) -> Option<u32> {
    holder_among(&fs::read_to_string("/proc/locks").ok()?, file)
}

fn holder_among(locks: &str, file: FileId) -> Option<u32> {
    let inode = format!(":{}", file.inode);
    let (major, minor) = (rustix::fs::major(file.device), rustix::fs::minor(file.device));
    let exact = format!("{major:02x}:{minor:02x}{inode}");
    locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, "WRITE", pid, place, ..] if place.ends_with(&inode) => {
            // On btrfs and overlayfs, `stat` gives another device than the list of locks does.
            let has_it = |fd: &Path, details: &str| details.contains(place) && is_file(fd, file);
            let pid = pid.parse().ok()?;
            (place == exact || any_descriptor(pid, has_it).ok()?).then_some(pid)
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_on_the_same_inode_of_another_device_is_not_the_files() {
        let locks = "1: FLOCK  ADVISORY  WRITE 4194305 08:01:77 0 EOF\n\
                     2: FLOCK  ADVISORY  WRITE 4194306 fd:1a:77 0 EOF\n";
        let on = |major, minor| FileId { device: rustix::fs::makedev(major, minor), inode: 77 };
        assert_eq!(holder_among(locks, on(0xfd, 0x1a)), Some(4_194_306));
        assert_eq!(holder_among(locks, on(8, 2)), None);
    }
}
