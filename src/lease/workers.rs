//! Keeping what may block off tokio's workers.

use std::sync::mpsc;

use super::chain::ThreadClaims;
use super::parting;
use crate::error::Result;
use crate::path::unblock;

/// Starts a step that may wait on a disk or a server, while other tasks go on. It runs under the
/// caller's claims, and to its end even if the future is dropped.
pub(crate) fn off_workers<T: Send + 'static>(
    step: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let (claims, step) = (ThreadClaims::here(), MayBlock::new(step));
    unblock(move || {
        ThreadClaims::enter(&claims).during(|| parting::blocking(|| step.into_inner()()))
    })
}

/// Something that may block when it is dropped. A runtime that has shut down drops a new step while it
/// has its threads locked, so a guard in the step must not ask for another.
pub(crate) struct MayBlock<T>(Option<T>);

impl<T> MayBlock<T> {
    pub fn new(owned: T) -> Self {
        Self(Some(owned))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("only this and dropping take it")
    }
}

impl<T> Drop for MayBlock<T> {
    fn drop(&mut self) {
        parting::blocking(|| self.0 = None);
    }
}

/// [`off_workers`] for a step that needs the caller's own closure, which cannot leave the task. The
/// step is given a function that asks `answer`, and that gives `None` once this future is dropped.
pub(crate) async fn consulting<Q: Send + 'static, A: Send + 'static, T: Send + 'static, F>(
    step: impl FnOnce(&dyn Fn(Q) -> Option<A>) -> T + Send + 'static,
    mut answer: impl FnMut(Q) -> F,
) -> Result<T>
where
    F: Future<Output = A>,
{
    let (asker, mut questions) = tokio::sync::mpsc::unbounded_channel();
    let ask = move |question| {
        let (reply, answer) = mpsc::channel();
        asker.send((question, reply)).ok()?;
        answer.recv().ok()
    };
    let running = off_workers(move || step(&ask));
    while let Some((question, reply)) = questions.recv().await {
        _ = reply.send(answer(question).await);
    }
    running.await
}
