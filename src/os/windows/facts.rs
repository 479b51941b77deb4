//! Clocks, well-known paths and the spelling of text.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use uuid::Uuid;
use windows_sys::Wdk::Storage::FileSystem::{
    FILE_PIPE_CLOSING_STATE, FILE_PIPE_LOCAL_INFORMATION, FilePipeLocalInformation,
    NtQueryInformationFile,
};
use windows_sys::Wdk::System::SystemInformation::{
    NtQuerySystemInformation, SystemTimeOfDayInformation,
};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DISK_FULL, ERROR_SHARING_VIOLATION, ERROR_WRITE_PROTECT,
};
use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_DISK, FILE_TYPE_PIPE, GetFileType};
use windows_sys::Win32::System::IO::IO_STATUS_BLOCK;
use windows_sys::Win32::System::SystemInformation::{
    ComputerNamePhysicalDnsHostname, GetComputerNameExW, GetTickCount64,
};
use windows_sys::Win32::System::WindowsProgramming::QueryUnbiasedInterruptTime;

use super::handle::raw;

/// Somewhere that a command's output can go: a file, a pipe or a console.
pub type Stream = std::os::windows::io::OwnedHandle;

/// The highest code that a process can exit with.
pub const MAX_EXIT_CODE: u32 = u32::MAX;

/// The most bytes that items may add to one command line, which holds 32,767 characters in all.
pub(crate) const MAX_ITEM_ARGUMENTS: usize = 30 << 10;

pub(crate) const NULL_DEVICE: &str = r"\\.\NUL";

pub(crate) const HOW_TO_FIND_A_PROGRAM: &str =
    r"check PATH and PATHEXT, or put .\ before one in this folder";

/// Whether `path` is in the folder where programs keep their lock files. Windows has none.
pub fn is_in_lock_folder(_path: &Path) -> bool {
    false
}

/// Whether a file of this name, which is in lower case, would be taken for a device.
pub(crate) fn is_reserved_name(name: &str) -> bool {
    matches!(
        name.split('.').next().unwrap_or(name).as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'0'..=b'9']
            | [b'l', b'p', b't', b'0'..=b'9']
    )
}

/// Arguments are Unicode, and nothing says which code page other bytes are in.
pub(crate) fn can_be_argument(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
}

