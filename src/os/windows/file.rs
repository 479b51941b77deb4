//! Opening, renaming and removing files by paths of any length, while others have them open.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Component, Path, Prefix};
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use uuid::Uuid;
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DELETE_PENDING, ERROR_SHARING_VIOLATION, GENERIC_READ, GENERIC_WRITE,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, CREATE_NEW, CreateDirectoryW, CreateFileW, DELETE,
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_DELETE_ON_CLOSE, FILE_FLAG_OPEN_REPARSE_POINT,
    FILE_ID_INFO, FILE_READ_ATTRIBUTES, FILE_RENAME_INFO, FILE_SHARE_DELETE, FILE_SHARE_READ,
    FILE_SHARE_WRITE, FileIdInfo, FileRenameInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx, OPEN_ALWAYS, OPEN_EXISTING, READ_CONTROL,
    SetFileInformationByHandle,
};

use super::handle::{check, is_among, own, raw, wide};
use super::security::{Descriptor, Object};
use crate::os::files::{FileId, FileInfo};

/// How long a virus scanner, an indexer or a reader is given to let go of a file.
const PATIENCE: Duration = Duration::from_secs(2);

/// A way to open a file. None follows a link at the end of the path, unless it is told to.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub access: u32,
    /// What others may do with the file meanwhile, and may be doing already.
    pub share: u32,
    pub disposition: u32,
    pub flags: u32,
}

impl Opening {
    pub const READ: Self = Self {
        access: GENERIC_READ,
        share: FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
        disposition: OPEN_EXISTING,
        flags: FILE_FLAG_OPEN_REPARSE_POINT,
    };
    pub const WRITE: Self = Self { access: GENERIC_READ | GENERIC_WRITE, ..Self::READ };
    pub const CREATE: Self = Self { disposition: CREATE_NEW, ..Self::WRITE };
    /// For a file or a folder. It is in nobody's way, and nobody is in its way.
    pub const EXAMINE: Self =
        Self { access: FILE_READ_ATTRIBUTES | READ_CONTROL, ..Self::READ }.or_folder();

    pub const fn or_new(self) -> Self {
        Self { disposition: OPEN_ALWAYS, ..self }
    }

    pub const fn or_folder(self) -> Self {
        Self { flags: self.flags | FILE_FLAG_BACKUP_SEMANTICS, ..self }
    }

    pub const fn through_links(self) -> Self {
        Self { flags: self.flags & !FILE_FLAG_OPEN_REPARSE_POINT, ..self }
    }

    /// A file that it creates is private.
    pub fn open(self, path: &Path) -> io::Result<File> {
        let creates = self.disposition != OPEN_EXISTING;
        let private = creates.then(|| Descriptor::private(Object::File)).transpose()?;
        patiently(|| self.try_open(path, private.as_ref()))
    }

    /// [`Opening::open`], with `None` if the file or its folder is missing.
    pub fn find(self, path: &Path) -> io::Result<Option<File>> {
        match self.open(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// Tries once. With no `descriptor`, a new file gets what its folder passes down.
    pub fn try_open(self, path: &Path, descriptor: Option<&Descriptor>) -> io::Result<File> {
        let Self { access, share, disposition, flags } = self;
        let (path, attributes) = (long_form(path)?, descriptor.map(Descriptor::attributes));
        let security = attributes.as_ref().map_or(null(), std::ptr::from_ref);
        // SAFETY: the path ends with a NUL, and the descriptor outlives the call.
        let opened = unsafe {
            own(CreateFileW(path.as_ptr(), access, share, security, disposition, flags, null_mut()))
        };
        opened.map(File::from)
    }
}

/// The spelling of `path` that may be longer than 260 characters.
pub(super) fn long_form(path: &Path) -> io::Result<Vec<u16>> {
    let path = std::path::absolute(path)?;
    let (start, replaced) = match prefix_of(&path) {
        Some(Prefix::Disk(_)) => (r"\\?\", 0),
        Some(Prefix::UNC(..)) => (r"\\?\UNC\", 2),
        _ => ("", 0),
    };
    Ok(start.encode_utf16().chain(wide(&path).into_iter().skip(replaced)).collect())
}

pub(super) fn prefix_of(path: &Path) -> Option<Prefix<'_>> {
    let Component::Prefix(prefix) = path.components().next()? else { return None };
    Some(prefix.kind())
}

/// Windows also says "access denied" of a file that is open and so cannot be replaced, and of one
/// that is on its way out.
pub(super) fn may_be_in_use(error: &io::Error) -> bool {
    is_among(error, &[ERROR_SHARING_VIOLATION, ERROR_ACCESS_DENIED, ERROR_DELETE_PENDING])
}

/// Repeats `attempt` for as long as someone may have the file open for a moment.
pub(super) fn patiently<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    repeat_for(PATIENCE, attempt)
}

fn repeat_for<T>(patience: Duration, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(cause) if may_be_in_use(&cause) && started.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(1) + started.elapsed() / 16);
            }
            outcome => return outcome,
        }
    }
}

