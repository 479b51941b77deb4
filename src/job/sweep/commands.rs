//! Starting a sweep's commands, and noting how each ends.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use super::capture::{Capture, Outlet};
use super::dispatch::Dispatch;
use super::printer::{Fate, Printed, Printer};
use super::template::Template;
use crate::core::format_duration;
use crate::error::Error;
use crate::job::command::{ITEM_VARIABLE, null_device};
use crate::job::copier;
use crate::job::supervisor::{Finished, Halt, Supervisor};
use crate::job::{Exit, Spec};
use crate::os::{self, CommandLine};
use crate::sweep::{Cycle, Worker};

/// One item, or one batch, from its first try until its output is written.
struct Unit {
    items: Vec<usize>,
    failures: u32,
    /// Empty if its output is not held back.
    captures: Vec<Capture>,
    /// What the cycle is told of its items, if its fate is [`Fate::Ended`].
    result: Result<(), String>,
}

pub(super) struct Commands<'a, 's> {
    job: &'a Spec,
    template: Template<'a>,
    pub supervisor: Supervisor<'s>,
    dispatch: Dispatch,
    null: File,
    /// Takes both streams of every command.
    log: Option<&'a File>,
    /// Present if several commands run at once.
    printer: Option<Printer>,
    /// How many units there have been. Each is known by its number.
    started: usize,
    /// Those whose command is running or is to be tried again.
    units: HashMap<usize, Unit>,
    retries: BTreeSet<(Instant, usize)>,
    /// Those that are with the printer.
    printing: HashMap<usize, (Unit, Fate)>,
    /// Those of them that wait for an earlier one, and take up no job.
    parked: BTreeSet<usize>,
}

impl<'a, 's> Commands<'a, 's> {
    pub fn new(
        job: &'a Spec,
        (template, dispatch): (Template<'a>, Dispatch),
        supervisor: Supervisor<'s>,
        log: Option<&'a File>,
        cycle: &mut Cycle<'_, ()>,
    ) -> Result<Self, Error> {
        let own = |file: &File| file.try_clone().map(|file| Outlet::File(Arc::new(file)));
        let outlets = || match log {
            Some(log) => Ok(vec![own(log)?]),
            None => io::Result::Ok(vec![
                job.stdout.as_ref().map_or(Ok(Outlet::Stdout), own)?,
                job.stderr.as_ref().map_or(Ok(Outlet::Stderr), own)?,
            ]),
        };
        let inbox =
            (dispatch.at_once.get() > 1).then(|| cycle.news_watch.inbox().cloned()).transpose()?;
        let printer = inbox.map(|inbox| Printer::start(outlets()?, dispatch.keeps_order, inbox));
        Ok(Self {
            job,
            template,
            supervisor,
            dispatch,
            null: null_device()?,
            log,
            printer: printer.transpose().map_err(cannot_capture)?,
            started: 0,
            units: HashMap::new(),
            retries: BTreeSet::new(),
            printing: HashMap::new(),
            parked: BTreeSet::new(),
        })
    }

    /// Lets go of the log and of the printer.
    pub fn finish(self) -> Supervisor<'s> {
        self.supervisor
    }

    /// Fails if nobody reads the commands' standard output, or with `or_errors`, their standard error.
    fn check_readers(&self, or_errors: bool) -> Result<(), Halt> {
        let has_none = || {
            os::has_no_reader(self.job.stdout.as_ref(), io::stdout())
                || (or_errors && os::has_no_reader(self.job.stderr.as_ref(), io::stderr()))
        };
        match self.log {
            Some(log) => Ok(copier::check(log)?),
            None if has_none() => Err(self.reader_has_gone()),
            None => Ok(()),
        }
    }

    fn reader_has_gone(&self) -> Halt {
        let lease = self.supervisor.guard.lease();
        lease.explain(format_args!("stopping the sweep: the reader of its output has gone"));
        Halt::Told(Exit::BROKEN_PIPE)
    }

