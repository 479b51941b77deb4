//! Starting a [helper](crate::os::helper), and hearing from it.

use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::{FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
    GetModuleHandleExW, GetModuleHandleW,
};
use windows_sys::Win32::System::Threading::{DETACHED_PROCESS, TerminateProcess};
use windows_sys::core::BOOL;

use super::console::add_handler;
use super::event;
use super::handle::{give, raw};
use super::user_file::{memory_file, read_start};
use super::wait::Source;
use crate::core::Process;
use crate::os::helper::Role;

pub(crate) struct Helper {
    /// The event that it sets once `answer` has its number, and then its process.
    signs: [OwnedHandle; 2],
    answer: File,
}

impl Helper {
    /// Also returns the numbers that [`adopt`] takes.
    pub(in crate::os) fn spawn(
        mut command: Command,
        _: Role,
        files: &[&File],
    ) -> io::Result<(Self, Vec<usize>)> {
        let (answered, answer) = (event::unnamed()?, memory_file()?);
        // A folder that a process works in cannot be removed.
        let program = std::path::PathBuf::from(command.get_program());
        let child = command
            .current_dir(program.ancestors().last().unwrap_or(&program))
            .creation_flags(DETACHED_PROCESS)
            .spawn()?;
        let own = [give(&answer, &child), give(&answered, &child)];
        let numbers =
            files.iter().map(|file| give(file, &child)).chain(own).collect::<io::Result<_>>()?;
        Ok((Self { signs: [answered, child.into()], answer }, numbers))
    }

    /// Its process, if that could be taken for part of a job. It is in no job object of ours.
    pub fn process(&self) -> Option<Process> {
        None
    }

    /// Ready once it has answered or died.
    pub fn source(&self) -> Source<'_> {
        Source(&self.signs)
    }

    /// Its answer, if it has given one.
    pub fn reply(&self) -> Option<i32> {
        let mut bytes = [0; 4];
        (read_start(&self.answer, &mut bytes).ok()? == bytes.len())
            .then(|| i32::from_ne_bytes(bytes))
    }

    pub fn kill(&mut self) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(raw(&self.signs[1]), 0) };
    }
}

/// A helper's way to answer.
pub(crate) struct Reply {
    answer: File,
    answered: File,
}

impl Reply {
    pub fn send(&self, number: i32) {
        _ = (&self.answer).write_all(&number.to_ne_bytes());
        event::set(&self.answered);
    }
}

pub(in crate::os) fn own_program() -> io::Result<std::path::PathBuf> {
    std::env::current_exe()
}

/// A helper is in any job that its supervisor is in, and must see its own job out when that is stopped.
pub(in crate::os) fn become_helper(_: Role) {
    extern "system" fn ignore(_: u32) -> BOOL {
        1
    }
    _ = add_handler(ignore);
}

pub(in crate::os) fn exit_helper(code: i32) -> ! {
    std::process::exit(code)
}

/// Takes the handles that a helper was given.
pub(in crate::os) fn adopt(numbers: &[usize]) -> Option<(Vec<File>, Reply)> {
    // SAFETY: the supervisor made these handles for this process, which has no other use of them.
    let mut files: Vec<_> =
        numbers.iter().map(|it| unsafe { File::from_raw_handle(*it as _) }).collect();
    let reply = Reply { answered: files.pop()?, answer: files.pop()? };
    Some((files, reply))
}

/// A pipe, as its read end and its write end.
pub(crate) fn pipe_to_helper() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedHandle::from(reader).into(), OwnedHandle::from(writer).into()))
}

pub(in crate::os) fn why_no_helpers() -> Option<&'static str> {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: the address is only compared, and null names the program itself.
    let is_in_program = unsafe {
        GetModuleHandleExW(flags, why_no_helpers as *const _, &mut module) != 0
            && module == GetModuleHandleW(null())
    };
    (!is_in_program).then_some("tenure is in a DLL, which cannot be started as a program")
}
