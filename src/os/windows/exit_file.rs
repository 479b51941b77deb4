//! Knowing that a command exited 0, though its supervisor was killed.
//!
//! An exit code is lost with the last handle on its process. So a helper keeps one, and writes 0 or 1
//! to a file, unless the command was killed.

use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};

use super::helper::Helper;
use super::processes::exit_code;
use super::wait::{Source, wait};
use crate::os::exit::Exit;
use crate::os::helper::{Role, take_orders};

pub(crate) const EXIT_FILE_WRITER: Role = Role { name: c"lease-receipt", is_detached: false, work };

/// The helper has what the job was `lent`, so the lease stays held until the exit file is written.
pub(super) fn start(
    command: &impl AsHandle,
    exit_file: &File,
    output: Option<&File>,
    lent: &[OwnedHandle],
) -> io::Result<Helper> {
    let own = [command.as_handle(), exit_file.as_handle(), output.unwrap_or(exit_file).as_handle()];
    let copies = own
        .into_iter()
        .chain(lent.iter().map(AsHandle::as_handle))
        .map(|it| it.try_clone_to_owned().map(File::from));
    let copies = copies.collect::<io::Result<Vec<_>>>()?;
    Helper::start(EXIT_FILE_WRITER, &(), &Vec::from_iter(&copies))
}

fn work() -> Option<()> {
    let ((), files, _) = take_orders()?;
    let mut files = files.into_iter();
    let (command, mut exit_file, output) =
        (OwnedHandle::from(files.next()?), files.next()?, files.next()?);
    _ = wait([Source::of(&command)], None);
    // The output is synced first, or a power cut could leave an exit file for half of it.
    let digit = match exit_code(&command) {
        Some(0) if output.sync_all().is_ok() => b"0",
        Some(code @ 1..) if !Exit::Code(code).is_killed() => b"1",
        _ => return Some(()),
    };
    exit_file.write_all(digit).ok()
}
