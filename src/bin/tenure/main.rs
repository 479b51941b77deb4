//! The `tenure` command: arguments in, text and exit codes out.

#![no_main]

mod args;
mod bar;
mod commands;
mod definition;
mod manual;
mod misuse;
mod options;
mod output;
mod prometheus;
mod summary;
mod sys;
mod table;
mod usage;

use std::ffi::OsString;

use tenure::{ErrorKind, Loss};

use crate::args::Args;

/// Busy, the wait timed out, or the lease is no longer the caller's.
const BUSY: u8 = 75;
/// The job was stopped at its TTL.
const EXPIRED: u8 = 124;
/// An error of `tenure` itself.
const ERROR: u8 = 125;

/// What a command returns: its exit code, or why it failed.
type Outcome = Result<u8, Failure>;

enum Failure {
    Lease(tenure::Error),
    /// The command line or an input cannot be used, or the output cannot be written.
    Other(String),
}

impl From<tenure::Error> for Failure {
    fn from(error: tenure::Error) -> Self {
        Self::Lease(error)
    }
}

fn run(words: Vec<OsString>) -> u8 {
    let (command, args) = match usage::parse(words) {
        Ok(parsed) => parsed,
        Err(code) => return code,
    };
    (command.run)(&args).unwrap_or_else(|failure| report(failure, command.runs_a_job, &args))
}

fn report(failure: Failure, ran_a_job: bool, args: &Args) -> u8 {
    let error = match failure {
        Failure::Lease(error) => error,
        Failure::Other(message) => {
            output::say(message);
            return ERROR;
        }
    };
    let is_refusal =
        matches!(error.kind(), ErrorKind::Busy | ErrorKind::TimedOut | ErrorKind::BackingOff);
    if !(is_refusal && args.flag("quiet")) {
        output::say(&error);
    }
    let busy = args.get("busy-exit").unwrap_or(BUSY);
    match error.kind() {
        _ if is_refusal => busy,
        ErrorKind::Lost(Loss::Expired) if ran_a_job => EXPIRED,
        ErrorKind::Lost(Loss::Silent) => ERROR,
        ErrorKind::Lost(_) => busy,
        ErrorKind::LeaderFailed { exit_code } => exit_code.filter(|code| *code != 0).unwrap_or(1),
        ErrorKind::CannotRun { exit_code } => exit_code,
        _ => ERROR,
    }
}
