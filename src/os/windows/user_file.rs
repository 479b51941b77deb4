//! Files that the user chose: what can be done to them, and replacing them.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::time::{SystemTime, UNIX_EPOCH};

use uuid::Uuid;
use windows_sys::Win32::Foundation::{ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, FILETIME};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_ADD_FILE, FILE_ALLOCATION_INFO, FILE_ATTRIBUTE_TEMPORARY,
    FILE_FLAG_DELETE_ON_CLOSE, FileAllocationInfo, GetVolumeInformationByHandleW,
    SetFileInformationByHandle, SetFileTime,
};
use windows_sys::Win32::System::SystemServices::FILE_NAMED_STREAMS;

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

/// Whether a file in `folder` keeps its id and time of birth for life. On FAT, which has no streams, it
/// does not.
pub(crate) fn keeps_identity(folder: &Path) -> bool {
    is_local(folder) && stream_of(folder, "").is_some()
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
pub(in crate::os) fn give_to_owner_of_folder(_: &Path) {}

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

/// Opens a file that serves only to be locked, without following a link.
pub(crate) fn open_stand_in(path: &Path, create: bool) -> io::Result<File> {
    let opening = if create { Opening::READ.or_new() } else { Opening::READ };
    patiently(|| opening.try_open(path, None))
}

/// The path of the stream that holds a [`label`], if the file is there and can have streams.
fn stream_of(file: &Path, name: &str) -> Option<PathBuf> {
    let (opened, mut features) = (EXAMINE.open(file).ok()?, 0);
    let (text, number) = (null_mut(), null_mut());
    // SAFETY: the file is open, and the answers that are not wanted may be null.
    unsafe {
        GetVolumeInformationByHandleW(raw(&opened), text, 0, number, number, &mut features, text, 0)
    };
    let mut stream = file.as_os_str().to_owned();
    stream.push(format!(":tenure.{name}"));
    (features & FILE_NAMED_STREAMS != 0).then(|| stream.into())
}

/// A note of up to 4,000 bytes that goes with a file under all of its names: a stream of the file.
/// It is empty if there is none.
pub(crate) fn label(file: &Path, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let stream = stream_of(file, name).and_then(|stream| File::open(stream).ok());
    _ = stream.map(|stream| stream.take(4096).read_to_end(&mut bytes));
    bytes
}

/// Sets a [`label`], if the filesystem has them.
pub(crate) fn set_label(file: &Path, name: &str, bytes: &[u8]) {
    let opening = Opening::WRITE.or_new().through_links();
    let stream = stream_of(file, name).and_then(|stream| opening.try_open(&stream, None).ok());
    let Some(mut stream) = stream else { return };
    // With this for a time, writes through the handle leave the file's time alone.
    let unchanged = FILETIME { dwLowDateTime: u32::MAX, dwHighDateTime: u32::MAX };
    // SAFETY: the file is open, and the other times may be null.
    _ = check(unsafe { SetFileTime(raw(&stream), null(), null(), &unchanged) })
        .and_then(|()| stream.write_all(bytes))
        .and_then(|()| stream.set_len(bytes.len() as u64));
}

/// Windows cannot swap two paths in one step.
pub(crate) fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