    /// Starts a try of a unit, or ends the unit if that cannot be done.
    fn launch(
        &mut self,
        cycle: &mut Cycle<'_, ()>,
        number: usize,
        mut unit: Unit,
    ) -> Result<(), Halt> {
        let Err(halt) = self.spawn(cycle, number, &mut unit) else {
            self.units.insert(number, unit);
            return Ok(());
        };
        self.end(cycle, number, unit, Fate::Interrupted);
        Err(halt)
    }

    fn spawn(&mut self, cycle: &Cycle<'_, ()>, number: usize, unit: &mut Unit) -> Result<(), Halt> {
        if let Some(printer) = self.printer.as_ref()
            && unit.captures.is_empty()
        {
            unit.captures = printer.capture().map_err(cannot_capture)?;
        }
        let keys: Vec<_> = unit.items.iter().map(|index| cycle.key(*index)).collect();
        let words = self.template.fill(&keys).into_iter().map(os::os_string).collect();
        let mut command = self.job.command_for(CommandLine::Words(words));
        let [stdout, stderr] = [unit.captures.first(), unit.captures.last()]
            .map(|capture| capture.map(|it| &it.input).or(self.log));
        command.streams =
            [Some(&self.null), stdout.or(command.streams[1]), stderr.or(command.streams[2])];
        command.timeout = self.dispatch.timeout;
        command.retried_unless = self.job.retried_unless(unit.failures);
        if !self.dispatch.is_batch {
            command.variables.push((ITEM_VARIABLE, os::os_string(keys[0].to_vec())));
        }
        self.check_readers(false)?;
        self.supervisor.spawn(number, &command)
    }

    /// Sees to a command that has ended.
    fn note(&mut self, cycle: &mut Cycle<'_, ()>, finished: Finished) -> Result<(), Halt> {
        let Finished { id: number, exit, timed_out, .. } = finished;
        let Some(mut unit) = self.units.remove(&number) else { return Ok(()) };
        let has_failed = timed_out || !self.job.is_ok(exit);
        // An item is not to blame for a sweep that is stopping, or for output that has nowhere to go.
        let has_readers = || if has_failed { self.check_readers(true) } else { Ok(()) };
        if let Err(halt) = self.supervisor.may_go_on().and_then(|()| has_readers()) {
            self.end(cycle, number, unit, Fate::Interrupted);
            return Err(halt);
        }
        if !has_failed {
            self.end(cycle, number, unit, Fate::Ended);
            return Ok(());
        }
        let lease = self.supervisor.guard.lease();
        let first = String::from_utf8_lossy(cycle.key(unit.items[0]));
        let reason = match self.dispatch.timeout.filter(|_| timed_out) {
            Some(limit) => format!("was stopped after {}", format_duration(limit)),
            None => exit.to_string(),
        };
        lease.explain(format_args!("'{first}' {reason}"));
        unit.failures += 1;
        let aborts = !timed_out && self.dispatch.aborts_on(exit);
        if let Some(pause) = self.job.retries.pause_after(unit.failures)
            && !aborts
        {
            self.retries.insert((Instant::now() + pause, number));
            self.units.insert(number, unit);
        } else if aborts || (self.dispatch.is_batch && !timed_out) {
            lease.warn(format_args!("the sweep of {} failed at '{first}', whose command {exit}; the next call resumes there", lease.valid_name()));
            cycle.abort(Some(exit.code()));
            self.end(cycle, number, unit, Fate::Aborted);
        } else {
            unit.result = Err(reason);
            self.end(cycle, number, unit, Fate::Ended);
        }
        Ok(())
    }

    /// Tells the cycle of a unit's end, once its output is written.
    fn end(&mut self, cycle: &mut Cycle<'_, ()>, number: usize, mut unit: Unit, fate: Fate) {
        let Some(printer) = &self.printer else { return unit.tell(cycle, fate) };
        printer.print(number, fate, std::mem::take(&mut unit.captures));
        self.printing.insert(number, (unit, fate));
    }

