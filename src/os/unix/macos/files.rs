//! macOS's files and filesystems.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use crate::os::backend::stat::{entry_from_stat, from_stat, is_on_own_device, nanos};
use crate::os::files::{Entry, FileInfo};

/// `poll` on a FIFO looks only at how many bytes it holds (`filt_vnode_common` in vfs_vnops.c).
pub(crate) const SEES_FIFO_CLOSE: bool = false;

/// Looks at `name` in a folder without following a symlink, or at `fd` itself if `name` is empty.
pub(crate) fn info(fd: impl AsFd, name: &str) -> Result<(FileInfo, FileType), Errno> {
    let stat = if name.is_empty() {
        rustix::fs::fstat(fd)
    } else {
        rustix::fs::statat(fd, name, AtFlags::SYMLINK_NOFOLLOW)
    };
    stat.map(from_stat)
}

pub(crate) fn entry(folder: BorrowedFd<'_>, path: &Path, flags: AtFlags) -> Result<Entry, Errno> {
    let entry = with_birth(rustix::fs::statat(folder, path, flags)?);
    Ok(Entry { is_mount_point: is_on_own_device(&entry, path), ..entry })
}

pub(crate) fn open_entry(file: BorrowedFd<'_>) -> Result<Entry, Errno> {
    rustix::fs::fstat(file).map(with_birth)
}

fn with_birth(stat: rustix::fs::Stat) -> Entry {
    Entry { born: Some(nanos(stat.st_birthtime, stat.st_birthtime_nsec)), ..entry_from_stat(stat) }
}

/// Whether a file in `folder` keeps its inode number and time of birth for life.
pub(crate) fn keeps_identity(folder: &Path) -> bool {
    matches!(File::open(folder).and_then(shared_filesystem), Ok(None))
}

/// macOS has no call that syncs one filesystem and reports its errors.
pub(crate) fn sync_filesystem(_: &File) -> io::Result<bool> {
    Ok(false)
}

/// By path, because `mkfifoat` came only with macOS 13.
pub(crate) fn make_fifo(_folder: BorrowedFd<'_>, path: &Path, name: &OsStr) -> Result<(), Errno> {
    let path = path.join(name).into_os_string().into_vec();
    let path = CString::new(path).map_err(|_| Errno::INVAL)?;
    // SAFETY: `path` is a C string.
    match unsafe { libc::mkfifo(path.as_ptr(), 0o600) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

/// Makes a file or a folder outlast a power cut. `fsync` alone leaves it in the drive's cache, and
/// is for filesystems that can do no more, such as SMB. Async-signal-safe.
pub(crate) fn sync(fd: impl AsFd) -> Result<(), Errno> {
    match rustix::fs::fcntl_fullfsync(&fd) {
        Err(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) => rustix::fs::fsync(fd),
        synced => synced,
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

/// Whether it is immutable or append-only. Only a folder can be a mount point here.
pub(crate) fn is_fixed_in_place(file: &Path) -> bool {
    let fixed = libc::UF_IMMUTABLE | libc::SF_IMMUTABLE | libc::UF_APPEND | libc::SF_APPEND;
    rustix::fs::stat(file).is_ok_and(|it| it.st_flags & fixed != 0)
}

/// `ACL_TYPE_EXTENDED` in sys/acl.h.
const EXTENDED: c_int = 0x100;

unsafe extern "C" {
    fn acl_get_file(path: *const c_char, kind: c_int) -> *mut c_void;
    fn acl_init(count: c_int) -> *mut c_void;
    fn acl_set_fd_np(fd: c_int, list: *mut c_void, kind: c_int) -> c_int;
    fn acl_free(list: *mut c_void) -> c_int;
}

/// A file's access list.
pub(crate) struct AccessList {
    list: *mut c_void,
    is_empty: bool,
}

// SAFETY: the list is plain memory that this value alone owns, and it is never changed.
unsafe impl Send for AccessList {}
// SAFETY: as above.
unsafe impl Sync for AccessList {}

impl AccessList {
    pub fn of(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: `path` is a C string. A file that has no list gives null.
        let found = unsafe { acl_get_file(path.as_ptr(), EXTENDED) };
        // SAFETY: it has no preconditions.
        let list = if found.is_null() { unsafe { acl_init(0) } } else { found };
        Ok(Self { list, is_empty: found.is_null() })
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Replaces the list of `file`, which may have inherited one from its folder.
    pub fn put_on(&self, file: &File) -> io::Result<()> {
        // SAFETY: the file is open, and the list is valid.
        let failed = unsafe { acl_set_fd_np(file.as_raw_fd(), self.list, EXTENDED) } != 0;
        let error = io::Error::last_os_error();
        if failed && error.raw_os_error() != Some(libc::ENOTSUP) { Err(error) } else { Ok(()) }
    }
}

impl Drop for AccessList {
    fn drop(&mut self) {
        // SAFETY: the calls that make one leave it to be freed so.
        unsafe { acl_free(self.list) };
    }
}
