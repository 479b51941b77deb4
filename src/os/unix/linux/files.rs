//! Linux's files and filesystems.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{
    AtFlags, FallocateFlags, FileType, MemfdFlags, Mode, StatxAttributes, StatxFlags,
    StatxTimestamp, XattrFlags, inotify,
};
use rustix::io::Errno;

use crate::os::backend::stat::{entry_from_stat, from_stat, is_on_own_device, kind_of, nanos};
use crate::os::backend::wait::Source;
use crate::os::files::{Entry, FileId, FileInfo};

/// Whether `poll` on a FIFO's write end reports that its last reader has gone.
pub(crate) const SEES_FIFO_CLOSE: bool = true;

/// Nobody needs one, since the FIFO tells.
pub(crate) fn keeper_handle(_fifo: BorrowedFd<'_>, _keeper: u32) -> Option<OwnedFd> {
    None
}

/// Looks at `name` in a folder without following a symlink, or at `fd` itself if `name` is empty.
pub(crate) fn info(fd: impl AsFd, name: &str) -> Result<(FileInfo, FileType), Errno> {
    // Asking for a file's times makes its next write journal a new, finer timestamp.
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::NLINK | StatxFlags::SIZE;
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    let stat = match rustix::fs::statx(&fd, name, flags, wanted) {
        Err(Errno::NOSYS) => return rustix::fs::statat(fd, name, flags).map(from_stat),
        stat => stat?,
    };
    let device = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
    let id = FileId { device, inode: stat.stx_ino };
    let info = FileInfo { id, links: stat.stx_nlink.into(), size: stat.stx_size };
    Ok((info, FileType::from_raw_mode(stat.stx_mode.into())))
}

pub(crate) fn entry(folder: BorrowedFd<'_>, path: &Path, flags: AtFlags) -> Result<Entry, Errno> {
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::NLINK;
    let wanted = wanted | StatxFlags::MTIME | StatxFlags::BTIME;
    let time = |time: StatxTimestamp| nanos(time.tv_sec, time.tv_nsec.into());
    let (mut entry, tells_mounts) = match rustix::fs::statx(folder, path, flags, wanted) {
        Err(Errno::NOSYS) => (entry_from_stat(rustix::fs::statat(folder, path, flags)?), false),
        Err(errno) => return Err(errno),
        Ok(stat) => {
            let device = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
            let entry = Entry {
                kind: kind_of(FileType::from_raw_mode(stat.stx_mode.into())),
                id: FileId { device, inode: stat.stx_ino },
                links: stat.stx_nlink.into(),
                born: (stat.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(stat.stx_btime)),
                modified: time(stat.stx_mtime),
                is_mount_point: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            };
            (entry, stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT))
        }
    };
    // Linux tells only since 5.8.
    if !tells_mounts && !flags.contains(AtFlags::EMPTY_PATH) {
        entry.is_mount_point = is_on_own_device(&entry, path);
    }
    Ok(entry)
}

pub(crate) fn open_entry(file: BorrowedFd<'_>) -> Result<Entry, Errno> {
    entry(file, Path::new(""), AtFlags::EMPTY_PATH)
}

pub(crate) fn make_fifo(folder: BorrowedFd<'_>, _path: &Path, name: &OsStr) -> Result<(), Errno> {
    rustix::fs::mkfifoat(folder, name, Mode::RUSR | Mode::WUSR)
}

