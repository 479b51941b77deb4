//! Starting a command with exactly the signal state and descriptors that it should have, which
//! `std::process::Command` cannot do without copying this process's page tables.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::process::Signal;

use super::exit_file::{self, EXIT_FILE_WRITER};
use super::fork::fork_child;
use super::processes::reap;
use super::signals::Signals;
use super::wait::{Source, is_any_ready};
use super::{platform, program};
use crate::os::files::FileId;
use crate::os::helper::{ROLE_VARIABLE, check_helpers};
use crate::os::launch::{CommandLine, Launch, SpawnError};

/// Lent descriptors go above the numbers that scripts redirect, and below the 64 that a descriptor
/// table holds before it must grow. The second choice is for a low limit on open files.
const LENT_FROM: [c_int; 2] = [40, 10];

/// The system's shell, which also runs a script that has no `#!` line.
const SHELL: &CStr = c"/bin/sh";

/// What a terminal sends to the whole group, and is therefore withheld from a sheltered command.
const FROM_TERMINAL: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::HUP];

/// A descriptor that a job inherits, and that keeps its lease held for as long as it has it open.
pub(crate) struct Lent {
    fd: OwnedFd,
    /// Present if a process that has this descriptor is thereby known to be part of the job.
    pub(super) marks: Option<FileId>,
}

impl Lent {
    pub(super) fn copy_of(fd: impl AsFd) -> io::Result<Self> {
        Ok(Self { fd: fd.as_fd().try_clone_to_owned()?, marks: None })
    }

    /// Append mode, which means nothing to a FIFO, tells the descriptor from others of the same file.
    pub(super) fn marker(fd: OwnedFd) -> io::Result<Self> {
        rustix::fs::fcntl_setfl(&fd, OFlags::APPEND | OFlags::NONBLOCK)?;
        Ok(Self { marks: Some(platform::info(&fd, "")?.0.id), fd })
    }
}

/// The variables that every command of a job gets.
pub(crate) struct Environment(Vec<CString>);

impl Environment {
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self(variables.into_iter().filter_map(|(name, value)| assignment(&name, &value)).collect())
    }
}

fn assignment(name: &OsStr, value: &OsStr) -> Option<CString> {
    CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()).ok()
}

/// Strings as `execve` takes them.
fn pointers<'a>(strings: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.into_iter().map(|string| string.as_ptr()).chain([null()]).collect()
}

fn c_string(text: &OsStr) -> Result<CString, SpawnError> {
    CString::new(text.as_bytes()).map_err(|cause| SpawnError::Exec(cause.into()))
}

/// What the commands of one job have in common.
pub(super) struct Spawner {
    pub environment: Environment,
    pub lent: Vec<Lent>,
    pub signals: Signals,
}

/// A command that has exec'd.
pub(super) struct Spawned {
    /// This process's child.
    pub child: u32,
    /// The command's own pid, which is another if the child writes an exit file for it.
    pub command: u32,
}

/// What a new process tells this one before its exec, as two numbers in one write.
const VETOED: c_int = 0;
const CANNOT_EXEC: c_int = 1;
const CANNOT_FORK: c_int = 2;
const HAS_PID: c_int = 3;

/// Async-signal-safe.
fn report(pipe: &PipeWriter, what: c_int, number: c_int) {
    _ = rustix::io::write(pipe, [what, number].map(c_int::to_ne_bytes).as_flattened());
}

fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(libc::EINVAL)
}

