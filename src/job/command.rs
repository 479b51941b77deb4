//! One command of a job, and the environment that it gets.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::Job;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Guard;
use crate::store::CHAIN_VARIABLE;
use crate::sys::Strings;

const ITEM_VARIABLE: &str = "TENURE_ITEM";

pub(super) struct Command<'a> {
    /// The program, then its arguments.
    pub words: Vec<&'a [u8]>,
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub item: Option<&'a [u8]>,
    pub timeout: Option<Duration>,
}

impl Job {
    pub(super) fn command(&self) -> Command<'_> {
        let words = std::iter::once(&self.program)
            .chain(&self.arguments)
            .map(|word| word.as_bytes())
            .collect();
        let streams =
            [None, self.stdout.as_ref().map(AsFd::as_fd), self.stderr.as_ref().map(AsFd::as_fd)];
        Command { words, streams, item: None, timeout: None }
    }
}

impl Command<'_> {
    pub fn arguments(&self) -> Result<Strings> {
        let mut arguments = Strings::default();
        match self.words.iter().all(|word| arguments.push(&[word])) {
            true => Ok(arguments),
            false => Err(Error::invalid(
                "an argument of the command has a NUL byte, which no program can be given",
            )),
        }
    }

    /// The error for a failure to exec.
    pub fn cannot_run(&self, cause: &io::Error) -> Error {
        let program = OsStr::from_bytes(self.words.first().copied().unwrap_or_default()).display();
        let (exit_code, why) = match cause.kind() {
            io::ErrorKind::NotFound => {
                (127, "command not found; check its path, its #! line and PATH".into())
            }
            _ => (126, cause.to_string()),
        };
        Error::new(
            ErrorKind::CannotRun { exit_code },
            format_args!("cannot run '{program}': {why}"),
        )
    }
}

pub(super) fn null_device() -> Result<File> {
    File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .map_err(|cause| Error::os("open /dev/null", cause))
}

/// What every command under one claim is told.
pub(super) struct Environment {
    pub common: Strings,
    chain: String,
}

impl Environment {
    /// `has_items` leaves out the item of any sweep that this one runs under.
    pub fn new(guard: &Guard, chain: String, has_items: bool) -> Self {
        let (id, fence) = (guard.id(), guard.fence().to_string());
        let previous =
            guard.held().main.previous.as_ref().map_or("none", |run| run.outcome.as_str());
        let own = [
            ("TENURE_STORE", guard.lease().store().address()),
            ("TENURE_NAME", guard.lease().name().as_ref()),
            ("TENURE_CLAIM", id.as_ref()),
            ("TENURE_FENCE", fence.as_ref()),
            ("TENURE_PREVIOUS", previous.as_ref()),
        ];
        let is_replaced = |name: &OsStr| {
            name == CHAIN_VARIABLE
                || (has_items && name == ITEM_VARIABLE)
                || own.iter().any(|(own, _)| name == *own)
        };
        let mut common = Strings::default();
        let mut set = |name: &OsStr, value: &OsStr| {
            _ = common.push(&[name.as_bytes(), b"=", value.as_bytes()])
        };
        std::env::vars_os()
            .filter(|(name, _)| !is_replaced(name))
            .for_each(|(name, value)| set(&name, &value));
        own.iter().for_each(|(name, value)| set(name.as_ref(), value));
        Self { common, chain }
    }

    /// What one command is told besides. `mark` joins the chain, to tell its strays from the others'.
    pub fn for_command(&self, command: &Command<'_>, mark: Option<&str>) -> Strings {
        let mut all = Strings::default();
        let mark = mark.map_or([&b""[..], b""], |mark| [b" ", mark.as_bytes()]);
        _ = all.push(&[CHAIN_VARIABLE.as_bytes(), b"=", self.chain.as_bytes(), mark[0], mark[1]]);
        _ = command.item.map(|item| all.push(&[ITEM_VARIABLE.as_bytes(), b"=", item]));
        all
    }
}
