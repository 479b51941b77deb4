//! A job that is one command.

use std::ffi::OsStr;
use std::fs::File;
use std::time::{Duration, Instant};

use super::command::null_device;
use super::copier;
use super::ending::{Finish, or_warn};
use super::log::{Failure, RunLog};
use super::output::Output;
use super::supervisor::{Halt, Style, Supervisor};
use super::{Exit, Job, Spec};
use crate::core::{Ending, Outcome, format_duration};
use crate::error::{Error, Result};
use crate::lease::{Caller, Guard};
use crate::notice::NoticeKind;
use crate::once::{PathTurn, Task, Tested};
use crate::os::CommandLine;
use crate::path::{CacheEntry, Site};

impl<Use> Job<Use> {
    /// Runs the command under a [`Request`](crate::Request), or under a [`Task`] if that is due.
    /// Returns `None` if there was nothing to do.
    ///
    /// If the command exits by itself, what it left in the background is left alone and holds
    /// nothing. If it dies by a signal or was told to end, the lease is held until its whole tree is gone.
    /// A failure to record the result is a [`Warning`](crate::NoticeKind::Warning), not an error.
    ///
    /// # Errors
    ///
    /// Those of [`Request::acquire`](crate::Request::acquire), [`CannotRun`](crate::ErrorKind::CannotRun),
    /// and [`Lost`](crate::ErrorKind::Lost) once the job has been stopped at its TTL or for a thief.
    pub fn run(&self, task: impl Into<Task>) -> Result<Option<Exit>> {
        let task = self.spec.prepare_task(task.into())?;
        self.spec.report(&task.precheck.lease().clone(), |failure| self.spec.run(task, failure))
    }

    /// Refuses what [`Job::run`] would refuse before it looks at the store.
    #[doc(hidden)]
    pub fn check(&self, task: Task) -> Result<()> {
        self.spec.prepare_task(task)?.check(self.spec.makes.as_deref(), self.spec.unless.is_some())
    }

    /// How long it is until [`Job::run`] would ask for the lease, if time alone will bring that. Like a call that
    /// is not due, it leaves its schedule with the lease.
    #[doc(hidden)]
    pub fn time_until_due(&self, task: Task) -> Result<Option<Duration>> {
        task.time_until_due(self.spec.makes.as_deref(), self.spec.unless.is_some())
    }
}

impl Spec {
    fn prepare_task(&self, mut task: Task) -> Result<Task> {
        if self.unless.as_ref().is_some_and(|test| test.as_encoded_bytes().trim_ascii().is_empty())
        {
            return Err(Error::invalid("the test is empty, so it would always find nothing to do"));
        }
        if self.makes.is_some() && self.output.is_some() {
            return Err(Error::invalid("a job makes a path or saves its output, and not both"));
        }
        if self.makes.is_some() && self.unless.is_some() {
            return Err(Error::invalid("a path to make is its own test"));
        }
        task.in_place |= self.in_place;
        self.prepare(&mut task.precheck).map(|()| task)
    }

