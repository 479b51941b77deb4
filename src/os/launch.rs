//! What a supervisor asks of the operating system, and what it is told.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;

use super::exit::Exit;
use crate::core::Process;

/// The environment variable that lists the claims a process runs under. It is also one of the ways
/// in which a job's processes are found.
pub(crate) const CHAIN_VARIABLE: &str = "TENURE_CHAIN";

#[derive(Clone, Debug)]
pub(crate) enum CommandLine {
    /// A program, which is looked up as a shell would, and then its arguments.
    Words(Vec<OsString>),
    /// A line for the system's shell.
    Script(OsString),
}

/// A command to start.
pub(crate) struct Launch<'a> {
    pub line: &'a CommandLine,
    /// Variables to set, besides those that the whole job has.
    pub variables: &'a [(&'a str, &'a OsStr)],
    /// Replacements for standard input, output and error.
    pub streams: [Option<&'a File>; 3],
    /// Whether Ctrl-C and a terminal's hangup are kept from it.
    pub is_sheltered: bool,
    /// A file that gets a 0 if the command exits 0 and a 1 if it fails, even if this process has died by then.
    pub exit_file: Option<&'a File>,
    /// Gives the command a tree of its own. It is a word of its [`CHAIN_VARIABLE`].
    pub mark: Option<&'a str>,
}

/// A command that has started.
pub(crate) struct Child<Tree> {
    pub pid: u32,
    /// Missing where the process table cannot be seen.
    pub process: Option<Process>,
    /// Present if it was launched with a mark.
    pub tree: Option<Tree>,
}

pub(crate) enum SpawnError {
    /// The supervisor has news that it must hear first.
    Vetoed,
    /// No process could be made.
    System(io::Error),
    /// The program could not be run.
    Exec(io::Error),
}

/// A signal or a console event that a supervisor has caught on its job's behalf.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interrupt {
    pub kind: InterruptKind,
    /// How a process that dies of it ends.
    pub exit: Exit,
    /// The terminal sent it, so the job has had it too.
    pub from_terminal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InterruptKind {
    /// A request to end, as `kill` sends by default.
    Terminate,
    /// Ctrl-C, Ctrl-\ or Ctrl-Break.
    Keyboard,
    /// The terminal has gone.
    Hangup,
    /// A hangup with no terminal behind it. It ends most programs, and tells a daemon to reload.
    #[cfg_attr(windows, allow(dead_code))]
    Reload,
    /// One whose meaning is the program's own.
    Other,
}

/// What wakes a process that starts jobs, each under a `tenure` of its own.
#[derive(Clone, Copy, Debug)]
pub enum ChildEvent {
    /// The child with this pid has ended.
    Ended(u32, Exit),
    /// This process has been told to end, and this is how one that dies of that ends.
    Told(Exit),
}
