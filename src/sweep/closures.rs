//! Sweeps whose work is a closure.

use std::convert::Infallible;
use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::report::Results;
use super::{Cycle, Report, Sweep, Worker};
use crate::core::{Outcome, SweepState};
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::lease::{Guard, ThreadClaims};

/// Runs each item, or batch, to its end on the caller's thread.
struct Inline<F>(F);

impl<R, E, F> Worker<R> for Inline<F>
where
    R: Serialize + DeserializeOwned,
    F: FnMut(&mut Cycle<'_, R>, &[usize]) -> Result<(), RunError<E>>,
{
    type Halt = RunError<E>;

    fn start(&mut self, cycle: &mut Cycle<'_, R>, items: Vec<usize>) -> Result<(), Self::Halt> {
        self.0(cycle, &items).inspect_err(|_| {
            cycle.blame(&items);
            cycle.abort(None);
        })
    }
}

/// Ends the claim of a worker that has been driven.
pub(super) fn conclude<R: Serialize + DeserializeOwned, E>(
    mut cycle: Cycle<'_, R>,
    driven: Result<(), RunError<E>>,
) -> Result<Results<R>, RunError<E>> {
    let Err(halt) = driven else {
        cycle.close(None)?;
        return Ok((cycle.progress(), cycle.into_results()));
    };
    let (state, outcome) = match &halt {
        RunError::Lease(error) if error.kind() == ErrorKind::Cancelled => {
            (SweepState::Interrupted, Outcome::Paused)
        }
        RunError::Lease(error) if error.kind() != ErrorKind::Invalid => {
            (SweepState::Interrupted, Outcome::Failed)
        }
        _ => (SweepState::Failed, Outcome::Failed),
    };
    _ = cycle.stop(state, outcome.into());
    Err(halt)
}

impl<I> Sweep<'_, I> {
    /// Calls `work` on each item that is not done yet. An error counts that item as failed, with the
    /// error as its reason, and the rest go on. Returns `None` if no cycle is due. Otherwise see
    /// [`Report::progress`], whose state is `Failed` if more items failed than are allowed to.
    ///
    /// # Errors
    ///
    /// [`Lost`](ErrorKind::Lost) ends the sweep at the next item, with nothing more written.
    /// [`Cancelled`](ErrorKind::Cancelled) ends it there too, and the next call resumes.
    pub fn run<R, F>(self, mut work: impl FnMut(&I) -> Result<R, F>) -> Result<Option<Report<I, R>>>
    where
        R: Serialize + DeserializeOwned,
        F: Display,
    {
        let swept = self.run_with::<R, Infallible>(|cycle, items, chunk| {
            for &index in chunk {
                cycle.finish(index, work(&items[index]).map_err(|reason| format!("{reason:#}")));
            }
            Ok(())
        });
        swept.map_err(|RunError::Lease(error)| error)
    }

    /// Calls `work` on each chunk, for one result for each of its items in order. An error for the
    /// chunk as a whole fails the cycle, which the next call resumes at that chunk. Returns `None` if
    /// no cycle is due.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("squares")?;
    /// let mut sizes = Vec::new();
    /// lease.sweep(1..=17).run_chunks(|chunk| {
    ///     sizes.push(chunk.len());
    ///     Ok::<_, std::io::Error>(chunk.iter().map(|n| Ok::<u32, String>(*n * *n)).collect())
    /// })?;
    /// assert_eq!(sizes, [8, 8, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_chunks<R, F, E>(
        mut self,
        mut work: impl FnMut(&[&I]) -> Result<Vec<Result<R, F>>, E>,
    ) -> Result<Option<Report<I, R>>, RunError<E>>
    where
        R: Serialize + DeserializeOwned,
        F: Display,
    {
        self.settings.is_batch = true;
        self.run_with(|cycle, items, chunk| {
            let results = work(&chunk.iter().map(|index| &items[*index]).collect::<Vec<_>>())
                .map_err(RunError::Work)?;
            if results.len() != chunk.len() {
                let (given, wanted) = (results.len(), chunk.len());
                return Err(Error::invalid(format_args!(
                    "a chunk of {wanted} items gave {given} results; return one for each item"
                ))
                .into());
            }
            chunk.iter().zip(results).for_each(|(index, result)| {
                cycle.finish(*index, result.map_err(|reason| format!("{reason:#}")))
            });
            Ok(())
        })
    }

    fn run_with<R: Serialize + DeserializeOwned, E>(
        mut self,
        mut work: impl FnMut(&mut Cycle<'_, R>, &[I], &[usize]) -> Result<(), RunError<E>>,
    ) -> Result<Option<Report<I, R>>, RunError<E>> {
        let swept = self.open(|guard: &Guard, mut cycle, items| {
            let mut worker =
                Inline(|cycle: &mut Cycle<'_, R>, chunk: &[usize]| work(cycle, items, chunk));
            let driven = ThreadClaims::of(guard).during(|| cycle.drive(&mut worker));
            conclude(cycle, driven)
        })?;
        Ok(swept.map(|results| Report::new(self.items, results)))
    }
}
