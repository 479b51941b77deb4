//! A sweep whose work is a command.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::command::{Command, null_device};
use super::run::ending_after;
use super::supervisor::{Finished, Halt, Style, Supervisor, stopped};
use super::{Exit, Job};
use crate::core::{Ending, Outcome, Progress, Secs, SweepState, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::sweep::{Cycle, Sweep, Worker};

const PLACEHOLDER: &[u8] = b"{}";

/// The exit code by which an item fails the whole cycle, as it does for xargs.
const FATAL: Exit = Exit::Code(255);

const SOME_FAILED: u8 = 123;

/// The most that one batch's items may take of a command line, with a pointer and a NUL for each.
const MAX_BATCH_BYTES: usize = 512 << 10;

/// How a sweep's items are handed to its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dispatch {
    /// How many commands run at once, or `None` for one command with a whole chunk.
    at_once: Option<NonZeroUsize>,
    timeout: Option<Duration>,
}

impl Dispatch {
    /// One command for each item, with up to `at_once` of a chunk running together. An item that
    /// exits non-zero is counted and the rest go on, unless it exits 255.
    pub fn items(at_once: NonZeroUsize) -> Self {
        Self { at_once: Some(at_once), timeout: None }
    }

    /// One command for each chunk, with up to 512 KiB of items as its arguments. If it fails, the
    /// cycle fails.
    pub fn batches() -> Self {
        Self { at_once: None, timeout: None }
    }

    /// Stops a command that takes longer than `limit`, and counts its items as failed.
    #[must_use]
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }
}

/// What [`Job::sweep`] came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// Where the cycle stands.
    pub progress: Progress,
    /// What the `tenure` command exits with: 0, 123 if the cycle completed and items failed, the
    /// exit of the command that failed the cycle, or the signal that interrupted it.
    pub exit: Exit,
}

/// What ends a cycle early.
enum Stop {
    Halt(Halt),
    /// A command failed the cycle.
    Fatal(Exit),
}

impl<H: Into<Halt>> From<H> for Stop {
    fn from(halt: H) -> Self {
        Self::Halt(halt.into())
    }
}

struct Commands<'a> {
    job: &'a Job,
    supervisor: Supervisor<'a>,
    dispatch: Dispatch,
    null: File,
}

impl Job {
    /// Runs the command over the keys of `sweep`'s items. Returns `None` if no cycle is due.
    ///
    /// An argument that is exactly `{}` becomes the item, and with none the item is appended. It is
    /// also in `TENURE_ITEM`. It is never pasted into a longer argument, where a shell might read it
    /// as code. Commands get an empty standard input.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("numbers")?;
    /// use tenure::job::{Dispatch, Job};
    ///
    /// let is_small = Job::new("test").args(["{}", "-lt", "3"]);
    /// let swept = is_small.sweep(lease.sweep(1..=3), Dispatch::items(2.try_into()?))?;
    /// assert_eq!(swept.map(|swept| swept.progress.failed), Some(1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Job::run`].
    pub fn sweep<I>(&self, mut sweep: Sweep<'_, I>, dispatch: Dispatch) -> Result<Option<Swept>> {
        self.check_for_sweep(&sweep, dispatch)?;
        let spared = self.enlist(&mut sweep.gate.request);
        sweep.open(|guard, mut cycle, _| {
            let parts = null_device()
                .and_then(|null| Ok((null, Supervisor::new(self, guard, &spared, Style::Items)?)));
            let (null, supervisor) = parts.inspect_err(|_| guard.withdraw())?;
            let mut commands = Commands { job: self, supervisor, dispatch, null };
            let code = |progress: &Progress| {
                if progress.state == SweepState::Completed && progress.failed > 0 {
                    SOME_FAILED
                } else {
                    0
                }
            };
            let exit = match cycle.drive(&mut commands) {
                Ok(()) => cycle
                    .close(|progress| Some(code(progress)))
                    .map(|()| Exit::Code(code(&cycle.progress))),
                Err(Stop::Fatal(exit)) => cycle
                    .stop(
                        SweepState::Failed,
                        Ending::Ran { outcome: Outcome::Failed, exit_code: Some(exit.code()) },
                    )
                    .map(|()| exit),
                Err(Stop::Halt(Halt::Told(signal))) => cycle
                    .stop(SweepState::Interrupted, Exit::by(signal).ending(true))
                    .map(|()| Exit::by(signal)),
                Err(Stop::Halt(Halt::Failed(error))) => {
                    let cannot_run = matches!(error.kind(), ErrorKind::CannotRun { .. });
                    _ = cycle.stop(
                        if cannot_run { SweepState::Failed } else { SweepState::Interrupted },
                        ending_after(&error),
                    );
                    Err(error)
                }
            };
            let exit = exit.map_err(|error| {
                if let ErrorKind::Lost(loss) = error.kind() { stopped(guard, loss) } else { error }
            })?;
            Ok(Swept { progress: cycle.progress, exit })
        })
    }