/// Makes a file or a folder outlast a power cut. Async-signal-safe.
pub(crate) fn sync(fd: impl AsFd) -> Result<(), Errno> {
    rustix::fs::fsync(fd)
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

// Kinds of filesystem. The numbers are from statfs(2) and the table of coreutils' `stat`.
const OVERLAY: u32 = 0x794C_7630;
const ZFS: u32 = 0x2FC1_2FC1;
const COMMON: [u32; 6] = [
    0xEF53,      // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683E, // Btrfs
    0x0102_1994, // tmpfs
    0xF2F5_2010, // F2FS
    0xCA45_1A4E, // bcachefs
];

/// Whether a file in `folder` keeps its inode number and time of birth for life. On an overlay it
/// does not, when it is first written to.
pub(crate) fn keeps_identity(folder: &Path) -> bool {
    let kind = rustix::fs::statfs(folder).map(|it| it.f_type as u32);
    kind.is_ok_and(|kind| COMMON.contains(&kind) || kind == ZFS)
}

/// Syncs the whole filesystem that `file` is on, and reports any write that has failed there since
/// `file` was opened. Returns false where syncfs(2) is not known to do that, as on FUSE.
pub(crate) fn sync_filesystem(file: &File) -> io::Result<bool> {
    let kind = rustix::fs::fstatfs(file)?.f_type as u32;
    if !COMMON.contains(&kind) && kind != OVERLAY {
        return Ok(false);
    }
    Ok(rustix::fs::syncfs(file).map(|()| true)?)
}

/// The kind of filesystem that `folder` is on, unless every view of it is known to share its locks
/// and FIFOs.
pub(crate) fn shared_filesystem(folder: impl AsFd) -> io::Result<Option<String>> {
    const OTHER_LOCAL: [u32; 12] = [
        OVERLAY,
        ZFS,
        0x8584_58F6, // ramfs
        0xF15F,      // eCryptfs
        0x3153_464A, // JFS
        0x5265_4973, // ReiserFS
        0x7366_746E, // ntfs3
        0x3434,      // NILFS
        0x2405_1905, // UBIFS
        0x72B6,      // JFFS2
        0x7371_7368, // SquashFS
        0xE0F5_E1E2, // EROFS
    ];
    // FUSE has one number for all its kinds. `fuseblk` is FUSE on a disk of this machine. WSL 1's root
    // is one of the last two.
    const LOCAL_BY_NAME: [&str; 4] = ["fuse.fuse-overlayfs", "fuseblk", "lxfs", "wslfs"];

    let number = rustix::fs::fstatfs(&folder)?.f_type as u32;
    if COMMON.contains(&number) || OTHER_LOCAL.contains(&number) {
        return Ok(None);
    }
    let device = info(&folder, "")?.0.id.device;
    let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    let mount = mounts.lines().find(|mount| mount.split(' ').nth(2) == Some(&device));
    Ok(match mount.and_then(|mount| mount.split_once(" - ")?.1.split(' ').next()) {
        Some(name) => (!LOCAL_BY_NAME.contains(&name)).then(|| name.to_owned()),
        None => Some(format!("type {number:#x}")),
    })
}

fn explain_limit(errno: Errno) -> io::Error {
    let limit = "too many files are open or watched; see ulimit -n and sysctl fs.inotify";
    match errno {
        Errno::NOSPC | Errno::MFILE => io::Error::new(io::ErrorKind::QuotaExceeded, limit),
        _ => errno.into(),
    }
}

/// Reports which of some folders have had their contents changed.
pub(crate) struct FolderWatch {
    inotify: OwnedFd,
}

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        let flags = inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK;
        Ok(Self { inotify: inotify::init(flags).map_err(explain_limit)? })
    }

    /// Returns the key that changes to `folder` are reported under. At the system's limit on watches,
    /// the error is [`io::ErrorKind::QuotaExceeded`].
    pub fn add(&mut self, folder: &Path) -> io::Result<i32> {
        use inotify::WatchFlags as On;
        let events =
            On::MODIFY | On::CREATE | On::DELETE | On::MOVED_TO | On::DELETE_SELF | On::ONLYDIR;
        inotify::add_watch(&self.inotify, folder, events).map_err(explain_limit)
    }

    /// Ready when there are changes to take. Without one, the caller must look on a timer.
    pub fn source(&self) -> Option<Source<'_>> {
        Some(Source(self.inotify.as_fd()))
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
                let name = event.file_name().unwrap_or_default().to_string_lossy();
                changes.push((event.wd(), name.into_owned()));
            }
        }
        changes
    }
}

/// Whether it is a mount point, immutable or append-only.
pub(crate) fn is_fixed_in_place(file: &Path) -> bool {
    use rustix::fs::{StatxAttributes as Is, statx};
    statx(rustix::fs::CWD, file, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|it| it.stx_attributes.intersects(Is::MOUNT_ROOT | Is::IMMUTABLE | Is::APPEND))
}

/// A file's access list, as the extended attribute that holds it.
pub(crate) struct AccessList(Option<(&'static str, Vec<u8>)>);

impl AccessList {
    const POSIX: &str = "system.posix_acl_access";
    const NFS: &str = "system.nfs4_acl";

    pub fn of(path: &Path) -> io::Result<Self> {
        // No attribute is longer.
        let mut bytes = vec![0; 64 << 10];
        for name in [Self::POSIX, Self::NFS] {
            match rustix::fs::getxattr(path, name, &mut bytes[..]) {
                Ok(length) => return Ok(Self(Some((name, bytes[..length].into())))),
                Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(Self(None))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Replaces the list of `file`, which may have inherited one from its folder.
    pub fn put_on(&self, file: &File) -> io::Result<()> {
        match &self.0 {
            Some((name, bytes)) => {
                Ok(rustix::fs::fsetxattr(file, *name, bytes, XattrFlags::empty())?)
            }
            None => match rustix::fs::fremovexattr(file, Self::POSIX) {
                Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(()),
                removed => Ok(removed?),
            },
        }
    }
}
