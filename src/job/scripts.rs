//! The shell commands that come before and after a job, and need no lease: its condition, and its notifier.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::Spec;
use super::command::input_with;
use super::hooks::HOOK_TIME;
use super::log::Failure;
use crate::core::{Outcome, Run, format_duration};
use crate::error::{Error, Result, RunError};
use crate::lease::Lease;
use crate::once::{Condition, Precheck};
use crate::os;
use crate::report::Alert;

/// An error is what became of a script that did not exit by itself, or could not be started.
fn run(
    line: &OsStr,
    lease: &Lease,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<i32, String> {
    let own = [("TENURE_STORE", lease.store().address()), ("TENURE_NAME", lease.name().as_ref())];
    match os::run_script(line, HOOK_TIME, |it| prepare(it.envs(own))) {
        Ok(Some(status)) => status.code().ok_or_else(|| "was killed".into()),
        Ok(None) => Err(format!("was stopped after {}", format_duration(HOOK_TIME))),
        Err(cause) => Err(format!("could not be run: {cause}")),
    }
}

pub(super) fn check_not_blank(what: &str, line: Option<&OsStr>) -> Result<()> {
    if line.is_some_and(|line| line.as_encoded_bytes().trim_ascii().is_empty()) {
        return Err(Error::invalid(format_args!(
            "the {what} is empty, so it would always succeed"
        )));
    }
    Ok(())
}

/// [`Lease::notify`] through a shell command, which is stopped after a minute. It gets `TENURE_NAME`,
/// `TENURE_EVENT`, and the message on its standard input. What it prints goes to standard error.
pub fn notify(lease: &Lease, command: impl AsRef<OsStr>) -> Result<()> {
    check_not_blank("command to notify with", Some(command.as_ref()))?;
    let deliver = |Alert { event, message }: &Alert| {
        let input = input_with(message.as_bytes());
        let input = input.map_err(|cause| format!("could not be run: {cause}"))?;
        match run(command.as_ref(), lease, |it| {
            it.env("TENURE_EVENT", event).stdin(input).stdout(io::stderr())
        })? {
            0 => Ok(()),
            code => Err(format!("exited with code {code}")),
        }
    };
    lease.notify(deliver).map_err(|error| match error {
        RunError::Lease(error) => {
            error.and(format_args!("so nobody may have been notified of {}", lease.valid_name()))
        }
        RunError::Work(fault) => Error::new(
            crate::ErrorKind::Io,
            format_args!(
                "the command to notify of {} {fault}; the next call tries again",
                lease.valid_name()
            ),
        ),
    })
}

/// Whether the last two runs have crashed.
fn keeps_crashing(lease: &Lease) -> bool {
    let has_crashed = |run: &Run| run.outcome == Outcome::Crashed;
    lease.status().is_ok_and(|status| status.last_run.as_ref().is_some_and(has_crashed))
        && lease.history().is_ok_and(|runs| {
            let mut own = runs.iter().rev().filter(|run| run.outcome != Outcome::Released);
            own.nth(1).is_some_and(has_crashed)
        })
}

impl Spec {
    /// Refuses options that could never work, and gives the call this job's conditions.
    pub(super) fn prepare(&self, precheck: &mut Precheck) -> Result<()> {
        check_not_blank("command to notify with", self.notify.as_deref())?;
        if self.has_log {
            os::check_helpers().map_err(|cause| Error::os("keep a log", cause))?;
            precheck.request.check_lasting("a log")?;
        }
        if self.notify.is_some() {
            precheck.request.check_lasting("what has been notified")?;
        }
        for line in self.conditions.clone() {
            check_not_blank("condition", Some(&line))?;
            let (lease, earlier) = (precheck.lease().clone(), precheck.schedule.condition.take());
            let is_met = move || {
                if earlier.as_ref().is_some_and(|Condition(is_met)| !is_met()) {
                    return false;
                }
                let ran = run(&line, &lease, |it| it.stdin(Stdio::null()).stdout(Stdio::null()));
                let warn = |fault: &String| {
                    lease.warn(format_args!("the condition of {} {fault}", lease.valid_name()))
                };
                ran.inspect_err(warn) == Ok(0)
            };
            precheck.schedule.condition = Some(Condition(Arc::new(is_met)));
        }
        self.enlist(&mut precheck.request);
        Ok(())
    }

    /// Makes a `call`, and then tells someone how it has left the lease. If a run fails, the call fills in the
    /// [`Failure`] that it is given. That is printed, unless an alert and the log take its place.
    pub(super) fn report<T>(
        &self,
        lease: &Lease,
        call: impl FnOnce(&mut Failure) -> Result<T>,
    ) -> Result<T> {
        // A job that takes its `tenure` down each time would never get to the look afterwards.
        if let Some(command) = &self.notify
            && keeps_crashing(lease)
        {
            _ = notify(lease, command);
        }
        let mut failure = Failure::default();
        let result = call(&mut failure);
        match self.notify.as_ref().map(|command| notify(lease, command)) {
            // A failure that does not count, as of a run by hand, is nobody else's to report.
            Some(Ok(()))
                if failure.is_logged
                    && !failure.output.is_empty()
                    && lease.status().is_ok_and(|it| !it.problems.is_empty()) =>
            {
                failure.output.clear()
            }
            Some(Err(error)) => lease.warn(format_args!("{error}")),
            _ => {}
        }
        _ = match self.stderr.as_ref() {
            Some(mut stream) => stream.write_all(&failure.output),
            None => io::stderr().write_all(&failure.output),
        };
        result
    }
}