/// Whether any process has the file open for writing, or `None` if there is no such file. A reader,
/// such as a virus scanner or another caller of this, is not taken for one.
pub(super) fn has_writer(path: &Path) -> io::Result<Option<bool>> {
    let barring_writers = Opening { share: FILE_SHARE_READ | FILE_SHARE_DELETE, ..Opening::READ };
    patiently(|| match barring_writers.try_open(path, None) {
        Ok(_) => Ok(Some(false)),
        Err(cause) if is_among(&cause, &[ERROR_SHARING_VIOLATION]) => Ok(Some(true)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    })
}

pub(super) fn info(file: &File) -> io::Result<FileInfo> {
    let mut it = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the file is open.
    check(unsafe { GetFileInformationByHandle(raw(file), &mut it) })?;
    let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    // On ReFS only the id of 128 bits is unique. On NTFS its upper half is zero, and FAT has none.
    let mut long = FILE_ID_INFO::default();
    // SAFETY: the answer is of the class and size given.
    let has_long = unsafe {
        GetFileInformationByHandleEx(
            raw(file),
            FileIdInfo,
            (&raw mut long).cast(),
            size_of_val(&long) as u32,
        )
    } != 0;
    let long = u128::from_le_bytes(long.FileId.Identifier);
    let inode = if has_long {
        long as u64 ^ ((long >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    } else {
        join(it.nFileIndexHigh, it.nFileIndexLow)
    };
    Ok(FileInfo {
        id: FileId { device: it.dwVolumeSerialNumber.into(), inode },
        links: it.nNumberOfLinks.into(),
        size: join(it.nFileSizeHigh, it.nFileSizeLow),
    })
}

/// Makes a private folder, unless there is one.
pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    let (path, private) = (long_form(path)?, Descriptor::private(Object::Folder)?);
    // SAFETY: the path ends with a NUL, and the descriptor outlives the call.
    match patiently(|| check(unsafe { CreateDirectoryW(path.as_ptr(), &private.attributes()) })) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// A folder cannot be listed while another process has it open to remove it. If it goes during the
/// call, Wine calls its name invalid, and a second look finds it missing.
pub(crate) fn read_folder(folder: &Path) -> io::Result<std::fs::ReadDir> {
    patiently(|| match folder.read_dir() {
        Err(cause) if cause.kind() == io::ErrorKind::InvalidFilename => folder.read_dir(),
        listed => listed,
    })
}

pub(super) fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    match read_folder(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect(),
    }
}

/// Puts `from` in the place of `to`, in one step.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    patiently(|| std::fs::rename(from, to))
}

/// [`rename`] for what has just been built. A folder cannot be renamed while a file in it is open, and a virus
/// scanner opens each new one.
pub(crate) fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let patience = if from.is_dir() { Duration::from_secs(60) } else { PATIENCE };
    repeat_for(patience, || std::fs::rename(from, to))
}

/// [`rename`] over a file that is open. Not every filesystem can do that in one step.
pub(crate) fn rename_over_open(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::rename(from, to).or_else(|cause| {
        if may_be_in_use(&cause) {
            _ = remove_open(to);
        }
        rename(from, to)
    })
}

/// Removes a file that may be open, so that its name is free at once.
pub(crate) fn remove_open(file: &Path) -> io::Result<()> {
    remove(file, file.parent().unwrap_or(file))
}

/// Removes a file, if there is one. A deleted file can keep its name for as long as anyone has it
/// open, so it spends that time under another, in the folder `bin`.
pub(super) fn remove(path: &Path, bin: &Path) -> io::Result<()> {
    let flags = Opening::READ.flags | FILE_FLAG_DELETE_ON_CLOSE;
    let doomed = Opening { access: DELETE, flags, ..Opening::READ }.find(path)?;
    let aside = bin.join(format!(".tenure-deleted-{}", Uuid::new_v4().simple()));
    if let Some(file) = &doomed {
        _ = rename_open(file, &aside);
    }
    Ok(())
}

fn rename_open(file: &File, to: &Path) -> io::Result<()> {
    let name = long_form(to)?;
    let size = size_of::<FILE_RENAME_INFO>() + size_of_val(&name[..]);
    let mut buffer = vec![0_u64; size.div_ceil(8)];
    let request = buffer.as_mut_ptr().cast::<FILE_RENAME_INFO>();
    // SAFETY: the buffer is aligned for the request, and has room for the name that ends it.
    check(unsafe {
        (*request).FileNameLength = 2 * (name.len() as u32 - 1);
        (&raw mut (*request).FileName).cast::<u16>().copy_from(name.as_ptr(), name.len());
        SetFileInformationByHandle(raw(file), FileRenameInfo, request.cast(), size as u32)
    })
}
