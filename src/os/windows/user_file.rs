//! Files that the user chose: what can be done to them, and replacing them.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::ptr::null_mut;
use std::time::{SystemTime, UNIX_EPOCH};

use uuid::Uuid;
use windows_sys::Win32::Foundation::{ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_ADD_FILE, FILE_ALLOCATION_INFO, FILE_ATTRIBUTE_TEMPORARY,
    FILE_FLAG_DELETE_ON_CLOSE, FileAllocationInfo, GetVolumeInformationByHandleW,
    SetFileInformationByHandle,
};
use windows_sys::Win32::System::SystemServices::FILE_SUPPORTS_OPEN_BY_FILE_ID;

use super::file::{Opening, info, patiently};
use super::handle::{check, is_among, raw};
use super::root::is_local;
use super::security::is_anothers;
use crate::os::files::{Entry, FileInfo, FileKind, if_found};

const EXAMINE: Opening = Opening::EXAMINE.through_links();
const ADD_TO_FOLDER: Opening = Opening { access: FILE_ADD_FILE, ..EXAMINE };

/// Looks at what is at `path`, and with `follows` at the end of any link.
pub(crate) fn examine(path: &Path, follows: bool) -> io::Result<Entry> {
    examine_open(&if follows { EXAMINE } else { Opening::EXAMINE }.open(path)?)
}

/// A volume that is mounted on a folder shows as a link to it.
pub(in crate::os) fn examine_open(file: &File) -> io::Result<Entry> {
    let (FileInfo { id, links, .. }, found) = (info(file)?, file.metadata()?);
    let nanos =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    let kind = if found.is_symlink() {
        FileKind::Symlink
    } else if found.is_dir() {
        FileKind::Folder
    } else {
        FileKind::File
    };
    let (born, modified) = (found.created().ok().map(nanos), nanos(found.modified()?));
    Ok(Entry { kind, id, links, born, modified, is_mount_point: false })
}

/// Whether a file in `folder` keeps its id and time of birth for life. On FAT it does not.
pub(crate) fn keeps_identity(folder: &Path) -> bool {
    let Ok(opened) = EXAMINE.open(folder) else { return false };
    let (text, number, mut features) = (null_mut(), null_mut(), 0);
    // SAFETY: the folder is open, and the answers that are not wanted may be null.
    unsafe {
        GetVolumeInformationByHandleW(raw(&opened), text, 0, number, number, &mut features, text, 0)
    };
    is_local(folder) && features & FILE_SUPPORTS_OPEN_BY_FILE_ID != 0
}

/// Hands a file or a folder to the drive.
pub(crate) fn flush(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder { sync_folder(path) } else { sync_path(path) }
}

/// Only an administrator may sync a whole volume.
pub(crate) fn sync_filesystem(_: &File) -> io::Result<bool> {
    Ok(false)
}

/// Removes a file or a tree. It follows no link, and so enters no mounted volume.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    let remove = || match path.symlink_metadata()?.is_file() {
        true => std::fs::remove_file(path),
        false => std::fs::remove_dir_all(path),
    };
    if_found(patiently(remove)).map(drop)
}

/// A new file inherits its folder's access list, whoever makes it.
pub(crate) fn give_to_owner_of_folder(_: &Path) {}

/// A private file that is gone once it is closed, and that Windows keeps in memory if it can.
pub(crate) fn memory_file() -> io::Result<File> {
    let flags = FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE;
    let path = std::env::temp_dir().join(format!("tenure-{}", Uuid::new_v4().simple()));
    Opening { flags, ..Opening::CREATE }.open(&path)
}

/// Sets room aside for `file` to grow to `size`, where the filesystem can.
pub(crate) fn reserve(file: &File, size: u64) -> io::Result<()> {
    // Less room than the file takes would cut it short.
    let room = FILE_ALLOCATION_INFO { AllocationSize: size.max(info(file)?.size).cast_signed() };
    let (request, length) = ((&raw const room).cast(), size_of_val(&room) as u32);
    // SAFETY: the request is of the class and length given.
    match check(unsafe {
        SetFileInformationByHandle(raw(file), FileAllocationInfo, request, length)
    }) {
        Err(cause) if cause.kind() == io::ErrorKind::StorageFull => Err(cause),
        _ => Ok(()),
    }
}

/// Syncing takes the right to write. What we may not write holds no change of ours.
fn sync(path: &Path, opening: Opening) -> io::Result<()> {
    let opened = patiently(|| match opening.try_open(path, None) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        opened => opened.map(Some),
    });
    opened?.map_or(Ok(()), |file| file.sync_all())
}

pub(crate) fn sync_file(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// [`sync_file`] for a file that someone else wrote.
pub(crate) fn sync_path(file: &Path) -> io::Result<()> {
    sync(file, Opening::WRITE)
}

/// Makes the names in a folder outlast a power cut, where the filesystem can. A share cannot.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    match sync(folder, ADD_TO_FOLDER) {
        Err(cause) if is_among(&cause, &[ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED]) => Ok(()),
        synced => synced,
    }
}

/// Reading or writing at an offset moves a file's position, so this puts it back.
fn at<T>(mut file: &File, offset: u64, act: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    let position = file.stream_position()?;
    let outcome = file.seek(SeekFrom::Start(offset)).and_then(|_| act(file));
    file.seek(SeekFrom::Start(position)).and(outcome)
}

pub(crate) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    at(file, offset, |mut file| file.write_all(bytes))
}

pub(crate) fn read_start(file: &File, bytes: &mut [u8]) -> io::Result<usize> {
    at(file, 0, |mut file| file.read(bytes))
}

/// Makes a file that no other user can read, where there is none.
pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    Opening::CREATE.open(path)
}

pub(crate) fn open_to_write(target: &Path) -> io::Result<File> {
    Opening::WRITE.through_links().open(target)
}

pub(crate) fn can_create_in(folder: &Path) -> bool {
    ADD_TO_FOLDER.try_open(folder, None).is_ok()
}

/// A program that keeps the file open, and does not let it be deleted, stops a rename too.
pub(crate) fn can_rename_over(target: &Path, file: &Metadata, _folder: &Path) -> bool {
    file.is_dir()
        || (!file.permissions().readonly()
            && Opening { access: DELETE, ..Opening::READ }.open(target).is_ok())
}

/// Whether a new, private file in its place would cut off another user or a hard link.
pub(crate) fn is_shared(file: &Path) -> bool {
    let is_shared = |file: File| Ok(info(&file)?.links > 1 || is_anothers(&file)?);
    EXAMINE.open(file).and_then(is_shared).unwrap_or(false)
}

/// libpq makes no check of a password file on Windows, where a user's profile is private.
#[cfg(feature = "postgres")]
pub(crate) fn is_private(_: &Metadata) -> bool {
    true
}

/// Whether `path` leads to the file that is open.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let both = info(file).ok().zip(EXAMINE.open(path).and_then(|now| info(&now)).ok());
    both.is_some_and(|(ours, now)| ours.id == now.id)
}

/// Windows cannot swap two paths in one step.
pub(crate) fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
