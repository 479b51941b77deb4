//! What the `tenure` command does before anything else.

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT};
use windows_sys::core::BOOL;

use super::{console, copier, helper, receipt, watchdog};
use crate::os::exit::Exit;

/// Does not return in a process that was started as a helper.
pub(crate) fn prepare_process() {
    /// Windows would do the same, but Wine would exit 0, as if the work were done.
    extern "system" fn end(event: u32) -> BOOL {
        if [CTRL_C_EVENT, CTRL_BREAK_EVENT].contains(&event) {
            std::process::exit(Exit::INTERRUPTED.code().cast_signed());
        }
        0
    }
    helper::serve(&[copier::ROLE, receipt::ROLE, watchdog::ROLE]);
    _ = console::add_handler(end);
}
