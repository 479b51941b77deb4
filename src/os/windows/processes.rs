//! Looking at one process.

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsHandle, BorrowedHandle, OwnedHandle};
use std::path::Path;

use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, FILETIME};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetExitCodeProcess, GetProcessTimes, OpenProcess,
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, QueryFullProcessImageNameW,
};

use super::event::is_set;
use super::handle::{check, is_among, own, raw};
use crate::core::Process;

pub(super) const LOOK: u32 = PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE;

/// While the handle is open, the pid goes to no other process.
pub(super) fn open(pid: u32, access: u32) -> io::Result<OwnedHandle> {
    // SAFETY: the call takes no pointer.
    unsafe { own(OpenProcess(access, 0, pid)) }
}

/// When it was created, or 0 if that is not told.
pub(super) fn start_of(process: &impl AsHandle) -> u64 {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open.
    unsafe { GetProcessTimes(raw(process), &mut start, &mut end, &mut kernel, &mut user) };
    u64::from(start.dwHighDateTime) << 32 | u64::from(start.dwLowDateTime)
}

/// `None` while it runs.
pub(super) fn exit_code(process: &impl AsHandle) -> Option<u32> {
    let mut code = u32::MAX;
    // SAFETY: the handle is open.
    is_set(process).then(|| unsafe { GetExitCodeProcess(raw(process), &mut code) })?;
    Some(code)
}

pub(super) fn this_process() -> BorrowedHandle<'static> {
    // SAFETY: this handle stands for the calling process, and is never closed.
    unsafe { BorrowedHandle::borrow_raw(GetCurrentProcess()) }
}

/// The namespace of this process's pids, of which Windows has one, and its start.
pub(in crate::os) fn own_identity() -> Option<(u64, u64)> {
    Some((0, start_of(&this_process())))
}

/// The process with this pid and a handle on it, or `None` if it is certain that there is none.
fn examine(pid: u32) -> io::Result<Option<(Process, OwnedHandle)>> {
    match open(pid, LOOK) {
        Ok(it) => Ok((!is_set(&it)).then(|| (Process { pid, start: start_of(&it) }, it))),
        Err(cause) if is_among(&cause, &[ERROR_INVALID_PARAMETER]) => Ok(None),
        Err(cause) => Err(cause),
    }
}

pub(super) fn open_running(meant: Process) -> Option<OwnedHandle> {
    examine(meant.pid).ok()?.filter(|(found, _)| *found == meant).map(|(_, handle)| handle)
}

/// The process with this pid, if it is seen to be alive.
pub(crate) fn process(pid: u32) -> Option<Process> {
    Some(examine(pid).ok()??.0)
}

/// Windows suspends threads, and has no such state for a process.
pub(crate) fn is_frozen(_pid: u32) -> bool {
    false
}

/// Whether it is seen to be alive. One that is not may only be hidden: see [`is_gone`].
pub(crate) fn is_running(meant: Process) -> bool {
    open_running(meant).is_some()
}

/// Whether it is certain that a process has ended.
pub(crate) fn is_gone(meant: Process) -> bool {
    examine(meant.pid).is_ok_and(|found| found.is_none_or(|(found, _)| found != meant))
}

/// The name of a process's program, without `.exe`.
pub(crate) fn program_of(pid: u32) -> Option<String> {
    let (process, mut path) = (open(pid, LOOK).ok()?, vec![0; 1 << 15]);
    let mut length = path.len() as u32;
    // SAFETY: the handle is open, and `path` is of the length given.
    check(unsafe { QueryFullProcessImageNameW(raw(&process), 0, path.as_mut_ptr(), &mut length) })
        .ok()?;
    let path = OsString::from_wide(&path[..length as usize]);
    Some(Path::new(&path).file_stem()?.to_string_lossy().into_owned())
}
