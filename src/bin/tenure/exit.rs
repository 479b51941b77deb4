//! Exit codes, and which one each failure gets.

use tenure::command_support::Hint;
use tenure::{ErrorKind, Loss};

use crate::output;

/// Busy, the wait timed out, or the lease is no longer the caller's.
const BUSY: u32 = 75;
/// The job was stopped at its TTL.
const EXPIRED: u32 = 124;
/// An error of `tenure` itself.
pub const ERROR: u32 = 125;

/// What the caller wants to happen if it is turned away.
#[derive(Default)]
pub struct WhenBusy {
    pub quiet: bool,
    pub code: Option<u32>,
}

/// Says why a subcommand failed, and returns its exit code.
pub fn report(error: &anyhow::Error, when_busy: &WhenBusy, runs_a_job: bool) -> u32 {
    let own = error.downcast_ref::<tenure::Error>();
    let kind = own.map(tenure::Error::kind);
    let is_refusal =
        matches!(kind, Some(ErrorKind::Busy | ErrorKind::TimedOut | ErrorKind::BackingOff));
    let is_unstoppable = own.and_then(tenure::Error::hint) == Some(Hint::Unstoppable);
    if !(is_refusal && when_busy.quiet) || is_unstoppable {
        // The library's message already has its cause.
        let last = error.chain().position(|it| it.is::<tenure::Error>()).unwrap_or(usize::MAX);
        let causes: Vec<_> =
            error.chain().take(last.saturating_add(1)).map(|it| it.to_string()).collect();
        output::say(format_args!("{}{}", causes.join(": "), own.map_or("", remedy)));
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
fn remedy(error: &tenure::Error) -> &'static str {
    match error.hint() {
        Some(Hint::NothingMade) => "; have the command write to \"$TENURE_OUTPUT\"",
        Some(Hint::NeedsInPlace) => "; build it with --in-place",
        Some(Hint::NotOurs) => "; check the path, and add --force to replace it",
        Some(Hint::EmptyList) => "; if that is expected, pass --allow-empty",
        Some(Hint::OtherCommand) => {
            "; pass --restart to do them all, or --resume to do only the rest"
        }
        Some(Hint::LargeBatch) => "; use a smaller --chunk",
        Some(Hint::NoExpiry) => "; name a field with --expires, or give --lifetime",
        Some(Hint::NothingRejected) => "; pass what was printed earlier on standard input",
        Some(Hint::NoField) => "; check the key given to --print",
        Some(Hint::BadStoredValue) => "; 'tenure forget' deletes the value",
        None if error.kind() == ErrorKind::Unfinished => {
            "; add --force to do the work, or run 'tenure forget NAME' to accept what is there"
        }
        Some(Hint::Unstoppable) | None => "",
    }
}
