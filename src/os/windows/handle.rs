//! The conventions of Windows's calls: failures, handles and text.

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{
    DUPLICATE_SAME_ACCESS, DuplicateHandle, HANDLE, INVALID_HANDLE_VALUE, WIN32_ERROR,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;
use windows_sys::core::BOOL;

pub(super) fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(super) fn is_among(error: &io::Error, codes: &[WIN32_ERROR]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}

/// # Safety
///
/// `handle` must be what a call has just opened, or that call's sign of failure.
pub(super) unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    check((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: it is open, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

pub(super) fn raw(handle: &impl AsHandle) -> HANDLE {
    handle.as_handle().as_raw_handle()
}

/// Gives `process` a copy of `handle` that its children may inherit, and returns its number there.
pub(super) fn give(handle: &impl AsHandle, process: &impl AsHandle) -> io::Result<usize> {
    let (mut copy, access) = (null_mut(), DUPLICATE_SAME_ACCESS);
    // SAFETY: the handles are open, and `copy` is never used in this process.
    check(unsafe {
        DuplicateHandle(GetCurrentProcess(), raw(handle), raw(process), &mut copy, 0, 1, access)
    })?;
    Ok(copy.addr())
}

/// Text as UTF-16, with a NUL at its end.
pub(super) fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}