/// Bytes that [`can_be_argument`], as one.
pub(crate) fn os_string(bytes: Vec<u8>) -> OsString {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// A clock that never steps, and that stops while the machine is suspended.
pub(in crate::os) fn steady_micros() -> i64 {
    let mut tenths = 0;
    // SAFETY: the pointer is valid.
    unsafe { QueryUnbiasedInterruptTime(&mut tenths) };
    (tenths / 10).cast_signed()
}

/// The time since the boot, suspensions included.
pub(in crate::os) fn uptime() -> Duration {
    // SAFETY: it has no preconditions.
    Duration::from_millis(unsafe { GetTickCount64() })
}

/// Windows has no id for a boot, so this makes one of the boot's time. Setting the clock moves that
/// time, and the kernel keeps the sum of such moves beside it.
pub(in crate::os) fn boot() -> Option<Uuid> {
    let mut times = [0_i64; 6];
    let (class, size) = (SystemTimeOfDayInformation, size_of_val(&times) as u32);
    // SAFETY: the buffer is of the size given.
    let status =
        unsafe { NtQuerySystemInformation(class, times.as_mut_ptr().cast(), size, null_mut()) };
    let [boot_time, _now, _zone_bias, _zone, moved_by, _slept] = times;
    (status >= 0)
        .then(|| Uuid::new_v5(&Uuid::nil(), &boot_time.wrapping_sub(moved_by).to_le_bytes()))
}

/// Windows keeps its time zone in a form of its own.
pub(in crate::os) fn zone_rules() -> Option<Vec<u8>> {
    None
}

pub(in crate::os) fn host() -> String {
    let (mut name, mut length) = ([0; 256], 256);
    // SAFETY: `name` is of the length given.
    unsafe { GetComputerNameExW(ComputerNamePhysicalDnsHostname, name.as_mut_ptr(), &mut length) };
    String::from_utf16_lossy(name.split(|unit| *unit == 0).next().unwrap_or_default())
}

/// Whether `stream`, or else this process's own `standard` one, is a pipe whose other end has been
/// closed.
pub(crate) fn has_no_reader(stream: Option<&File>, standard: impl AsHandle) -> bool {
    /// A question waits behind a write that is blocked, and then there is a reader. So a thread asks, and only one.
    static IS_ASKING: AtomicBool = AtomicBool::new(false);
    let Ok(stream) = stream.map_or(standard.as_handle(), AsHandle::as_handle).try_clone_to_owned()
    else {
        return false;
    };
    let (sender, answer) = std::sync::mpsc::channel();
    let ask = move || {
        let is_closed = is_closed_pipe(&stream);
        IS_ASKING.store(false, SeqCst);
        sender.send(is_closed)
    };
    !IS_ASKING.swap(true, SeqCst)
        && std::thread::Builder::new().spawn(ask).is_ok()
        && answer.recv_timeout(Duration::from_millis(250)).unwrap_or(false)
}

fn is_closed_pipe(stream: &impl AsHandle) -> bool {
    let stream = raw(stream);
    let (mut pipe, mut outcome) =
        (FILE_PIPE_LOCAL_INFORMATION::default(), IO_STATUS_BLOCK::default());
    let (answer, size) = ((&raw mut pipe).cast(), size_of_val(&pipe) as u32);
    // SAFETY: the answer is of the class and size given.
    let is_pipe = unsafe {
        GetFileType(stream) == FILE_TYPE_PIPE
            && NtQueryInformationFile(stream, &mut outcome, answer, size, FilePipeLocalInformation)
                >= 0
    };
    is_pipe && pipe.NamedPipeState == FILE_PIPE_CLOSING_STATE
}

/// What a user can do about `cause`, as a clause to end a message with.
pub(crate) fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error().map(i32::cast_unsigned) {
        Some(ERROR_ACCESS_DENIED) => "; check its permissions, and that no program keeps it open",
        Some(ERROR_SHARING_VIOLATION) => "; close the program that keeps it open",
        Some(ERROR_DISK_FULL) => "; free some space there and try again",
        Some(ERROR_WRITE_PROTECT) => "; use a path on a writable drive",
        _ => "",
    }
}

/// Whether `stream`, or else this process's own `standard` one, is an empty file. `cmd` opens one in the
/// same way for `>` and `>>`.
pub(crate) fn has_been_emptied(stream: Option<&File>, standard: impl AsHandle) -> bool {
    let stream = stream.map_or(standard.as_handle(), AsHandle::as_handle);
    // SAFETY: it only asks.
    let is_file = unsafe { GetFileType(raw(&stream)) } == FILE_TYPE_DISK;
    is_file
        && stream
            .try_clone_to_owned()
            .and_then(|it| File::from(it).metadata())
            .is_ok_and(|it| it.len() == 0)
}

/// Where libpq looks for a server that nothing names.
#[cfg(feature = "postgres")]
pub(crate) const LIBPQ_HOST: &str = "localhost";

/// One of libpq's files for this user, which has one name on Unix and another on Windows.
#[cfg(feature = "postgres")]
pub(crate) fn libpq_file(_unix: &str, windows: &str) -> Option<std::path::PathBuf> {
    Some(Path::new(&std::env::var_os("APPDATA")?).join("postgresql").join(windows))
}

/// The signals by which a job can be asked to end. Either is Ctrl-C here.
pub(in crate::os) const STOP_SIGNALS: [(&str, i32); 2] = [("INT", 2), ("TERM", 15)];
