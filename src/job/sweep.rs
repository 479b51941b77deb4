//! A sweep whose work is a command.

mod capture;
mod commands;
mod dispatch;
mod printer;
mod scripts;
mod template;

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::time::Duration;

use self::commands::Commands;
pub use self::dispatch::Dispatch;
use self::template::Template;
use super::command::null_device;
use super::ending::Finish;
use super::log::{Failure, RunLog};
use super::supervisor::{Halt, Style, Supervisor};
use super::{Exit, Job, Spec};
use crate::core::{Ending, Progress, SweepState};
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::lease::Guard;
use crate::os::{self, MAX_ITEM_ARGUMENTS, can_be_argument};
use crate::sweep::{Cycle, Retry, Sweep};

const SOME_FAILED: u32 = 123;

/// A command whose output is held back has both ends of two pipes, and perhaps a temporary file.
const FILES_PER_JOB: usize = 5;

/// Open files that are left for the store, and for starting a command.
const SPARE_FILES: usize = 48;

/// So many jobs fit under any usual limit on open files.
const FEW_JOBS: usize = 16;

/// What [`Job::sweep`] came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// Where the cycle stands.
    pub progress: Progress,
    /// What the `tenure` command exits with: 0, 123 if every item was tried and some failed, the
    /// exit of the command that failed the cycle, or the signal that interrupted it.
    pub exit: Exit,
}

impl Job {
    /// Runs the command over the keys of `sweep`'s items. Returns `None` if no cycle is due.
    ///
    /// An argument that is exactly `{}` becomes the item, and with none the item is appended. It is
    /// also in `TENURE_ITEM`. A command with `{}` inside a longer argument, or with one of GNU
    /// parallel's forms such as `{.}`, is refused: see [`Job::sweep_replacing`].
    ///
    /// [`Job::retries`] and [`Job::ok_exit`] apply to each item, and the log and the hooks to the call.
    ///
    /// Commands get an empty standard input. If the reader of their output goes away, the sweep
    /// stops as if by SIGPIPE, keeps its place and counts no item as failed for it.
    ///
    /// ```
    /// # if !cfg!(unix) { return Ok(()); }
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
    /// Those of [`Job::run`], and [`Invalid`](ErrorKind::Invalid) if resuming would skip items that
    /// another command line did: see [`Sweep::work_id`].
    pub fn sweep<I>(&self, sweep: Sweep<'_, I>, dispatch: Dispatch) -> Result<Option<Swept>> {
        self.spec.sweep(None, sweep, dispatch)
    }

    /// [`Job::sweep`] with the item put wherever `token` stands inside an argument, and braces left
    /// alone. If the token is nowhere, the item is appended. In a batch, an argument that holds the
    /// token is repeated for each item.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if the token is empty, or is in the program's name or in the
    /// script of a shell's `-c`, where the item would be read as code.
    pub fn sweep_replacing<I>(
        &self,
        token: impl AsRef<OsStr>,
        sweep: Sweep<'_, I>,
        dispatch: Dispatch,
    ) -> Result<Option<Swept>> {
        self.spec.sweep(Some(token.as_ref().as_encoded_bytes()), sweep, dispatch)
    }
}

impl Spec {
    fn sweep<I>(
        &self,
        token: Option<&[u8]>,
        mut sweep: Sweep<'_, I>,
        dispatch: Dispatch,
    ) -> Result<Option<Swept>> {
        let words: Vec<_> = self.words.iter().map(|word| word.as_encoded_bytes()).collect();
        let template = Template::new(&words, token)?;
        self.prepare(&mut sweep.precheck)?;
        template.check_first_item()?;
        check(&template, &sweep, dispatch)?;
        sweep.settings.work.get_or_insert_with(|| template.work_id());
        sweep.settings.retry = sweep.settings.retry.and(Some(Retry::All));
        (sweep.settings.jobs, sweep.settings.is_batch) = (dispatch.at_once, dispatch.is_batch);
        if let Some(room) = room_for(dispatch.at_once)? {
            sweep.precheck.lease().warn(format_args!(
                "the limit on open files leaves room for only {room} jobs at once; raise it for more"
            ));
            sweep.settings.jobs = room;
        }
        let (lease, joins) = (sweep.precheck.lease().clone(), sweep.settings.joins);
        self.report(&lease, |failure| {
            sweep.open(|guard, cycle, _| {
                self.run_cycle(guard, cycle, (template, dispatch), joins, failure)
            })
        })
    }

