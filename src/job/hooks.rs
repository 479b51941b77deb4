//! Commands that are told how a run ended.

use std::ffi::OsStr;
use std::time::Duration;

use super::Spec;
use super::command::{HOOK_VARIABLES, null_device};
use super::log;
use super::supervisor::{Finished, Halt, Supervisor};
use crate::core::{Outcome, Owed, format_duration};
use crate::os::CommandLine;

/// How long a hook may run.
pub(super) const HOOK_TIME: Duration = Duration::from_secs(60);

/// How much longer than a hook and its grace the lease is kept for it, in case the machine is slow.
const MARGIN: Duration = Duration::from_secs(10);

/// A run that is over.
pub(super) struct Ended {
    pub fence: u64,
    pub outcome: Outcome,
    pub exit_code: Option<u32>,
}

impl Spec {
    pub(super) fn hook_for(&self, outcome: Outcome) -> Option<&OsStr> {
        match outcome {
            Outcome::Paused | Outcome::Released => None,
            _ if outcome.is_success() => self.on_success.as_deref(),
            _ => self.on_failure.as_deref(),
        }
    }

    /// The TTL of a claim while one of its hooks runs.
    pub(super) fn hook_ttl(&self) -> Duration {
        self.grace.saturating_add(HOOK_TIME + MARGIN)
    }
}

impl Supervisor<'_> {
    /// Runs the failure hook for each earlier run that is owed to one. Call it before any
    /// other command. The job's TTL starts again afterwards.
    pub(super) fn report_crashes(&mut self, job: &Spec) -> Result<(), Halt> {
        let Some(hook) = &job.on_failure else {
            // Its log would otherwise swallow the only sign of it.
            if job.has_log && self.previous == Some(Outcome::Crashed) {
                let lease = self.guard.lease();
                lease.warn(format_args!("the last run of {} crashed", lease.valid_name()));
            }
            return Ok(());
        };
        let (guard, ttl, mut told) = (self.guard, self.guard.holder().ttl, None);
        while let Some(owed) = guard.take_owed(told)? {
            if ttl.is_some() {
                guard.renew_for(job.hook_ttl())?;
            }
            let own_previous = std::mem::replace(&mut self.previous, owed.previous);
            let Owed { fence, outcome, exit_code, .. } = owed;
            let has_finished = self.tell(job, hook, &Ended { fence, outcome, exit_code });
            self.previous = own_previous;
            self.may_go_on()?;
            if let Some(ttl) = ttl {
                guard.renew_for(ttl.get())?;
            }
            if !has_finished {
                break;
            }
            told = Some(fence);
        }
        Ok(())
    }

    /// Runs a hook, and warns if it fails. Returns whether it ran to its end.
    pub(super) fn tell(&mut self, job: &Spec, hook: &OsStr, ended: &Ended) -> bool {
        let guard = self.guard;
        let ran = log::with_path(guard, ended.fence, |path| {
            let null = null_device()?;
            let mut command = job.command_for(CommandLine::Script(hook.into()));
            (command.streams[0], command.timeout) = (Some(&null), Some(HOOK_TIME));
            let code = ended.exit_code.map(|code| code.to_string()).unwrap_or_default();
            let values =
                [ended.outcome.as_str().into(), code.into(), path.unwrap_or_default().into()];
            command.variables.extend(HOOK_VARIABLES.into_iter().zip(values));
            self.run_apart(&command)
        });
        let has_finished = ran.as_ref().is_ok_and(|it| !it.timed_out && !it.exit.is_killed());
        let fault = match ran {
            Ok(Finished { timed_out: true, .. }) => {
                format!("was stopped after {}", format_duration(HOOK_TIME))
            }
            Ok(Finished { exit, .. }) if exit.code() == 0 => return true,
            Ok(Finished { exit, .. }) => exit.to_string(),
            Err(Halt::Told(_)) => "was not run, since the job was told to stop".into(),
            Err(Halt::Failed(error)) => format!("was not run: {error}"),
        };
        let kind = if ended.outcome.is_success() { "success" } else { "failure" };
        let lease = guard.lease();
        lease.warn(format_args!("the {kind} hook of {} {fault}", lease.valid_name()));
        has_finished
    }
}
