//! The one way that a job's run ends: its result is recorded, its log is closed, and its hook runs.

use super::hooks::Ended;
use super::log::RunLog;
use super::supervisor::{Halt, Supervisor, stopped};
use super::{Exit, Spec};
use crate::core::{Ending, Loss, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Guard;

/// A run whose commands are over.
pub(super) struct Finish<'a, 'l> {
    pub job: &'a Spec,
    pub log: Option<&'a mut RunLog<'l>>,
    pub ran: Result<Exit, Halt>,
    /// What it came to, if the lease has not been lost.
    pub outcome: Outcome,
    pub exit_code: Option<u32>,
    /// False if the hooks are another's to run.
    pub has_hooks: bool,
}

impl<'a, 'l> Finish<'a, 'l> {
    /// For a run that ends as its last command did. One that `was_told` to stop has not succeeded,
    /// whatever it exits with.
    pub fn new(
        job: &'a Spec,
        log: Option<&'a mut RunLog<'l>>,
        ran: Result<Exit, Halt>,
        was_told: bool,
    ) -> Self {
        let (outcome, exit_code) = match &ran {
            Ok(exit) if !was_told && !exit.is_killed() => (
                if exit.code() == 0 { Outcome::Succeeded } else { Outcome::Failed },
                Some(exit.code()),
            ),
            Ok(exit) | Err(Halt::Told(exit)) => (Outcome::Killed, Some(exit.code())),
            Err(Halt::Failed(error)) => match error.kind() {
                ErrorKind::CannotRun { exit_code } => (Outcome::Failed, Some(exit_code)),
                ErrorKind::Lost(loss) => (loss.into(), None),
                _ => (Outcome::Failed, None),
            },
        };
        Self { job, log, ran, outcome, exit_code, has_hooks: job.has_hook() }
    }
}

impl Supervisor<'_> {
    /// `record` is to end the claim, with this outcome and exit code. An error from it is the run's.
    pub(super) fn finish(
        &mut self,
        run: Finish<'_, '_>,
        record: impl FnOnce(Outcome, Option<u32>) -> Result<()>,
    ) -> Result<Exit> {
        let Finish { job, log, ran, outcome, exit_code, has_hooks } = run;
        let (guard, ttl) = (self.guard, self.guard.holder().ttl);
        // With no heartbeat that counts, the lease may soon be someone else's.
        let stays = (has_hooks || log.is_some()) && self.lost != Some(Loss::Silent);
        // A run that has lost its lease and has no exit code is one that the next job's hook is told of.
        let recorded_code = exit_code.filter(|_| stays || job.on_failure.is_none());
        let recorded_outcome = self.lost.map_or(outcome, Outcome::from);
        let record = || record(recorded_outcome, recorded_code);
        let recorded = if stays { guard.staying_for(job.hook_ttl(), record) } else { record() };
        // With no word to this process, a contender may have stopped the job while it was frozen.
        if let Err(ErrorKind::Lost(loss)) = recorded.as_ref().map_err(Error::kind) {
            self.lost.get_or_insert(loss);
        }
        let outcome =
            if outcome.is_success() && recorded.is_err() { Outcome::Failed } else { outcome };
        let outcome = self.lost.map_or(outcome, Outcome::from);
        let result = match (ran, self.lost) {
            (Err(Halt::Failed(error)), _) => Err(error),
            (_, Some(loss)) => Err(stopped(guard, loss, ttl)),
            _ if self.is_unwatched => Err(Error::new(
                ErrorKind::Io,
                "the job was stopped because its lease-keeper process has died",
            )),
            (Ok(exit) | Err(Halt::Told(exit)), None) => recorded.map(|()| exit),
        };
        if let Some(log) = log {
            log.close(outcome, result.as_ref().map(|exit| *exit));
        }
        let mut is_settled = true;
        match job.hook_for(outcome).filter(|_| has_hooks) {
            Some(hook) if guard.has_stayed() => {
                let ended = Ended { fence: guard.fence(), outcome, exit_code };
                self.aside(|supervisor| is_settled = supervisor.tell(job, hook, &ended));
            }
            Some(_) => {
                let fate =
                    if outcome.is_success() { "was not run" } else { "is left to the next job" };
                guard
                    .lease()
                    .warn(format_args!("the hook {fate}, since it runs only under the lease"));
            }
            None => {}
        }
        if guard.holder().is_in_hook() {
            if is_settled && job.on_failure.is_some() && !outcome.is_success() {
                _ = guard.take_owed(Some(guard.fence()));
            }
            guard.withdraw();
        }
        result
    }

    /// [`Supervisor::finish`] for a run that has no more to record than its outcome.
    pub(super) fn finish_plainly(&mut self, job: &Spec, ran: Result<Exit, Halt>) -> Result<Exit> {
        let (guard, run) = (self.guard, Finish::new(job, None, ran, self.end_signal.is_some()));
        self.finish(run, |outcome, code| {
            or_warn(guard, outcome, guard.end(Ending::ran(outcome, code)))
        })
    }
}

/// A job's exit stands though it cannot be recorded, unless the lease was taken from it.
pub(super) fn or_warn(guard: &Guard, outcome: Outcome, recorded: Result<()>) -> Result<()> {
    let Err(error) = recorded else { return Ok(()) };
    if let ErrorKind::Lost(Loss::Expired | Loss::Stolen) = error.kind() {
        return Err(error);
    } else if !matches!(outcome, Outcome::Expired | Outcome::Stolen | Outcome::Crashed) {
        // A server may have taken a change whose reply never came.
        let is_unknown = error.kind() == ErrorKind::Io && error.io_error().is_none();
        let failed = if is_unknown { "may have failed" } else { "failed" };
        guard
            .lease()
            .warn(format_args!("the run ended as {outcome}, but recording that {failed}: {error}"));
    }
    Ok(())
}
