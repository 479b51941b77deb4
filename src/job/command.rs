//! One command of a job, and the environment that it gets.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::time::Duration;

use super::Spec;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Guard;
use crate::os::{self, CHAIN_VARIABLE, CommandLine, Environment, Exit};

pub(super) const ITEM_VARIABLE: &str = "TENURE_ITEM";

pub(super) const PREVIOUS_VARIABLE: &str = "TENURE_PREVIOUS";

const SLOT_VARIABLE: &str = "TENURE_SLOT";

/// What a hook is told. A job that a hook starts must not inherit these.
pub(super) const HOOK_VARIABLES: [&str; 3] = ["TENURE_OUTCOME", "TENURE_EXIT_CODE", "TENURE_LOG"];

pub(super) struct Command<'a> {
    pub line: CommandLine,
    /// Replacements for standard input, output and error.
    pub streams: [Option<&'a File>; 3],
    /// Environment variables for this command alone, added to the job's.
    pub variables: Vec<(&'static str, OsString)>,
    pub timeout: Option<Duration>,
    /// Present if another try follows unless it exits 0 or with one of these. What it left is then stopped.
    pub retried_unless: Option<&'a [u32]>,
    /// Is told how the command exits, even after this process has been killed.
    pub exit_file: Option<&'a File>,
}

impl Spec {
    pub(super) fn command(&self) -> Command<'_> {
        self.command_for(CommandLine::Words(self.words.clone()))
    }

    /// Another command, with this job's streams.
    pub(super) fn command_for(&self, line: CommandLine) -> Command<'_> {
        let streams = [None, self.stdout.as_ref(), self.stderr.as_ref()];
        Command {
            line,
            streams,
            variables: Vec::new(),
            timeout: None,
            retried_unless: None,
            exit_file: None,
        }
    }

    /// The codes for [`Command::retried_unless`], after this many failures.
    pub(super) fn retried_unless(&self, failures: u32) -> Option<&[u32]> {
        (failures < self.retries.count).then_some(&self.ok_exit)
    }
}

/// Whether a command that ended so has succeeded, if these codes count as 0.
pub(super) fn is_ok(exit: Exit, ok_exit: &[u32]) -> bool {
    matches!(exit, Exit::Code(code) if code == 0 || ok_exit.contains(&code))
}

impl Command<'_> {
    fn words(&self) -> &[OsString] {
        match &self.line {
            CommandLine::Words(words) => words,
            CommandLine::Script(line) => std::slice::from_ref(line),
        }
    }

    pub fn check(&self) -> Result<()> {
        match self.words().iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            false => Ok(()),
            true => Err(Error::invalid(
                "an argument of the command has a NUL byte, which no program can be given",
            )),
        }
    }

    /// The error for a failure to start its program.
    pub fn cannot_run(&self, cause: io::Error) -> Error {
        let program = self.words().first().map_or(OsStr::new(""), OsString::as_os_str).display();
        let (exit_code, why) = match cause.kind() {
            io::ErrorKind::NotFound => {
                (127, format!("command not found; {}", os::HOW_TO_FIND_A_PROGRAM))
            }
            _ => (126, cause.to_string()),
        };
        Error::new(
            ErrorKind::CannotRun { exit_code },
            format_args!("cannot run '{program}': {why}"),
        )
        .caused_by(cause)
    }
}

pub(super) fn null_device() -> Result<File> {
    let opened = File::options().read(true).write(true).open(os::NULL_DEVICE);
    opened.map_err(|cause| Error::file("open", os::NULL_DEVICE.as_ref(), cause))
}

/// A file in memory from which a command reads `bytes`.
pub(super) fn input_with(bytes: &[u8]) -> io::Result<File> {
    let file = os::memory_file()?;
    os::write_all_at(&file, bytes, 0).map(|()| file)
}

/// What every command under one claim is told. `has_items` leaves out the item of any sweep that
/// this one runs under.
pub(super) fn environment(guard: &Guard, has_items: bool) -> Environment {
    let own: [(&str, OsString); 4] = [
        ("TENURE_STORE", guard.lease().store().address().into()),
        ("TENURE_NAME", guard.lease().name().into()),
        ("TENURE_CLAIM", guard.id().into()),
        ("TENURE_FENCE", guard.fence().to_string().into()),
    ];
    let is_replaced = |name: &OsStr| {
        name == CHAIN_VARIABLE
            || name == SLOT_VARIABLE
            || name == PREVIOUS_VARIABLE
            || (has_items && name == ITEM_VARIABLE)
            || HOOK_VARIABLES.iter().any(|it| name == *it)
            || own.iter().any(|(own, _)| name == *own)
    };
    let inherited = std::env::vars_os().filter(|(name, _)| !is_replaced(name));
    let slot = guard.slot().map(|slot| (SLOT_VARIABLE, slot.to_string().into()));
    Environment::new(
        inherited.chain(own.iter().chain(&slot).map(|(name, it)| (name.into(), it.clone()))),
    )
}