    /// Runs the commands of a cycle that is due, and records how it has ended.
    fn run_cycle(
        &self,
        guard: &Guard,
        mut cycle: Cycle<'_, ()>,
        commands: (Template<'_>, Dispatch),
        joins: bool,
        failure: &mut Failure,
    ) -> Result<Swept> {
        let mut log = self.begin_log(guard, failure);
        let supervisor = Supervisor::with_log(self, guard, Style::Items, log.as_ref(), Vec::new());
        let input = log.as_ref().and_then(RunLog::input);
        let mut commands = supervisor
            .and_then(|it| Commands::new(self, commands, it, input, &mut cycle))
            .inspect_err(|_| guard.withdraw())?;
        if let (done @ 1.., None) = (cycle.resumed_after(), input)
            && os::has_been_emptied(self.stdout.as_ref(), std::io::stdout())
        {
            guard.lease().warn(format_args!(
                    "the sweep resumes onto an empty file, so the output of its first {done} items is not in it; use >> to keep that"
                ));
        }
        let reported = commands.supervisor.report_crashes(self);
        let driven = reported.and_then(|()| cycle.drive(&mut commands));
        let mut supervisor = commands.finish();
        let ran = driven.map(|()| Exit::Code(exit_code(&cycle)));
        let is_whole = ran.is_ok();
        let cannot_run = matches!(&ran, Err(Halt::Failed(it)) if matches!(it.kind(), ErrorKind::CannotRun { .. }));
        let mut run = Finish::new(self, log.as_mut(), ran, false);
        if is_whole {
            // The end of a cycle is told once, however many workers it has.
            (run.outcome, run.has_hooks) = (cycle.outcome(), run.has_hooks && cycle.is_closer());
        }
        let is_whole = is_whole && supervisor.lost.is_none();
        // A program that one host lacks does not fail the cycle for the others.
        let state = if cannot_run && !joins { SweepState::Failed } else { SweepState::Interrupted };
        let exit = supervisor.finish(run, |outcome, code| {
            if is_whole { cycle.close(code) } else { cycle.stop(state, Ending::ran(outcome, code)) }
        })?;
        Ok(Swept { progress: cycle.progress(), exit })
    }
}

/// The code of a call that was not cut short.
fn exit_code(cycle: &Cycle<'_, ()>) -> u32 {
    let Progress { done, failed, total, .. } = cycle.progress();
    cycle.abort_code().unwrap_or(if done == total && failed > 0 { SOME_FAILED } else { 0 })
}

/// How many commands the limit on open files leaves room for, if fewer than `wanted`.
fn room_for(wanted: NonZeroUsize) -> Result<Option<NonZeroUsize>> {
    if wanted.get() <= FEW_JOBS {
        return Ok(None);
    }
    let (null, needed) = (null_device()?, wanted.get().saturating_mul(FILES_PER_JOB));
    let copies = std::iter::from_fn(|| null.try_clone().ok());
    let open: Vec<_> = copies.take(needed.saturating_add(SPARE_FILES)).collect();
    let room = (open.len().saturating_sub(SPARE_FILES) / FILES_PER_JOB).max(1);
    Ok(NonZeroUsize::new(room).filter(|room| *room < wanted))
}

fn check<I>(template: &Template<'_>, sweep: &Sweep<'_, I>, dispatch: Dispatch) -> Result<()> {
    let mut costs = sweep.keys.iter().map(|key| template.cost(key));
    let mut batches = std::iter::from_fn(|| {
        costs.by_ref().take(sweep.settings.chunk.get()).reduce(usize::saturating_add)
    });
    let too_long = |what| {
        let limit = MAX_ITEM_ARGUMENTS >> 10;
        Error::invalid(format_args!("{what} is over the limit of {limit} KiB for one command"))
    };
    if sweep.keys.iter().any(|key| template.cost(key) > MAX_ITEM_ARGUMENTS) {
        return Err(too_long("an item"));
    } else if dispatch.is_batch && batches.any(|bytes| bytes > MAX_ITEM_ARGUMENTS) {
        return Err(too_long("a batch of items").with_hint(Hint::LargeBatch));
    }
    Err(Error::invalid(if sweep.keys.iter().any(|key| key.contains(&0)) {
        "an item has a NUL byte, which no program can be given"
    } else if !sweep.keys.iter().all(can_be_argument) {
        "an item is not UTF-8, and programs here take only Unicode; save the list as UTF-8 or UTF-16"
    } else if dispatch.timeout == Some(Duration::ZERO) {
        "an item timeout of zero would stop every item; give a longer one"
    } else {
        return Ok(());
    }))
}
