//! Knowing that a command exited 0, though its supervisor was killed.
//!
//! An exit code is lost with the last handle on its process. So a helper keeps one, and writes 0 or 1
//! to a file, unless the command was killed.

use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};

use super::helper::{Helper, Role};
use super::processes::exit_code;
use super::wait::{Source, wait};
use crate::os::exit::Exit;

pub(super) const ROLE: Role = Role { name: "lease-receipt", work };

/// The helper has what the job was `lent`, so the lease stays held until the receipt is written.
pub(super) fn start(
    command: &impl AsHandle,
    receipt: &File,
    output: Option<&File>,
    lent: &[OwnedHandle],
) -> io::Result<Helper> {
    let own = [command.as_handle(), receipt.as_handle(), output.unwrap_or(receipt).as_handle()];
    let handles: Vec<_> = own.into_iter().chain(lent.iter().map(AsHandle::as_handle)).collect();
    Helper::start(ROLE, 0, &handles)
}

fn work(_: u64, handles: Vec<OwnedHandle>) {
    let mut handles = handles.into_iter();
    let [Some(command), Some(receipt), Some(output)] = [(); 3].map(|()| handles.next()) else {
        return;
    };
    _ = wait([Source::of(&command)], None);
    // The output is synced first, or a power cut could leave a receipt for half of it.
    let digit = match exit_code(&command) {
        Some(0) if File::from(output).sync_all().is_ok() => b"0",
        Some(code @ 1..) if !Exit::Code(code).is_killed() => b"1",
        _ => return,
    };
    _ = File::from(receipt).write_all(digit);
}
