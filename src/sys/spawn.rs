//! Starting and reaping children.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::poll::is_any_ready;
use super::{Search, Signals, os, program};
use crate::core::Process;

/// Lent descriptors go above the numbers that scripts redirect, and below the 64 that a descriptor
/// table holds before it must grow. The second choice is for a low limit on open files.
const LENT_FROM: [c_int; 2] = [40, 10];

/// What runs a script that has no `#!` line.
const SHELL: &CStr = c"/bin/sh";

/// Asks after a child that has ended, without reaping it.
const PEEK: WaitIdOptions =
    WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

/// A list of C strings in one buffer.
#[derive(Default)]
pub(crate) struct Strings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Strings {
    /// Adds the concatenation of `parts`. Returns false, and adds nothing, if they hold a NUL.
    #[must_use]
    pub fn push(&mut self, parts: &[&[u8]]) -> bool {
        let clean = parts.iter().all(|part| !part.contains(&0));
        if clean {
            self.starts.push(self.bytes.len());
            parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
            self.bytes.push(0);
        }
        clean
    }
}

/// The strings of `lists` as `execve` takes them.
fn pointers(lists: &[&Strings]) -> Vec<*const c_char> {
    let mut all = Vec::with_capacity(lists.iter().map(|list| list.starts.len()).sum::<usize>() + 1);
    for Strings { bytes, starts } in lists {
        all.extend(starts.iter().map(|start| bytes[*start..].as_ptr().cast()));
    }
    all.push(null());
    all
}

pub(crate) struct Launch<'a> {
    /// The program, then its arguments.
    pub arguments: &'a Strings,
    pub environment: [&'a Strings; 2],
    /// Replacements for standard input, output and error.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    /// Descriptors that the child inherits.
    pub lent: &'a [BorrowedFd<'a>],
    /// The child does not exec if any of these is readable. It looks once it exists, so whoever
    /// writes to one and then searches for the child either prevents it or finds it.
    pub vetoes: &'a [BorrowedFd<'a>],
    /// Signals that the child is not to get.
    pub withheld: &'a [Signal],
}

pub(crate) enum SpawnError {
    Vetoed,
    /// No process could be made.
    System(io::Error),
    /// The program could not be run.
    Exec(io::Error),
}

/// Whether a child has been seen to share this process's memory until its exec. An emulator forks
/// instead, and so does macOS.
static SHARES_MEMORY: AtomicBool = AtomicBool::new(false);

/// How a child tells why it did not exec.
enum Report {
    Memory(Cell<Option<c_int>>),
    /// Its exec closes the write end.
    Pipe(PipeReader, PipeWriter),
}

impl Report {
    fn new() -> io::Result<Self> {
        match SHARES_MEMORY.load(Ordering::Relaxed) {
            true => Ok(Self::Memory(Cell::default())),
            false => io::pipe().map(|(reader, writer)| Self::Pipe(reader, writer)),
        }
    }

    /// Called in the child. Async-signal-safe.
    fn fail(&self, errno: c_int) {
        match self {
            Self::Memory(failure) => failure.set(Some(errno)),
            Self::Pipe(_, writer) => _ = rustix::io::write(writer, &errno.to_ne_bytes()),
        }
    }

    fn failure(self) -> Option<c_int> {
        match self {
            Self::Memory(failure) => failure.get(),
            Self::Pipe(mut reader, writer) => {
                drop(writer);
                let mut errno = [0; 4];
                reader.read_exact(&mut errno).ok().map(|()| c_int::from_ne_bytes(errno))
            }
        }
    }
}

