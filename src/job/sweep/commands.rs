//! Starting a sweep's commands, and noting how each ends.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::dispatch::Dispatch;
use super::template::Template;
use crate::core::{Secs, format_duration};
use crate::error::ErrorKind;
use crate::job::command::ITEM_VARIABLE;
use crate::job::supervisor::{Finished, Halt, Supervisor};
use crate::job::{Exit, Job};
use crate::os::{self, CommandLine};
use crate::sweep::{Cycle, Worker};

/// The exit code by which an item fails the whole cycle, as it does for xargs.
const FATAL: Exit = Exit::Code(255);

/// What ends a cycle early.
pub(super) enum Stop {
    Halt(Halt),
    /// A command failed the cycle.
    Fatal(Exit),
}

impl<H: Into<Halt>> From<H> for Stop {
    fn from(halt: H) -> Self {
        Self::Halt(halt.into())
    }
}

pub(super) struct Commands<'a> {
    pub job: &'a Job,
    pub template: Template<'a>,
    pub supervisor: Supervisor<'a>,
    pub dispatch: Dispatch,
    pub null: File,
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
    fn start(&mut self, cycle: &mut Cycle<'_, ()>, items: &[usize]) -> Result<(), Halt> {
        let keys: Vec<_> = items.iter().map(|index| cycle.key(*index)).collect();
        let words = self.template.fill(&keys).into_iter().map(os::os_string).collect();
        let mut command = self.job.command_for(CommandLine::Words(words));
        (command.streams[0], command.timeout) = (Some(&self.null), self.dispatch.timeout);
        let item = keys.first().filter(|_| !self.dispatch.is_batch);
        command.variables.extend(item.map(|item| (ITEM_VARIABLE, os::os_string(item.to_vec()))));
        self.check_readers(false)?;
        cycle.start(items)?;
        self.supervisor.spawn(items[0], &command).inspect_err(|halt| {
            if !matches!(halt, Halt::Failed(error) if matches!(error.kind(), ErrorKind::CannotRun { .. })) {
                items.iter().for_each(|index| cycle.excuse(*index));
            }
        })
    }

    /// Notes how a command ended, and fails if that ends the cycle.
    fn note(
        &self,
        cycle: &mut Cycle<'_, ()>,
        items: &[usize],
        Finished { exit, timed_out, .. }: Finished,
    ) -> Result<(), Stop> {
        let has_failed = timed_out || exit != Exit::Code(0);
        // An item is not to blame for a sweep that is stopping, or for output that has nowhere to go.
        self.supervisor
            .may_go_on()
            .and_then(|()| if has_failed { self.check_readers(true) } else { Ok(()) })
            .inspect_err(|_| items.iter().for_each(|index| cycle.excuse(*index)))?;
        let lease = self.supervisor.guard.lease();
        let first = String::from_utf8_lossy(cycle.key(items[0]));
        let result = match self.dispatch.timeout.filter(|_| timed_out) {
            Some(limit) => Err(format!("was stopped after {}", format_duration(limit))),
            None if exit == Exit::Code(0) => Ok(()),
            None if exit == FATAL || self.dispatch.is_batch => {
                lease.warn(format_args!("the sweep of {} failed at '{first}', whose command {exit}; the next call resumes there", lease.key()));
                return Err(Stop::Fatal(exit));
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
    type Halt = Stop;

    fn work(&mut self, cycle: &mut Cycle<'_, ()>) -> Result<(), Stop> {
        // The items of each command, which while it runs is known by the first of them.
        let mut waiting = VecDeque::<Vec<usize>>::new();
        let mut running = HashMap::new();
        let (mut stop, mut runs_alone) = (None, false);
        loop {
            let in_flight = self.supervisor.in_flight();
            let has_room = stop.is_none()
                && (in_flight == 0 || (in_flight < self.dispatch.at_once.get() && !runs_alone));
            if has_room
                && waiting.is_empty()
                && let Some(chunk) = cycle.next_chunk()
            {
                let size = if self.dispatch.is_batch { chunk.len() } else { 1 };
                waiting.extend(chunk.chunks(size).map(Vec::from));
            }
            let is_suspect = waiting.front().into_iter().flatten().any(|it| cycle.is_suspect(*it));
            if has_room
                && (in_flight == 0 || !is_suspect)
                && let Some(items) = waiting.pop_front()
            {
                runs_alone = is_suspect;
                match self.start(cycle, &items) {
                    Ok(()) => _ = running.insert(items[0], items),
                    Err(halt) => stop = Some(Stop::Halt(halt)),
                }
            } else if in_flight == 0 {
                return stop.map_or_else(|| Ok(self.supervisor.may_go_on()?), Err);
            } else {
                // Those in flight are seen out whatever happens, since the lease must outlast them.
                stop = stop.or(cycle.save_ends().err().map(Stop::from));
                let Some(finished) = self.supervisor.next(None) else { continue };
                let Some(items) = running.remove(&finished.id) else { continue };
                stop = stop.or(self.note(cycle, &items, finished).err());
            }
        }
    }

    fn rest(&mut self, pause: Duration) -> Result<(), Stop> {
        self.supervisor.next(Some(Instant::now() + Secs::from(pause).get()));
        Ok(self.supervisor.may_go_on()?)
    }
}
