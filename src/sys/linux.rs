//! Linux.

use std::ffi::{CStr, c_int, c_void};
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rustix::fs::{
    AtFlags, FallocateFlags, FileType, MemfdFlags, Mode, OFlags, StatxFlags, inotify,
};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};
use uuid::Uuid;

use super::machine::micros_on;
use super::tree::{Entry, is_running};
use super::{FileId, FileInfo};
use crate::core::Process;

/// Whether `poll` on a FIFO's write end reports that its last reader has gone.
pub(crate) const SEES_FIFO_CLOSE: bool = true;

pub(super) const SIGNAL_LIMIT: c_int = 65;

/// The most that `kernel.pid_max` can be.
pub(super) const PID_LIMIT: u32 = 1 << 22;

/// The bytes of stack that a child has until it execs.
const CHILD_STACK: usize = 64 << 10;

/// `PF_KTHREAD` and `PF_EXITING` in the flags of `/proc/PID/stat`.
const KERNEL_THREAD: u64 = 0x0020_0000;
const EXITING: u64 = 0x4;

/// A clock that never steps, and that stops while the machine is suspended.
pub(super) const STEADY_CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;

/// The time since the boot, suspensions included.
pub(super) const UPTIME_CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;

pub(super) fn boot() -> Option<Uuid> {
    Uuid::try_parse_ascii(read_small("/proc/sys/kernel/random/boot_id", &mut [0; 64])?.trim_ascii())
        .ok()
}

/// Reads a `/proc` file that the kernel hands over in one piece.
fn read_small<'a>(path: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    try_read_small(path, buffer).ok()
}

fn try_read_small<'a>(path: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(file, &mut *buffer)?;
    Ok(&buffer[..length])
}

/// Fields of `/proc/PID/stat`, numbered as in proc_pid_stat(5).
struct Stat<'a>(&'a str);

impl<'a> Stat<'a> {
    fn read(pid: impl std::fmt::Display, buffer: &'a mut [u8; 1024]) -> Option<Self> {
        Self::parse(read_small(&format!("/proc/{pid}/stat"), buffer)?)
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
pub(super) fn own_identity() -> Option<(u64, u64)> {
    let mut buffer = [0; 1024];
    let line = read_small("/proc/self/stat", &mut buffer)?;
    let shown = str::from_utf8(line.split(|byte| *byte == b' ').next()?).ok()?;
    let start = Stat::parse(line)?.number(22).filter(|_| shown.parse() == Ok(super::pid()))?;
    let link = fs::read_link("/proc/self/ns/pid").ok()?;
    Some((link.to_str()?.strip_prefix("pid:[")?.strip_suffix(']')?.parse().ok()?, start))
}

pub(super) fn pids() -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(pids)
}

/// The children of a process, those that `hidepid` hides included. A death among them may cause
/// some to be missed, and a kernel may be built not to tell.
pub(super) fn children(pid: u32) -> Vec<u32> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        found.extend(children.split(' ').filter_map(|child| child.parse::<u32>().ok()));
    }
    found
}

/// Where to look first for this process's descendants.
pub(super) fn own_descendants() -> io::Result<Vec<u32>> {
    let (mut found, mut next) = (vec![super::pid()], 0);
    while let Some(pid) = found.get(next) {
        found.extend(children(*pid));
        next += 1;
    }
    Ok(found)
}

