//! Exit codes, and which one each failure gets.

use tenure::{ErrorKind, Loss};

use crate::output;

/// Busy, the wait timed out, or the lease is no longer the caller's.
const BUSY: u8 = 75;
/// The job was stopped at its TTL.
const EXPIRED: u8 = 124;
/// An error of `tenure` itself.
pub const ERROR: u8 = 125;

/// What the caller wants to happen if it is turned away.
#[derive(Default)]
pub struct WhenBusy {
    pub quiet: bool,
    pub code: Option<u8>,
}

/// Says why a subcommand failed, and returns its exit code.
pub fn report(error: &anyhow::Error, when_busy: &WhenBusy, runs_a_job: bool) -> u8 {
    let kind = error.downcast_ref().map(tenure::Error::kind);
    let is_refusal =
        matches!(kind, Some(ErrorKind::Busy | ErrorKind::TimedOut | ErrorKind::BackingOff));
    if !(is_refusal && when_busy.quiet) {
        output::say(format_args!("{error:#}{}", kind.map_or("", remedy)));
    }
    let Some(kind) = kind else { return ERROR };
    let busy = when_busy.code.unwrap_or(BUSY);
    match kind {
        _ if is_refusal => busy,
        ErrorKind::Lost(Loss::Expired) if runs_a_job => EXPIRED,
        ErrorKind::Lost(Loss::Silent) => ERROR,
        ErrorKind::Lost(_) => busy,
        ErrorKind::LeaderFailed { exit_code } => exit_code.filter(|code| *code != 0).unwrap_or(1),
        ErrorKind::CannotRun { exit_code } => exit_code,
        _ => ERROR,
    }
}

/// What to type, which the library's messages leave to the command.
fn remedy(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Unfinished => {
            "; add --force to do the work, or run 'tenure forget NAME' to accept what is there"
        }
        _ => "",
    }
}