    fn check_for_sweep<I>(&self, sweep: &Sweep<'_, I>, dispatch: Dispatch) -> Result<()> {
        let words = self.command().words;
        let is_inside = |word: &&[u8]| word.windows(2).any(|pair| pair == PLACEHOLDER);
        let cost = |key: &[u8]| key.len() + 1 + size_of::<usize>();
        let mut keys = sweep.keys.iter();
        let mut batches = std::iter::from_fn(|| {
            keys.by_ref().take(sweep.settings.chunk.get()).map(cost).reduce(|sum, cost| sum + cost)
        });
        Err(Error::invalid(if words.first() == Some(&PLACEHOLDER) {
            "an item is never run as a program; name a command before {}"
        } else if !words.contains(&PLACEHOLDER) && words.iter().any(is_inside) {
            "{} is replaced only as a whole argument, so that no item is read as code; write sh -c 'echo \"$1\"' sh {}"
        } else if dispatch.at_once.is_none() && batches.any(|bytes| bytes > MAX_BATCH_BYTES) {
            "a batch of items is over the limit of 512 KiB for one command; use a smaller --chunk"
        } else if sweep.keys.iter().any(|key| key.contains(&0)) {
            "an item has a NUL byte, which no program can be given"
        } else if dispatch.timeout == Some(Duration::ZERO) {
            "an item timeout of zero would stop every item; give a longer one"
        } else {
            return Ok(());
        }))
    }
}

impl Commands<'_> {
    /// Starts one command for `items`, under the id of the first.
    fn start(&mut self, cycle: &mut Cycle<'_, ()>, items: &[usize]) -> Result<(), Halt> {
        let keys: Vec<_> = items.iter().map(|index| cycle.key(*index)).collect();
        let Command { mut words, mut streams, .. } = self.job.command();
        if !words.contains(&PLACEHOLDER) {
            words.push(PLACEHOLDER);
        }
        let words = words.iter().flat_map(|word| {
            if *word == PLACEHOLDER { &keys[..] } else { std::slice::from_ref(word) }
        });
        streams[0] = Some(self.null.as_fd());
        let item = keys.first().copied().filter(|_| self.dispatch.at_once.is_some());
        let command = Command {
            words: words.copied().collect(),
            streams,
            item,
            timeout: self.dispatch.timeout,
        };
        cycle.start(items)?;
        self.supervisor.spawn(items[0], &command).inspect_err(|halt| {
            if !matches!(halt, Halt::Failed(error) if matches!(error.kind(), ErrorKind::CannotRun { .. })) {
                items.iter().for_each(|index| cycle.excuse(*index));
            }
        })
    }

    /// Notes how a command ended, and returns its exit if that fails the cycle.
    fn note(
        &self,
        cycle: &mut Cycle<'_, ()>,
        items: &[usize],
        Finished { exit, timed_out, .. }: Finished,
    ) -> Option<Exit> {
        let lease = self.supervisor.guard.lease();
        let first = String::from_utf8_lossy(cycle.key(items[0]));
        let result = match self.dispatch.timeout.filter(|_| timed_out) {
            _ if self.supervisor.may_go_on().is_err() => {
                items.iter().for_each(|index| cycle.excuse(*index));
                return None;
            }
            Some(limit) => Err(format!("was stopped after {}", format_duration(limit))),
            None if exit == Exit::Code(0) => Ok(()),
            None if exit == FATAL || self.dispatch.at_once.is_none() => {
                lease.warn(format_args!("the sweep of {} failed at '{first}', whose command {exit}; the next call resumes there", lease.key()));
                return Some(exit);
            }
            None => Err(exit.to_string()),
        };
        if let Err(reason) = &result {
            lease.explain(format_args!("'{first}' {reason}"));
        }
        items.iter().for_each(|index| cycle.finish(*index, result.clone()));
        None
    }
}

impl Worker<()> for Commands<'_> {
    type Halt = Stop;

    fn work(&mut self, cycle: &mut Cycle<'_, ()>, chunk: &[usize]) -> Result<(), Stop> {
        let (size, at_once) =
            self.dispatch.at_once.map_or((chunk.len(), 1), |at_once| (1, at_once.get()));
        let mut waiting = chunk.chunks(size).peekable();
        let (mut stop, mut runs_alone) = (None, false);
        loop {
            let in_flight = self.supervisor.in_flight();
            let has_room = |items: &&[usize]| {
                in_flight == 0
                    || (in_flight < at_once && !runs_alone && !cycle.is_suspect(items[0]))
            };
            if stop.is_none()
                && let Some(items) = waiting.next_if(has_room)
            {
                runs_alone = cycle.is_suspect(items[0]);
                stop = self.start(cycle, items).err().map(Stop::Halt);
            } else if in_flight == 0 {
                return stop.map_or_else(|| Ok(self.supervisor.may_go_on()?), Err);
            } else {
                // Those in flight are seen out whatever happens, since the lease must outlast them.
                stop = stop.or(cycle.save_ends().err().map(Stop::from));
                let Some(finished) = self.supervisor.next(None) else { continue };
                let items = if size == 1 { &[finished.id] } else { chunk };
                let fatal = self.note(cycle, items, finished);
                stop = stop.or(fatal.map(Stop::Fatal));
            }
        }
    }

    fn rest(&mut self, pause: Duration) -> Result<(), Stop> {
        self.supervisor.next(Some(Instant::now() + Secs::from(pause).get()));
        Ok(self.supervisor.may_go_on()?)
    }
}
