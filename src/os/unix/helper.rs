//! Starting a [helper](crate::os::helper), and hearing from it.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Signal;

use super::own_tree::is_child;
use super::platform;
use super::processes::{process, reap, signal};
use super::signals::Signals;
use super::wait::{Source, is_ready};
use crate::core::Process;
use crate::os::helper::Role;

pub(crate) struct Helper {
    /// It has the only write end.
    replies: PipeReader,
    /// Present if it is this process's child, as even a detached one is of an init process.
    child: Option<Process>,
}

impl Helper {
    /// Also returns the numbers that [`adopt`] takes.
    pub(in crate::os) fn spawn(
        mut command: Command,
        role: Role,
        files: &[&File],
    ) -> io::Result<(Self, Vec<usize>)> {
        let (mut replies, writer) = io::pipe()?;
        let kept: Vec<_> =
            files.iter().map(|file| file.as_raw_fd()).chain([writer.as_raw_fd()]).collect();
        let numbers = kept.iter().map(|fd| *fd as usize).collect();
        let prepare = move || {
            // Only KILL is to end it early.
            Signals::block_all();
            rustix::process::setsid()?;
            // SAFETY: it changes only this new process's own table of descriptors.
            kept.iter().for_each(|fd| _ = unsafe { libc::fcntl(*fd, libc::F_SETFD, 0) });
            // SAFETY: this process has one thread, and both copies go on to no more than an exec or an exit.
            match role.is_detached.then(|| unsafe { libc::fork() }) {
                None | Some(0) => Ok(()),
                Some(..0) => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is open, and `_exit` runs nothing of the supervisor's.
                Some(pid) => unsafe {
                    libc::write(kept[kept.len() - 1], pid.to_ne_bytes().as_ptr().cast(), 4);
                    libc::_exit(0)
                },
            }
        };
        // SAFETY: `prepare` makes only async-signal-safe calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        let mut pid = command.arg0(std::ffi::OsStr::from_bytes(role.name.to_bytes())).spawn()?.id();
        drop(writer);
        if role.is_detached {
            reap(pid);
            pid = read_number(&mut replies)
                .ok_or_else(|| io::Error::other("it died at once"))?
                .cast_unsigned();
        }
        let child = if is_child(pid) { process(pid) } else { None };
        Ok((Self { replies, child }, numbers))
    }

    /// Its process, if that could be taken for part of a job.
    pub fn process(&self) -> Option<Process> {
        self.child
    }

    /// Ready once it has answered or died.
    pub fn source(&self) -> Source<'_> {
        Source(self.replies.as_fd())
    }

    /// Its answer, if it has given one. Ask once.
    pub fn reply(&self) -> Option<i32> {
        is_ready(&self.replies).then(|| read_number(&self.replies))?
    }

    /// Ends one that is not detached.
    pub fn kill(&mut self) {
        if let Some(child) = self.child.take() {
            signal(child, Signal::KILL);
            reap(child.pid);
        }
    }
}

fn read_number(mut pipe: impl Read) -> Option<i32> {
    let mut bytes = [0; 4];
    pipe.read_exact(&mut bytes).ok().map(|()| i32::from_ne_bytes(bytes))
}

/// A helper's way to answer.
pub(crate) struct Reply(File);

impl Reply {
    pub fn send(&self, number: i32) {
        _ = (&self.0).write_all(&number.to_ne_bytes());
    }
}

pub(in crate::os) fn become_helper(role: Role) {
    platform::rename_process(role.name);
    if role.is_detached {
        // A folder that a process works in cannot be unmounted.
        _ = rustix::process::chdir(c"/");
    }
}

/// Runs none of the program's own handlers for an exit, since its `main` has not run.
pub(in crate::os) fn exit_helper(code: i32) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Takes the descriptors that a helper was given. It closes all others that it has inherited, since they may
/// keep a caller's pipe open or an outer job's lease held.
pub(in crate::os) fn adopt(numbers: &[usize]) -> Option<(Vec<File>, Reply)> {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<usize> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2 && !numbers.contains(fd)) {
        // SAFETY: nothing in this process owns it.
        unsafe { libc::close(fd as RawFd) };
    }
    // SAFETY: the supervisor left these open for this process, which has no other use of them.
    let mut files: Vec<_> =
        numbers.iter().map(|fd| unsafe { File::from_raw_fd(*fd as RawFd) }).collect();
    files.pop().map(|last| (files, Reply(last)))
}

/// A pipe whose writer does not wait for a helper that is frozen, as its read end and its write end.
pub(crate) fn pipe_to_helper() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

pub(in crate::os) fn why_no_helpers() -> Option<&'static str> {
    if platform::is_privileged() {
        Some("this program is setuid, so it takes no orders from its environment")
    } else if platform::is_in_shared_library(why_no_helpers as *const _) {
        Some("tenure is in a shared library, which cannot be started as a program")
    } else {
        None
    }
}
