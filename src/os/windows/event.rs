//! Events. Each stays set until it is reset, so waiting for one changes nothing.

use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::ptr::null;

use uuid::Uuid;
use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
use windows_sys::Win32::System::Threading::{
    CreateEventW, EVENT_MODIFY_STATE, OpenEventW, ResetEvent, SYNCHRONIZATION_SYNCHRONIZE,
    SetEvent, WaitForSingleObject,
};

use super::handle::{own, raw, wide};
use super::security::{Descriptor, Object};

/// The name of an event or a job object. It is global, since a scheduled task runs in another
/// session than its user's desktop.
pub(super) fn global_name(id: Uuid, part: &str) -> Vec<u16> {
    wide(format!(r"Global\tenure-{id}-{part}"))
}

pub(super) fn unnamed() -> io::Result<OwnedHandle> {
    // SAFETY: both pointers may be null.
    unsafe { own(CreateEventW(null(), 1, 0, null())) }
}

/// Makes a private event that is not set, though it may have been there already.
pub(super) fn create(id: Uuid, part: &str) -> io::Result<OwnedHandle> {
    let (name, private) = (global_name(id, part), Descriptor::private(Object::Named)?);
    // SAFETY: the name ends with a NUL, and the descriptor outlives the call.
    unsafe { own(CreateEventW(&private.attributes(), 1, 0, name.as_ptr())) }.inspect(reset)
}

pub(super) fn open(id: Uuid, part: &str) -> io::Result<OwnedHandle> {
    let (name, access) = (global_name(id, part), EVENT_MODIFY_STATE | SYNCHRONIZATION_SYNCHRONIZE);
    // SAFETY: the name ends with a NUL.
    unsafe { own(OpenEventW(access, 0, name.as_ptr())) }
}

pub(super) fn set(event: &impl AsHandle) {
    // SAFETY: the handle is open.
    unsafe { SetEvent(raw(event)) };
}

pub(super) fn reset(event: &impl AsHandle) {
    // SAFETY: the handle is open.
    unsafe { ResetEvent(raw(event)) };
}

/// Whether an event is set, a timer is due, or a process has ended.
pub(super) fn is_set(object: &impl AsHandle) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(raw(object), 0) == WAIT_OBJECT_0 }
}
