//! Starting a sweep's commands, and noting how each ends.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::time::Instant;

use super::dispatch::Dispatch;
use super::template::Template;
use crate::core::format_duration;
use crate::error::ErrorKind;
use crate::job::command::ITEM_VARIABLE;
use crate::job::supervisor::{Finished, Halt, Supervisor};
use crate::job::{Exit, Job};
use crate::os::{self, CommandLine};
use crate::sweep::{Cycle, Worker};

/// The exit code by which an item fails the whole cycle, as it does for xargs.
const FATAL: Exit = Exit::Code(255);

pub(super) struct Commands<'a> {
    pub job: &'a Job,
    pub template: Template<'a>,
    pub supervisor: Supervisor<'a>,
    pub dispatch: Dispatch,
    pub null: File,
    /// The items of each command, which is known by the first of them.
    pub running: HashMap<usize, Vec<usize>>,
}

impl Commands<'_> {
    /// Fails if nobody reads the commands' standard output, or with `or_errors`, their standard error.
    fn check_readers(&self, or_errors: bool) -> Result<(), Halt> {
        if os::has_no_reader(self.job.stdout.as_ref(), io::stdout())
            || (or_errors && os::has_no_reader(self.job.stderr.as_ref(), io::stderr()))
        {
            let lease = self.supervisor.guard.lease();
            lease.explain(format_args!("stopping the sweep: the reader of its output has gone"));
            return Err(Halt::Told(Exit::BROKEN_PIPE));
        }
        Ok(())
    }

    /// Starts one command for `items`, under the id of the first.
    fn spawn(&mut self, cycle: &Cycle<'_, ()>, items: &[usize]) -> Result<(), Halt> {
        let keys: Vec<_> = items.iter().map(|index| cycle.key(*index)).collect();
        let words = self.template.fill(&keys).into_iter().map(os::os_string).collect();
        let mut command = self.job.command_for(CommandLine::Words(words));
        (command.streams[0], command.timeout) = (Some(&self.null), self.dispatch.timeout);
        let item = keys.first().filter(|_| !self.dispatch.is_batch);
        command.variables.extend(item.map(|item| (ITEM_VARIABLE, os::os_string(item.to_vec()))));
        self.check_readers(false)?;
        self.supervisor.spawn(items[0], &command)
    }

    /// Notes how a command ended, and fails if that ends the cycle.
    fn note(
        &self,
        cycle: &mut Cycle<'_, ()>,
        items: &[usize],
        Finished { exit, timed_out, .. }: Finished,
    ) -> Result<(), Halt> {
        let has_failed = timed_out || exit != Exit::Code(0);
        // An item is not to blame for a sweep that is stopping, or for output that has nowhere to go.
        self.supervisor
            .may_go_on()
            .and_then(|()| if has_failed { self.check_readers(true) } else { Ok(()) })
            .inspect_err(|_| cycle.excuse(items))?;
        let lease = self.supervisor.guard.lease();
        let first = String::from_utf8_lossy(cycle.key(items[0]));
        let result = match self.dispatch.timeout.filter(|_| timed_out) {
            Some(limit) => Err(format!("was stopped after {}", format_duration(limit))),
            None if exit == Exit::Code(0) => Ok(()),
            None if exit == FATAL || self.dispatch.is_batch => {
                lease.warn(format_args!("the sweep of {} failed at '{first}', whose command {exit}; the next call resumes there", lease.key()));
                cycle.abort(items, Some(exit.code()));
                return Ok(());
            }
            None => Err(exit.to_string()),
        };
        if let Err(reason) = &result {
            lease.explain(format_args!("'{first}' {reason}"));
        }
        items.iter().for_each(|index| cycle.finish(*index, result.clone()));
        Ok(())
    }
}

impl Worker<()> for Commands<'_> {
    type Halt = Halt;

    fn start(&mut self, cycle: &mut Cycle<'_, ()>, items: Vec<usize>) -> Result<(), Halt> {
        self.spawn(cycle, &items).inspect_err(|halt| match halt {
            Halt::Failed(error) if matches!(error.kind(), ErrorKind::CannotRun { .. }) => {
                cycle.blame(&items)
            }
            _ => cycle.excuse(&items),
        })?;
        self.running.insert(items[0], items);
        Ok(())
    }

    fn running(&self) -> usize {
        self.running.len()
    }

    fn wait(&mut self, cycle: &mut Cycle<'_, ()>, until: Option<Instant>) -> Result<(), Halt> {
        let finished = self.supervisor.next_or_news(until, Some(&cycle.lookout));
        cycle.lookout.listen();
        match finished.and_then(|it| Some((self.running.remove(&it.id)?, it))) {
            Some((items, finished)) => self.note(cycle, &items, finished),
            None => self.supervisor.may_go_on(),
        }
    }
}