    fn run(&self, mut task: Task, failure: &mut Failure) -> Result<Option<Exit>> {
        if let (Some(file), flock @ None) = (&self.output, &mut task.precheck.request.flock) {
            // The file may be a cache's entry, and in use.
            *flock = Site::of(file).ok().and_then(|site| site.exclusive_lock());
        }
        let mut test_exit = None;
        let test =
            self.unless.as_ref().map(|test| async |guard| self.test(test, &guard, &mut test_exit));
        let turn = match &self.makes {
            Some(path) => Caller::block_on(task.enter_path(Caller::Thread, path))?
                .map(|PathTurn { build, guard }| (guard, Some(build))),
            None => Caller::block_on(task.enter(Caller::Thread, test))?.map(|guard| (guard, None)),
        };
        let Some((guard, build)) = turn else { return Ok(test_exit) };
        // Bound after the guard, so that the build is dropped first.
        let (guard, build) = (guard.expecting_an_ending(), build);
        if guard.previous().is_some_and(|run| run.outcome == Outcome::Crashed) {
            // That run may have been making another path beside this one, such as one named by its date.
            let site = self.output.iter().chain(&self.makes).flat_map(|path| Site::of(path));
            site.for_each(|site| _ = CacheEntry::clean(site.folder()));
        }
        let lease = guard.lease();
        lease.store().tell(NoticeKind::Started, format_args!("{} started", lease.valid_name()));
        let locks = if let Some(Ok(build)) = &build { build.lend() } else { Ok(Vec::new()) };
        let mut log = self.begin_log(&guard, failure);
        let mut supervisor = locks
            .and_then(|locks| {
                Supervisor::with_log(self, &guard, Style::Direct, log.as_ref(), locks)
            })
            .inspect_err(|_| guard.withdraw())?;
        let mut output =
            self.output.as_deref().map_or(Output::Nothing, |it| Output::Printed(it, None));
        let mut ran = supervisor.report_crashes(self).and_then(|()| {
            if let Some(build) = build {
                output = Output::Built(build?);
            }
            self.try_command(&mut supervisor, &mut output, log.as_ref().and_then(RunLog::input))
        });
        let own_code = ran.as_ref().ok().map(|exit| exit.code());
        if ran.as_ref().is_ok_and(|exit| self.is_ok(*exit)) && supervisor.may_go_on().is_ok() {
            ran = output.install(&guard).map(|()| Exit::Code(0)).map_err(Halt::from);
        } else if own_code == Some(0)
            && !matches!(output, Output::Nothing)
            && supervisor.end_signal.is_some()
        {
            lease.warn(format_args!("the job was told to end, so what it made is not kept"));
        }
        if let (Output::Built(build), Some(path)) = (&output, &self.makes)
            && build.has_stray_result()
            && !task.precheck.schedule.is_scheduled()
        {
            lease.warn(format_args!(
                "{} appeared while the job ran, and later calls will take it as made; if the job \
                 wrote it, remove it and have the job write to $TENURE_OUTPUT",
                path.display()
            ));
        }
        drop(output);
        let mut run = Finish::new(self, log.as_mut(), ran, supervisor.end_signal.is_some());
        // The history keeps the real code of a command that counts as having exited 0.
        run.exit_code = run.exit_code.and(own_code).or(run.exit_code);
        let exit = supervisor.finish(run, |outcome, code| {
            let recorded = if outcome.is_success() {
                task.succeed(&guard, code)
            } else {
                task.fail(&guard, Ending::ran(outcome, code))
            };
            or_warn(&guard, outcome, recorded)
        })?;
        // To those who share the work or read its output, 0 means that it is complete.
        let promises_work =
            task.precheck.shares_failure || self.output.is_some() || self.makes.is_some();
        let unfinished = supervisor.end_signal.filter(|_| promises_work && exit == Exit::Code(0));
        Ok(Some(unfinished.unwrap_or(exit)))
    }

    /// Runs the command until it succeeds or has no retries left.
    fn try_command(
        &self,
        supervisor: &mut Supervisor<'_>,
        output: &mut Output<'_>,
        log: Option<&File>,
    ) -> Result<Exit, Halt> {
        let mut failures = 0_u32;
        loop {
            let mut command = self.command();
            command.streams[1] = log.or(command.streams[1]);
            command.streams[2] = log.or(command.streams[2]);
            command.retried_unless = self.retried_unless(failures);
            let exit = output.run(self, command, supervisor)?;
            let cannot_print = || log.is_some_and(|log| copier::check(log).is_err());
            if self.is_ok(exit) || supervisor.may_go_on().is_err() || cannot_print() {
                return Ok(exit);
            }
            failures = failures.saturating_add(1);
            let Some(pause) = self.retries.pause_after(failures) else {
                return Ok(exit);
            };
            let (lease, wait) = (supervisor.guard.lease(), format_duration(pause));
            let news = format!("try {failures} {exit}; trying again in {wait}");
            match log {
                Some(log) => copier::write(log, format!("[tenure: {news}]\n").into()),
                None => lease.warn(format_args!("{news}")),
            }
            supervisor.next(Some(Instant::now() + pause));
            // The run ends as its last try did, unless it is told to stop.
            match supervisor.may_go_on() {
                Err(Halt::Failed(_)) => return Ok(exit),
                go_on => go_on?,
            }
        }
    }

    /// Runs the `unless` test. If that is interrupted, the call's result is put in `exit`.
    fn test(&self, test: &OsStr, guard: &Guard, exit: &mut Option<Exit>) -> Result<Tested> {
        let (null, mut supervisor) = (null_device()?, Supervisor::new(self, guard, Style::Direct)?);
        let mut command = self.command_for(CommandLine::Script(test.into()));
        command.streams[..2].fill(Some(&null));
        let ran = supervisor.report_crashes(self).and_then(|()| supervisor.run(&command));
        if let (Ok(Exit::Code(code)), Ok(())) = (&ran, supervisor.may_go_on()) {
            supervisor.step_aside();
            return Ok(if *code == 0 { Tested::Passed } else { Tested::Failed });
        }
        let own = supervisor.finish_plainly(self, ran)?;
        *exit = supervisor.end_signal.or(Some(own));
        Ok(Tested::Interrupted)
    }
}
