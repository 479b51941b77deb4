//! Sweeps whose items are tokio tasks. The cycle is driven as in any other, on a thread of its own.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::closures::conclude;
use super::report::Results;
use super::threads::{Delegate, Ticket};
use super::{ItemList, Report, Settings, Sweep};
use crate::core::{ClaimRef, Progress};
use crate::error::{Error, Result, RunError};
use crate::lease::{Cancel, ThreadClaims};
use crate::once::Precheck;

/// What the cycle's thread tells the caller's task.
enum Message<R> {
    /// With the claims that the item runs under.
    Start(Ticket<R>, Arc<[ClaimRef]>),
    Progress(Progress),
    End(thread::Result<Result<Option<Results<R>>>>),
}

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<I: Clone> Sweep<'_, I> {
    /// [`Sweep::run`] with `jobs` items running at once, each as a task of the caller's runtime. 0
    /// counts as 1. The store is used from a thread of the sweep's own, so no task waits on it.
    ///
    /// Dropping the future aborts the items in flight. The lease is released once they are gone, and
    /// the next call resumes with them.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("numbers")?;
    /// let report = lease.sweep(["1", "2"]).run_async(2, |text| async move { text.parse::<u32>() }).await?;
    /// assert_eq!(report.map(|report| report.successes().count()), Some(2));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::ErrorKind::Invalid) after [`Sweep::on_progress`], whose observer could not
    /// move between threads with the future. Use [`Sweep::run_async_with_progress`].
    ///
    /// # Panics
    ///
    /// If an item does, once the others in flight have ended.
    pub fn run_async<R, F, Work, Item>(
        self,
        jobs: usize,
        work: Work,
    ) -> impl Future<Output = Result<Option<Report<I, R>>>> + use<I, R, F, Work, Item>
    where
        R: Serialize + DeserializeOwned + Send + 'static,
        F: Display,
        Work: FnMut(I) -> Item,
        Item: Future<Output = Result<R, F>> + Send + 'static,
    {
        self.run_async_with_progress(jobs, work, |_: &Progress| {})
    }

    /// [`Sweep::run_async`] with an `observer`, as [`Sweep::on_progress`] has.
    pub fn run_async_with_progress<R, F, Work, Item, Observer>(
        self,
        jobs: usize,
        mut work: Work,
        mut observer: Observer,
    ) -> impl Future<Output = Result<Option<Report<I, R>>>> + use<I, R, F, Work, Item, Observer>
    where
        R: Serialize + DeserializeOwned + Send + 'static,
        F: Display,
        Work: FnMut(I) -> Item,
        Item: Future<Output = Result<R, F>> + Send + 'static,
        Observer: FnMut(&Progress),
    {
        let is_observed = self.observer.is_some();
        let Self { mut precheck, items, keys, mut settings, .. } = self;
        settings.jobs = NonZeroUsize::new(jobs).unwrap_or(NonZeroUsize::MIN);
        async move {
            if is_observed {
                let fault = "an async sweep takes its observer through run_async_with_progress";
                return Err(Error::invalid(fault));
            }
            let cancel = CancelOnDrop(precheck.request.cancel.take().unwrap_or_default().child());
            precheck.request = precheck.request.cancel_on(&cancel.0);
            let (sender, mut messages) = unbounded_channel();
            let claims = ThreadClaims::here();
            let driver = move || {
                let _claims = ThreadClaims::enter(&claims);
                let drive = AssertUnwindSafe(|| drive(precheck, keys, settings, &sender));
                let ended = catch_unwind(drive);
                _ = sender.send(Message::End(ended));
            };
            let thread = thread::Builder::new().name("tenure-sweep".into()).spawn(driver);
            thread.map_err(|cause| Error::os("start a thread", cause))?;
            let (mut tasks, mut ended, mut panic) = (JoinSet::new(), Ok(None), None);
            let panic_of =
                |task: Result<(), tokio::task::JoinError>| task.err()?.try_into_panic().ok();
            while let Some(message) = messages.recv().await {
                match message {
                    Message::Start(ticket, claims) => {
                        let item = work(items[ticket.index].clone());
                        tasks.spawn(async move {
                            let result = ThreadClaims::enter_async(&claims, item).await;
                            ticket.finish(result);
                        });
                    }
                    Message::Progress(progress) => observer(&progress),
                    Message::End(end) => ended = end.unwrap_or_else(|panic| resume_unwind(panic)),
                }
                panic = panic.or(tasks.try_join_next().and_then(panic_of));
            }
            while let Some(task) = tasks.join_next().await {
                panic = panic.or(panic_of(task));
            }
            let ended = panic.map_or(ended, |panic| resume_unwind(panic))?;
            Ok(ended.map(|results| Report::new(items, results)))
        }
    }
}

fn drive<R: Serialize + DeserializeOwned>(
    precheck: Precheck,
    keys: ItemList,
    settings: Settings,
    caller: &UnboundedSender<Message<R>>,
) -> Result<Option<Results<R>>> {
    let sweep = Sweep::<()> { precheck, items: Vec::new(), keys, settings, observer: None };
    let mut sweep = sweep.on_progress(|progress| _ = caller.send(Message::Progress(*progress)));
    let swept = sweep.open(|guard, mut cycle, _| {
        let claims: Arc<[_]> = ThreadClaims::of(guard).during(ThreadClaims::here).into();
        let driven = cycle.drive(&mut Delegate::new(|ticket, _| {
            _ = caller.send(Message::Start(ticket, Arc::clone(&claims)));
            Ok(())
        }));
        conclude(cycle, driven)
    });
    swept.map_err(|RunError::Lease(error)| error)
}