impl Spawner {
    /// Starts a command in this process group.
    ///
    /// It does not exec if any of `vetoes` is ready. It looks once it exists, so whoever makes one
    /// ready and then searches for the command either prevents it or finds it.
    pub fn spawn(&self, launch: &Launch<'_>, vetoes: &[Source<'_>]) -> Result<Spawned, SpawnError> {
        let words = match launch.line {
            CommandLine::Words(words) => words.iter().map(|word| c_string(word)).collect(),
            CommandLine::Script(line) => {
                c_string(line).map(|it| vec![SHELL.into(), c"-c".into(), it])
            }
        }?;
        let name = OsStr::from_bytes(words.first().map_or(b"", |name| name.to_bytes()));
        let path = c_string(program::locate(name).map_err(SpawnError::Exec)?.as_os_str())?;
        let own = launch.variables.iter().filter_map(|(name, it)| assignment(name.as_ref(), it));
        let own: Vec<_> = own.collect();
        let is_replaced = |pair: &CString| {
            let name = pair.as_bytes().split(|byte| *byte == b'=').next();
            launch.variables.iter().any(|(own, _)| Some(own.as_bytes()) == name)
        };
        let inherited = self.environment.0.iter().filter(|pair| !is_replaced(pair));
        let (words, environment) = (pointers(&words), pointers(inherited.chain(&own)));
        let through_shell = [&[SHELL, c"--", &path].map(CStr::as_ptr), &words[1..]].concat();
        let exec = |path: &CStr, words: &[*const c_char]| {
            // SAFETY: both lists are null-terminated, and their strings outlive this call.
            unsafe { libc::execve(path.as_ptr(), words.as_ptr(), environment.as_ptr()) };
            errno()
        };
        let mut vetoes: Vec<_> =
            vetoes.iter().map(|it| PollFd::from_borrowed_fd(it.0, PollFlags::IN)).collect();
        let (mut reports, pipe) = io::pipe().map_err(SpawnError::System)?;
        let helper = |exit_file| {
            check_helpers().and_then(|()| platform::own_program()).map(|it| (exit_file, it))
        };
        let exit_file = launch.exit_file.map(helper).transpose().map_err(SpawnError::System)?;
        let exit_file = exit_file
            .map(|(file, program)| c_string(program.as_os_str()).map(|it| (file, it)))
            .transpose()?;
        let role =
            assignment(ROLE_VARIABLE.as_ref(), OsStr::from_bytes(EXIT_FILE_WRITER.name.to_bytes()));
        let with_role: Vec<_> = role
            .iter()
            .filter(|_| exit_file.is_some())
            .flat_map(|it| [&[it.as_ptr()], &environment[..]].concat())
            .collect();
        let mut child = || {
            self.arrange_descriptors(launch);
            // SAFETY: this is a new process of its own, and all signals are blocked.
            let fork = |(file, program): &(&std::fs::File, CString)| unsafe {
                exit_file::fork(file, program, &with_role)
            };
            match exit_file.as_ref().map(fork) {
                Some(Err(cause)) => {
                    report(&pipe, CANNOT_FORK, cause.raw_os_error().unwrap_or(libc::EINVAL))
                }
                _ if is_any_ready(&mut vetoes) => report(&pipe, VETOED, 0),
                _ => {
                    report(&pipe, HAS_PID, rustix::process::getpid().as_raw_pid());
                    self.signals.hand_down(if launch.is_sheltered { &FROM_TERMINAL } else { &[] });
                    let mut errno = exec(&path, &words);
                    if errno == libc::ENOEXEC && program::is_script(&path) {
                        errno = exec(SHELL, &through_shell);
                    }
                    report(&pipe, CANNOT_EXEC, errno);
                }
            }
            // SAFETY: `_exit` runs nothing of the parent's.
            unsafe { libc::_exit(127) }
        };
        // SAFETY: `child` makes only async-signal-safe calls, allocates nothing and never returns.
        let started = Signals::blocked(|| unsafe {
            if exit_file.is_some() {
                fork_child(&mut child)
            } else {
                platform::start_child(&mut child)
            }
        });
        let child = started.map_err(SpawnError::System)?;
        drop(pipe);
        let (mut command, mut numbers) = (child, [[0; 4]; 2]);
        // The exec closes the last write end.
        while reports.read_exact(numbers.as_flattened_mut()).is_ok() {
            let failure = match numbers.map(c_int::from_ne_bytes) {
                [HAS_PID, pid] => {
                    command = pid.cast_unsigned();
                    continue;
                }
                [CANNOT_EXEC, errno] => SpawnError::Exec(io::Error::from_raw_os_error(errno)),
                [CANNOT_FORK, errno] => SpawnError::System(io::Error::from_raw_os_error(errno)),
                _ => SpawnError::Vetoed,
            };
            reap(child);
            return Err(failure);
        }
        Ok(Spawned { child, command })
    }

    /// Async-signal-safe.
    fn arrange_descriptors(&self, launch: &Launch<'_>) {
        for fd in self.lent.iter().map(|lent| lent.fd.as_raw_fd()) {
            // SAFETY: these calls change only the child's own table of descriptors.
            unsafe {
                if LENT_FROM.iter().all(|lowest| libc::fcntl(fd, libc::F_DUPFD, *lowest) == -1) {
                    libc::fcntl(fd, libc::F_SETFD, 0);
                }
            }
        }
        for (number, stream) in (0..).zip(launch.streams) {
            if let Some(stream) = stream {
                // SAFETY: as above.
                unsafe { libc::dup2(stream.as_raw_fd(), number) };
            }
        }
    }
}