    fn hear(
        &mut self,
        cycle: &mut Cycle<'_, ()>,
        (number, printed): (usize, Printed),
    ) -> Result<(), Halt> {
        let Some((unit, fate)) = self.printing.remove(&number) else { return Ok(()) };
        self.parked.remove(&number);
        match printed {
            Printed::Parked => {
                if fate == Fate::Ended {
                    cycle.acquit(&unit.items);
                }
                self.parked.insert(number);
                self.printing.insert(number, (unit, fate));
            }
            Printed::Written => unit.tell(cycle, fate),
            Printed::Dropped => cycle.excuse(&unit.items),
            Printed::Failed(cause) => {
                cycle.excuse(&unit.items);
                return Err(match cause.kind() {
                    io::ErrorKind::BrokenPipe => self.reader_has_gone(),
                    _ => Error::os("write an item's output", cause).into(),
                });
            }
        }
        Ok(())
    }

    /// A sweep that has been told to stop gives the reader of its output the grace period.
    fn finish_printing(&mut self, cycle: &mut Cycle<'_, ()>) {
        let started = Instant::now();
        while let Some(printer) = self.printer.as_ref()
            && !self.printing.is_empty()
        {
            match printer.answers.recv_timeout(self.job.grace.saturating_sub(started.elapsed())) {
                Ok(answer) => _ = self.hear(cycle, answer),
                Err(_) => {
                    self.printing.drain().for_each(|(_, (unit, _))| cycle.excuse(&unit.items))
                }
            }
        }
        self.parked.clear();
    }
}

impl Unit {
    fn tell(&self, cycle: &mut Cycle<'_, ()>, fate: Fate) {
        match fate {
            Fate::Ended => self.items.iter().for_each(|it| cycle.finish(*it, self.result.clone())),
            Fate::Aborted => cycle.blame(&self.items),
            Fate::Interrupted => cycle.excuse(&self.items),
        }
    }
}

fn cannot_capture(cause: io::Error) -> Error {
    Error::os("collect the items' output", cause)
}

impl Worker<()> for Commands<'_, '_> {
    type Halt = Halt;

    fn start(&mut self, cycle: &mut Cycle<'_, ()>, items: Vec<usize>) -> Result<(), Halt> {
        self.started += 1;
        let unit = Unit { items, failures: 0, captures: Vec::new(), result: Ok(()) };
        self.launch(cycle, self.started - 1, unit)
    }

    fn running(&self) -> usize {
        self.units.len() + self.printing.len() - self.parked.len()
    }

    fn wait(&mut self, cycle: &mut Cycle<'_, ()>, until: Option<Instant>) -> Result<(), Halt> {
        let answer = self.printer.as_ref().and_then(|printer| printer.answers.try_recv().ok());
        if let Some(answer) = answer {
            return self.hear(cycle, answer);
        }
        let until = until.into_iter().chain(self.retries.first().map(|(due, _)| *due)).min();
        let news: Vec<_> = cycle.news_watch.sources().collect();
        let finished = self.supervisor.next_or_news(until, Some(&news));
        cycle.news_watch.listen();
        if let Some(finished) = finished {
            self.note(cycle, finished)?;
        }
        if let Err(halt) = self.supervisor.may_go_on() {
            if self.units.is_empty() {
                // What earlier items left behind may still be being stopped.
                self.supervisor.next(None);
                self.finish_printing(cycle);
            }
            return Err(halt);
        }
        if self.retries.first().is_some_and(|(due, _)| *due <= Instant::now())
            && let Some((_, number)) = self.retries.pop_first()
            && let Some(unit) = self.units.remove(&number)
        {
            return self.launch(cycle, number, unit);
        }
        Ok(())
    }

    fn wind_down(&mut self, cycle: &mut Cycle<'_, ()>) {
        while let Some((_, number)) = self.retries.pop_first() {
            if let Some(unit) = self.units.remove(&number) {
                self.end(cycle, number, unit, Fate::Interrupted);
            }
        }
    }
}
