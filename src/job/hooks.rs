//! Commands that are told how a run ended.

use std::ffi::OsStr;
use std::time::Duration;

use super::Job;
use super::command::{HOOK_VARIABLES, null_device};
use super::log::{self, RunLog};
use super::supervisor::{Finished, Halt, Supervisor};
use crate::core::{Outcome, format_duration};
use crate::error::{ErrorKind, Result};
use crate::os::CommandLine;

/// How long a hook may run.
const HOOK_TIME: Duration = Duration::from_secs(60);

/// How much longer than a hook and its grace the lease is kept for it, in case the machine is slow.
const MARGIN: Duration = Duration::from_secs(10);

/// A run that is over.
struct Ended {
    fence: u64,
    outcome: Outcome,
    exit_code: Option<u32>,
}

impl Job {
    fn hook_for(&self, outcome: Outcome) -> Option<&OsStr> {
        match outcome {
            Outcome::Paused | Outcome::Released => None,
            _ if outcome.is_success() => self.on_success.as_deref(),
            _ => self.on_failure.as_deref(),
        }
    }

    /// The TTL of a claim while one of its hooks runs.
    fn hook_ttl(&self) -> Duration {
        self.grace.saturating_add(HOOK_TIME + MARGIN)
    }
}

impl Supervisor<'_> {
    /// Runs the failure hook for each earlier run whose own supervisor could not. Call it before any
    /// other command. The job's TTL starts again afterwards.
    pub(super) fn report_crashes(&mut self, job: &Job) -> Result<(), Halt> {
        let Some(hook) = &job.on_failure else { return Ok(()) };
        let (guard, ttl) = (self.guard, self.guard.holder().ttl);
        for run in guard.take_unreported()? {
            ttl.map_or(Ok(()), |_| guard.renew_for(job.hook_ttl()))?;
            let ended = Ended { fence: run.fence, outcome: run.outcome, exit_code: None };
            self.tell(job, hook, &ended);
            self.may_go_on()?;
            ttl.map_or(Ok(()), |ttl| guard.renew_for(ttl.get()))?;
        }
        Ok(())
    }

    /// Closes the log and runs the hook, once the work is over and before the claim is ended. If the
    /// lease has been lost, that is the outcome, whatever the caller says.
    pub(super) fn wrap_up(
        &mut self,
        job: &Job,
        log: Option<&mut RunLog<'_>>,
        outcome: Outcome,
        exit_code: Option<u32>,
    ) {
        let mut kept = Ok(());
        if job.on_success.is_some() || job.on_failure.is_some() {
            kept = self.keep_for_hook(job);
        }
        let outcome = self.lost.map_or(outcome, Outcome::from);
        log.into_iter().for_each(|log| log.close(outcome));
        let Some(hook) = job.hook_for(outcome) else { return };
        let guard = self.guard;
        match kept {
            Ok(()) => {
                let ended = Ended { fence: guard.fence(), outcome, exit_code };
                self.aside(|supervisor| supervisor.tell(job, hook, &ended));
            }
            Err(error) => {
                self.owes_hook = self.lost.is_some();
                let fate = if self.owes_hook { "is left to the next job" } else { "was not run" };
                let why = "since it runs only under the lease";
                guard.lease().warn(format_args!("the hook {fate}, {why}: {error}"));
            }
        }
    }

    fn keep_for_hook(&mut self, job: &Job) -> Result<()> {
        let kept = self.guard.begin_hook(job.hook_ttl());
        let loss = kept.as_ref().map_or_else(
            |error| if let ErrorKind::Lost(loss) = error.kind() { Some(loss) } else { None },
            |stop| *stop,
        );
        self.lost = self.lost.or(loss);
        kept.map(drop)
    }

    /// Runs a hook, and warns if it fails.
    fn tell(&mut self, job: &Job, hook: &OsStr, ended: &Ended) {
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
        let fault = match ran {
            Ok(Finished { timed_out: true, .. }) => {
                format!("was stopped after {}", format_duration(HOOK_TIME))
            }
            Ok(Finished { exit, .. }) if exit.code() == 0 => return,
            Ok(Finished { exit, .. }) => exit.to_string(),
            Err(Halt::Told(_)) => "was not run, since the job was told to stop".into(),
            Err(Halt::Failed(error)) => format!("was not run: {error}"),
        };
        let kind = if ended.outcome.is_success() { "success" } else { "failure" };
        guard.lease().warn(format_args!("the {kind} hook of {} {fault}", guard.lease().key()));
    }
}
