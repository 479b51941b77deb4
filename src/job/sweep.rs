//! A sweep whose work is a command.

mod commands;
mod dispatch;
mod scripts;
mod template;

use std::ffi::OsStr;
use std::time::Duration;

use self::commands::Commands;
pub use self::dispatch::Dispatch;
use self::template::Template;
use super::command::null_device;
use super::run::{ending_after, ending_of};
use super::supervisor::{Halt, Style, Supervisor, stopped};
use super::{Exit, Job};
use crate::core::{Progress, SweepState};
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::sweep::{Retry, Sweep};

const SOME_FAILED: u32 = 123;

/// The most that one batch's items may take of a command line, with a pointer and a NUL for each.
const MAX_BATCH_BYTES: usize = 512 << 10;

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
    /// Commands get an empty standard input. If the reader of their output goes away, the sweep
    /// stops as if by SIGPIPE, keeps its place and counts no item as failed for it.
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
    /// Those of [`Job::run`], and [`Invalid`](ErrorKind::Invalid) if resuming would skip items that
    /// another command line did: see [`Sweep::work_id`].
    pub fn sweep<I>(&self, sweep: Sweep<'_, I>, dispatch: Dispatch) -> Result<Option<Swept>> {
        self.sweep_with(Template::new(&self.encoded_words(), None)?, sweep, dispatch)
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
        let token = token.as_ref().as_encoded_bytes();
        self.sweep_with(Template::new(&self.encoded_words(), Some(token))?, sweep, dispatch)
    }

    fn encoded_words(&self) -> Vec<&[u8]> {
        self.words.iter().map(|word| word.as_encoded_bytes()).collect()
    }

    fn sweep_with<I>(
        &self,
        template: Template<'_>,
        mut sweep: Sweep<'_, I>,
        dispatch: Dispatch,
    ) -> Result<Option<Swept>> {
        check(&template, &sweep, dispatch)?;
        sweep.settings.work.get_or_insert_with(|| template.work_id());
        sweep.settings.retry = sweep.settings.retry.and(Some(Retry::All));
        (sweep.settings.jobs, sweep.settings.is_batch) = (dispatch.at_once, dispatch.is_batch);
        let joins = sweep.settings.joins;
        self.enlist(&mut sweep.precheck.request);
        sweep.open(|guard, mut cycle, _| {
            let parts = null_device()
                .and_then(|null| Ok((null, Supervisor::new(self, guard, Style::Items)?)));
            let (null, supervisor) = parts.inspect_err(|_| guard.withdraw())?;
            let running = Default::default();
            let mut commands =
                Commands { job: self, template, supervisor, dispatch, null, running };
            let exit = match cycle.drive(&mut commands) {
                Ok(()) => {
                    let Progress { done, failed, total, .. } = cycle.progress();
                    let code = if done == total && failed > 0 { SOME_FAILED } else { 0 };
                    let code = cycle.abort_code().unwrap_or(code);
                    cycle.close(Some(code)).map(|()| Exit::Code(code))
                }
                Err(Halt::Told(exit)) => {
                    cycle.stop(SweepState::Interrupted, ending_of(exit, true)).map(|()| exit)
                }
                Err(Halt::Failed(error)) => {
                    let cannot_run = matches!(error.kind(), ErrorKind::CannotRun { .. });
                    _ = cycle.stop(
                        if cannot_run && !joins {
                            SweepState::Failed
                        } else {
                            SweepState::Interrupted
                        },
                        ending_after(&error),
                    );
                    Err(error)
                }
            };
            let exit = exit.map_err(|error| {
                if let ErrorKind::Lost(loss) = error.kind() { stopped(guard, loss) } else { error }
            })?;
            Ok(Swept { progress: cycle.progress(), exit })
        })
    }
}

fn check<I>(template: &Template<'_>, sweep: &Sweep<'_, I>, dispatch: Dispatch) -> Result<()> {
    let mut costs = sweep.keys.iter().map(|key| template.cost(key));
    let mut batches = std::iter::from_fn(|| {
        costs.by_ref().take(sweep.settings.chunk.get()).reduce(usize::saturating_add)
    });
    if dispatch.is_batch && batches.any(|bytes| bytes > MAX_BATCH_BYTES) {
        let fault = "a batch of items is over the limit of 512 KiB for one command";
        return Err(Error::invalid(fault).with_hint(Hint::LargeBatch));
    }
    Err(Error::invalid(if sweep.keys.iter().any(|key| key.contains(&0)) {
        "an item has a NUL byte, which no program can be given"
    } else if dispatch.timeout == Some(Duration::ZERO) {
        "an item timeout of zero would stop every item; give a longer one"
    } else {
        return Ok(());
    }))
}