impl Launch<'_> {
    /// Starts the child in this process group, and once it has exec'd returns its pid, with its
    /// start time if that can be told.
    pub fn spawn(&self, signals: &Signals) -> Result<(u32, Option<u64>), SpawnError> {
        let name = CStr::from_bytes_until_nul(&self.arguments.bytes).unwrap_or_default();
        let file = program::locate(OsStr::from_bytes(name.to_bytes())).map_err(SpawnError::Exec)?;
        let path = CString::new(file.as_os_str().as_bytes()).unwrap_or_default();
        let (arguments, environment) = (pointers(&[self.arguments]), pointers(&self.environment));
        let through_shell = [&[SHELL, c"--", &path].map(CStr::as_ptr), &arguments[1..]].concat();
        let exec = |path: &CStr, arguments: &[*const c_char]| {
            // SAFETY: both lists are null-terminated, and their strings outlive this call.
            unsafe { libc::execve(path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
            io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL)
        };
        let report = Report::new().map_err(SpawnError::System)?;
        let mut vetoes: Vec<_> =
            self.vetoes.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let mut child = || {
            SHARES_MEMORY.store(true, Ordering::Relaxed);
            let mut errno = 0;
            if !is_any_ready(&mut vetoes) {
                self.arrange_descriptors();
                signals.hand_down(self.withheld);
                errno = exec(&path, &arguments);
                if errno == libc::ENOEXEC && program::is_script(&path) {
                    errno = exec(SHELL, &through_shell);
                }
            }
            report.fail(errno);
            // SAFETY: `_exit` runs nothing of the parent's.
            unsafe { libc::_exit(127) }
        };
        let before = os::start_time_now();
        // SAFETY: `child` makes only async-signal-safe calls, allocates nothing and never returns.
        let pid = Signals::blocked(|| unsafe { os::start_child(&mut child) })
            .map_err(SpawnError::System)?;
        let Some(errno) = report.failure() else {
            // Nearly always the clock has not ticked, which saves asking the process table.
            let start = before.filter(|_| before == os::start_time_now());
            return Ok((pid, start.or_else(|| Some(super::entry(pid)?.process.start))));
        };
        _ = rustix::process::waitpid(Pid::from_raw(pid as c_int), WaitOptions::empty());
        Err(match errno {
            0 => SpawnError::Vetoed,
            errno => SpawnError::Exec(io::Error::from_raw_os_error(errno)),
        })
    }

    fn arrange_descriptors(&self) {
        for fd in self.lent.iter().map(AsRawFd::as_raw_fd) {
            // SAFETY: these calls change only the child's own table of descriptors.
            unsafe {
                if LENT_FROM.iter().all(|lowest| libc::fcntl(fd, libc::F_DUPFD, *lowest) == -1) {
                    libc::fcntl(fd, libc::F_SETFD, 0);
                }
            }
        }
        for (number, stream) in (0..).zip(self.streams) {
            // SAFETY: as above.
            stream.map(|stream| unsafe { libc::dup2(stream.as_raw_fd(), number) });
        }
    }
}

/// What has become of a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waited {
    Exited(u8),
    Killed(u8),
    Stopped { by_tstp: bool },
    Continued,
}

/// Makes this process the parent of its orphaned descendants for as long as it lives.
pub(crate) struct Reaper {
    adopted_before: bool,
}

impl Reaper {
    pub fn start() -> Self {
        Self { adopted_before: os::adopt_orphans(true) }
    }

    fn has_children() -> bool {
        !matches!(rustix::process::waitid(WaitId::All, PEEK), Err(Errno::CHILD))
    }

    /// Whether `pid` is a child of this process that has not been reaped.
    pub fn is_child(pid: u32) -> bool {
        Pid::from_raw(pid as c_int)
            .is_some_and(|pid| rustix::process::waitid(WaitId::Pid(pid), PEEK).is_ok())
    }

    /// This process's children, for when the process table does not show them. It asks after every
    /// pid that there can be, which may take a second.
    pub fn children_by_asking() -> Vec<u32> {
        let last = if Self::has_children() { os::PID_LIMIT } else { 0 };
        (1..=last).filter(|pid| Self::is_child(*pid)).collect()
    }

    /// The descendants that this process has now. Without a process table that is its children alone.
    pub fn descendants() -> Vec<Process> {
        if !Self::has_children() {
            Vec::new()
        } else if super::place().is_some() {
            Search { supervisor: Some(super::pid()), children: true, ..Search::default() }.run()
        } else {
            Self::children_by_asking().into_iter().map(|pid| Process { pid, start: 0 }).collect()
        }
    }

    /// Whether it is certain, without a search, that this process has no descendants.
    pub fn is_alone(&self) -> bool {
        os::ADOPTS_ORPHANS && !Self::has_children()
    }

    /// Whether it is certain, without a search, that this process has descendants.
    pub fn has_company(&self) -> bool {
        os::ADOPTS_ORPHANS && Self::has_children()
    }

    /// Reaps the orphans that have ended, and leaves alone each child that `is_kept`.
    pub fn bury(&self, is_kept: impl Fn(u32) -> bool) {
        // A peek shows only the first child that has ended, which may be a kept one for good.
        if os::ADOPTS_ORPHANS && matches!(rustix::process::waitid(WaitId::All, PEEK), Ok(Some(_))) {
            for pid in os::pids().unwrap_or_default().into_iter().filter(|pid| !is_kept(*pid)) {
                self.reap(Some(pid));
            }
        }
    }

    /// News of the child `pid`, or of any child.
    pub fn reap(&self, pid: Option<u32>) -> Option<(u32, Waited)> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let (pid, status) = match pid {
            Some(pid) => rustix::process::waitpid(Pid::from_raw(pid as c_int), options),
            None => rustix::process::wait(options),
        }
        .ok()??;
        let waited = match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Waited::Exited(code as u8),
            (_, Some(signal)) => Waited::Killed(signal as u8),
            _ if status.continued() => Waited::Continued,
            _ => Waited::Stopped { by_tstp: status.stopping_signal() == Some(libc::SIGTSTP) },
        };
        Some((pid.as_raw_pid() as u32, waited))
    }

    /// Signals a child that has not been reaped, whose pid therefore cannot have been reused.
    pub fn signal_child(&self, pid: u32, signal: Signal) {
        _ = Pid::from_raw(pid as c_int).map(|pid| rustix::process::kill_process(pid, signal));
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        os::adopt_orphans(self.adopted_before);
    }
}
