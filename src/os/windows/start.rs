//! What the `tenure` command does before anything else.

use std::io;

use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};

use super::handle::raw;

pub(crate) fn prepare_process() {
    // A child gets every inheritable handle, beside the streams that it is given. A daemon would so
    // keep the caller's pipe open, though its own output goes elsewhere.
    for stream in [raw(&io::stdin()), raw(&io::stdout()), raw(&io::stderr())] {
        // SAFETY: the handle is open, or is null, which the call refuses.
        unsafe { SetHandleInformation(stream, HANDLE_FLAG_INHERIT, 0) };
    }
}