/// `None` for a zombie, and an error for a process that is gone or cannot be seen.
pub(super) fn examine(pid: u32) -> io::Result<Option<Entry>> {
    let mut buffer = [0; 1024];
    let line = try_read_small(&format!("/proc/{pid}/stat"), &mut buffer)?;
    let parse = || {
        let stat = Stat::parse(line)?;
        // A process whose first thread has exited shows as a zombie while the others work on.
        let has_ended = stat.0.starts_with(['Z', 'X']) && stat.number(20)? <= 1;
        let entry = Entry {
            process: Process { pid, start: stat.number(22)? },
            parent: stat.number(4)?.try_into().ok()?,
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

/// The start time that a process made at this moment would show.
pub(super) fn start_time_now() -> Option<u64> {
    // SAFETY: it has no preconditions.
    let ticks = u64::try_from(unsafe { libc::sysconf(libc::_SC_CLK_TCK) }).ok()?;
    Some(u64::try_from(micros_on(libc::CLOCK_BOOTTIME)).ok()?.checked_mul(ticks)? / 1_000_000)
}

/// The real user of a process, which is who may signal it.
pub(crate) fn owner(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| line.strip_prefix("Uid:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// The environment that a process was started with, as NUL-terminated pairs.
pub(super) fn environment(pid: u32) -> io::Result<Vec<u8>> {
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
/// is in append mode, which tells it from those of watchers and ringers.
pub(super) fn holds_lent(pid: u32, fifo: FileId) -> io::Result<bool> {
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

/// A descriptor that becomes readable when `process` ends.
pub(crate) fn death_wire(process: Process) -> Option<OwnedFd> {
    let wire = rustix::process::pidfd_open(
        Pid::from_raw(process.pid.try_into().ok()?)?,
        PidfdFlags::empty(),
    )
    .ok()?;
    // Checked after opening, so that the descriptor cannot name a later owner of the pid.
    is_running(process).then_some(wire)
}

pub(super) fn signal(process: Process, signal: Signal) -> bool {
    match death_wire(process).map(|wire| rustix::process::pidfd_send_signal(wire, signal)) {
        Some(Ok(())) => true,
        Some(Err(Errno::SRCH)) => false,
        // A seccomp filter may forbid either call, and still allow `kill`.
        Some(Err(_)) | None => super::signals::signal_by_pid(process, signal),
    }
}

/// Makes orphaned descendants children of this process, or stops that. Returns the old setting.
pub(super) fn adopt_orphans(adopt: bool) -> bool {
    let before = rustix::process::child_subreaper().is_ok_and(|setting| setting.is_some());
    _ = rustix::process::set_child_subreaper(adopt.then_some(Pid::INIT));
    before
}

pub(super) const ADOPTS_ORPHANS: bool = true;

/// Whether a terminal sent this signal, in which case the whole foreground group has had it.
pub(super) fn is_from_terminal(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

pub(super) fn errno_location() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__errno_location() }
}

/// Runs `child` in a new process, as `vfork` would: sharing memory saves copying the page tables.
///
/// # Safety
///
/// `child` must be async-signal-safe, write to nothing that another thread uses, take less than
/// [`CHILD_STACK`] of stack, and end in exec or `_exit`. All signals must be blocked.
pub(super) unsafe fn start_child<F: FnMut() -> c_int>(child: &mut F) -> io::Result<u32> {
    extern "C" fn enter<F: FnMut() -> c_int>(child: *mut c_void) -> c_int {
        // SAFETY: this is the reference passed below, and the parent is suspended while it is used.
        unsafe { (*child.cast::<F>())() }
    }
    // Only the pages that a child touches cost anything.
    static STACK: Mutex<[MaybeUninit<u128>; CHILD_STACK / size_of::<u128>()]> =
        Mutex::new([MaybeUninit::uninit(); _]);
    let mut stack = super::lock(&STACK);
    let top: *mut MaybeUninit<u128> = stack.as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the stack is aligned and outlives the child's use of it, since CLONE_VFORK suspends
    // this thread until the child execs or exits. The caller vouches for `child`.
    let pid =
        unsafe { libc::clone(enter::<F>, top.cast(), flags, std::ptr::from_mut(child).cast()) };
    pid.try_into().map_err(|_| io::Error::last_os_error())
}

/// Looks at `name` in a folder without following a symlink, or at `fd` itself if `name` is empty.
pub(crate) fn info(fd: impl AsFd, name: &CStr) -> Result<FileInfo, Errno> {
    // Asking for a file's times makes its next write journal a new, finer timestamp.
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::NLINK | StatxFlags::SIZE;
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    match rustix::fs::statx(&fd, name, flags, wanted) {
        Ok(stat) => Ok(FileInfo {
            id: FileId {
                device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
            },
            kind: FileType::from_raw_mode(stat.stx_mode.into()),
            links: stat.stx_nlink.into(),
            size: stat.stx_size,
        }),
        Err(Errno::NOSYS) => rustix::fs::statat(fd, name, flags).map(FileInfo::from),
        Err(errno) => Err(errno),
    }
}

pub(crate) fn make_fifo(folder: BorrowedFd<'_>, _path: &Path, name: &CStr) -> Result<(), Errno> {
    rustix::fs::mkfifoat(folder, name, Mode::RUSR | Mode::WUSR)
}

/// Sets room aside for `file` to grow to `size`, where the filesystem can.
pub(crate) fn reserve(file: &File, size: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, size) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => Ok(()),
        other => Ok(other?),
    }
}

/// A file with no name, that needs no room on a disk.
pub(crate) fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create(c"tenure", MemfdFlags::CLOEXEC)?.into())
}

/// The kind of filesystem that `folder` is on, unless every view of it is known to share its locks
/// and FIFOs. The numbers are from statfs(2) and the table of coreutils' `stat`.
pub(crate) fn shared_filesystem(folder: impl AsFd) -> io::Result<Option<String>> {
    const LOCAL: [u32; 17] = [
        0xEF53,      // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0x9123_683E, // Btrfs
        0x0102_1994, // tmpfs
        0x794C_7630, // overlayfs
        0x2FC1_2FC1, // ZFS
        0xF2F5_2010, // F2FS
        0xCA45_1A4E, // bcachefs
        0x8584_58F6, // ramfs
        0xF15F,      // eCryptfs
        0x3153_464A, // JFS
        0x5265_4973, // ReiserFS
        0x3434,      // NILFS
        0x2405_1905, // UBIFS
        0x72B6,      // JFFS2
        0x7371_7368, // SquashFS
        0xE0F5_E1E2, // EROFS
    ];
    // FUSE has one number for all its kinds. `fuseblk` is FUSE on a disk of this machine.
    const LOCAL_BY_NAME: [&str; 2] = ["fuse.fuse-overlayfs", "fuseblk"];

    let number = rustix::fs::fstatfs(&folder)?.f_type as u32;
    if LOCAL.contains(&number) {
        return Ok(None);
    }
    let device = info(&folder, c"")?.id.device;
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    let mount = mounts.lines().find(|mount| mount.split(' ').nth(2) == Some(&device));
    Ok(match mount.and_then(|mount| mount.split_once(" - ")?.1.split(' ').next()) {
        Some(name) => (!LOCAL_BY_NAME.contains(&name)).then(|| name.to_owned()),
        None => Some(format!("type {number:#x}")),
    })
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

/// Reports which of some folders have had their contents changed.
pub(crate) struct FolderWatch {
    inotify: OwnedFd,
}

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?,
        })
    }

    /// Returns the key that changes to `folder` are reported under.
    pub fn add(&mut self, folder: &Path) -> io::Result<i32> {
        use inotify::WatchFlags as On;
        let events =
            On::MODIFY | On::CREATE | On::DELETE | On::MOVED_TO | On::DELETE_SELF | On::ONLYDIR;
        Ok(inotify::add_watch(&self.inotify, folder, events)?)
    }

    /// Readable when there are changes to take. Without one, the caller must look on a timer.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.inotify.as_fd())
    }

    /// Each changed folder's key with the name of the entry, or `None` if anything may have changed.
    pub fn take(&mut self) -> Option<Vec<(i32, String)>> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changes = Some(Vec::new());
        while let Ok(event) = reader.next() {
            if event.events().contains(inotify::ReadFlags::QUEUE_OVERFLOW) {
                changes = None;
            } else if let Some(changes) = &mut changes {
                changes.push((
                    event.wd(),
                    event.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                ));
            }
        }
        changes
    }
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
