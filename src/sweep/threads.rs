//! Sweeps whose items run side by side, away from the thread that drives the cycle.

use std::convert::Infallible;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::closures::conclude;
use super::{Cycle, Report, Sweep, Worker};
use crate::core::Wake;
use crate::error::{Error, ErrorKind, Result, RunError};
use crate::lease::ThreadClaims;
use crate::os::{self, Inbox};

enum Fate<R> {
    Ended(Result<R, String>),
    Panicked,
    Dropped,
}

/// An item that has been taken. The cycle hears what became of it when this is dropped.
pub(super) struct Ticket<R> {
    pub index: usize,
    fate: Fate<R>,
    fates: Sender<(usize, Fate<R>)>,
    inbox: Inbox,
}

impl<R> Ticket<R> {
    pub fn finish(mut self, result: Result<R, impl Display>) {
        self.fate = Fate::Ended(result.map_err(|reason| format!("{reason:#}")));
    }
}

impl<R> Drop for Ticket<R> {
    fn drop(&mut self) {
        let fate = std::mem::replace(&mut self.fate, Fate::Dropped);
        let fate = if thread::panicking() { Fate::Panicked } else { fate };
        _ = self.fates.send((self.index, fate));
        self.inbox.wake(Wake::Now);
    }
}

/// Gives each item's ticket to `hand_over`, with the number of items that are then running.
pub(super) struct Delegate<R, F> {
    hand_over: F,
    running: usize,
    sender: Sender<(usize, Fate<R>)>,
    fates: Receiver<(usize, Fate<R>)>,
}

impl<R, F: FnMut(Ticket<R>, usize) -> Result<()>> Delegate<R, F> {
    pub fn new(hand_over: F) -> Self {
        let (sender, fates) = mpsc::channel();
        Self { hand_over, running: 0, sender, fates }
    }
}

impl<R, F> Worker<R> for Delegate<R, F>
where
    R: Serialize + DeserializeOwned,
    F: FnMut(Ticket<R>, usize) -> Result<()>,
{
    type Halt = RunError<Infallible>;

    fn start(&mut self, cycle: &mut Cycle<'_, R>, items: Vec<usize>) -> Result<(), Self::Halt> {
        let inbox = cycle.news_watch.inbox().cloned().inspect_err(|_| cycle.excuse(&items))?;
        let ticket =
            Ticket { index: items[0], fate: Fate::Dropped, fates: self.sender.clone(), inbox };
        self.running += 1;
        Ok((self.hand_over)(ticket, self.running)?)
    }

    fn running(&self) -> usize {
        self.running
    }

    fn wait(&mut self, cycle: &mut Cycle<'_, R>, until: Option<Instant>) -> Result<(), Self::Halt> {
        let mut waited = cycle.news_watch.sleep(until);
        for (index, fate) in self.fates.try_iter() {
            self.running -= 1;
            match fate {
                Fate::Ended(result) => cycle.finish(index, result),
                Fate::Panicked => {
                    cycle.blame(&[index]);
                    waited = Err(Error::new(ErrorKind::Io, "an item of the sweep panicked"));
                }
                Fate::Dropped => {
                    cycle.excuse(&[index]);
                    waited = Err(Error::new(ErrorKind::Cancelled, "an item's task was dropped"));
                }
            }
        }
        Ok(waited?)
    }
}

impl<I: Sync> Sweep<'_, I> {
    /// [`Sweep::run`] with `jobs` items running at once, each on a thread. 0 counts as 1.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("numbers")?;
    /// let report = lease.sweep(["1", "2", "3"]).run_parallel(2, |text| text.parse::<u32>())?;
    /// assert_eq!(report.map(|report| report.successes().count()), Some(3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If `work` does, once the other items in flight have ended.
    pub fn run_parallel<R, F>(
        mut self,
        jobs: usize,
        work: impl Fn(&I) -> Result<R, F> + Sync,
    ) -> Result<Option<Report<I, R>>>
    where
        R: Serialize + DeserializeOwned + Send,
        F: Display,
    {
        self.settings.jobs = NonZeroUsize::new(jobs).unwrap_or(NonZeroUsize::MIN);
        let swept = self.open(|guard, mut cycle, items| {
            let (queue, tickets) = mpsc::channel::<Ticket<R>>();
            let tickets = Mutex::new(tickets);
            let claims = ThreadClaims::of(guard).during(ThreadClaims::here);
            let serve = || {
                let _claims = ThreadClaims::enter(&claims);
                for ticket in std::iter::from_fn(|| os::lock(&tickets).recv().ok()) {
                    let result = work(&items[ticket.index]);
                    ticket.finish(result);
                }
            };
            let driven = thread::scope(|scope| {
                let mut threads = Vec::new();
                let driven = cycle.drive(&mut Delegate::new(|ticket, running| {
                    if threads.len() < running {
                        let thread = thread::Builder::new().spawn_scoped(scope, serve);
                        threads.push(thread.map_err(|cause| Error::os("start a thread", cause))?);
                    }
                    _ = queue.send(ticket);
                    Ok(())
                }));
                drop(queue);
                let panics: Vec<_> = threads.into_iter().filter_map(|it| it.join().err()).collect();
                panics.into_iter().next().map_or(driven, |panic| std::panic::resume_unwind(panic))
            });
            conclude(cycle, driven)
        });
        let swept = swept.map_err(|RunError::Lease(error)| error)?;
        Ok(swept.map(|results| Report::new(self.items, results)))
    }
}
