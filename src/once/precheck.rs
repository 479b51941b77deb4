//! The way in to every recipe: look, take the lease, look again.

use std::time::Duration;

use jiff::Timestamp;

use super::schedule::{Schedule, local_time};
use crate::core::{Mode, Outcome, Purpose, backoff, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Guard, Lease, Request};
use crate::notice::NoticeKind;
use crate::os;

/// The way in to every recipe.
#[derive(Clone, Debug)]
pub(crate) struct Precheck {
    pub request: Request,
    pub schedule: Schedule,
    /// A caller that waited while the work failed takes that failure for its own.
    pub shares_failure: bool,
}

pub(crate) enum Entry<T> {
    /// A look found the work done.
    Done(T),
    /// The work is the caller's to do.
    Turn(Guard),
}

/// Sees whether the work is done. It is given the guard on the second look.
pub(crate) trait Look<T>: FnMut(Option<&Guard>) -> Result<Option<T>> {}

impl<T, F: FnMut(Option<&Guard>) -> Result<Option<T>>> Look<T> for F {}

impl Precheck {
    pub fn new(request: Request, shares_failure: bool) -> Self {
        Self { request, schedule: Schedule::default(), shares_failure }
    }

    pub fn lease(&self) -> &Lease {
        &self.request.lease
    }

    pub fn enter<T>(&self, mut look: impl Look<T>) -> Result<Entry<T>> {
        if let Some(done) = self.look_first(&mut look)? {
            return Ok(Entry::Done(done));
        }
        if let Some(naps) = self.splay() {
            naps.for_each(std::thread::sleep);
            if let Some(done) = look(None)? {
                return Ok(Entry::Done(done));
            }
        }
        self.look_again(self.scheduled_request().acquire()?.expecting_an_ending(), look)
    }

    /// [`Precheck::enter`] for a tokio task, up to the grant: a turn still needs its
    /// [`Precheck::look_again`]. Its guard leaves no trace if it is dropped.
    #[cfg(feature = "tokio")]
    pub async fn approach<T: Send + 'static>(
        &self,
        look: impl Look<T> + Clone + Send + Sync + 'static,
    ) -> Result<Entry<T>> {
        let look_first = || {
            let (precheck, mut look) = (self.clone(), look.clone());
            crate::lease::off_workers(move || precheck.look_first(&mut look))
        };
        if let Some(done) = look_first().await?? {
            return Ok(Entry::Done(done));
        }
        if let Some(naps) = self.splay() {
            for nap in naps {
                tokio::time::sleep(nap).await;
            }
            if let Some(done) = look_first().await?? {
                return Ok(Entry::Done(done));
            }
        }
        Ok(Entry::Turn(self.scheduled_request().acquire_async().await?.unused()))
    }

    fn look_first<T>(&self, look: &mut impl Look<T>) -> Result<Option<T>> {
        self.request.check()?;
        self.schedule.check()?;
        look(None)
    }

    /// The sleeps that a splay asks for, if any. Someone else may do the work during them.
    fn splay(&self) -> Option<impl Iterator<Item = Duration> + use<>> {
        let delay = Some(self.schedule.delay(self.lease().key())).filter(|it| !it.is_zero())?;
        let end = os::now().wall.checked_add(delay).unwrap_or(Timestamp::MAX);
        let until = local_time(end, delay);
        let store = self.lease().store();
        store.tell(NoticeKind::NotDue, format_args!("waiting until {until} for the splay"));
        Some(self.request.naps(delay))
    }

    pub fn scheduled_request(&self) -> Request {
        let mut request = self.request.clone();
        if self.schedule.is_set() {
            request.purpose = Purpose::Scheduled;
        }
        // A reader says nothing of how the lease's work is called for.
        if self.schedule.is_set() || request.mode != Mode::Shared {
            request.terms = Some(self.schedule.terms());
        }
        request
    }

    pub fn look_again<T>(&self, guard: Guard, mut look: impl Look<T>) -> Result<Entry<T>> {
        let settled = look(Some(&guard)).transpose().or_else(|| self.refusal(&guard).map(Err));
        let Some(settled) = settled else { return Ok(Entry::Turn(guard)) };
        guard.withdraw();
        settled.map(Entry::Done)
    }

    /// Why the last run's failure keeps this caller from trying.
    pub fn refusal(&self, guard: &Guard) -> Option<Error> {
        let (claim, name) = (guard.background(), self.lease().key());
        let last = claim.previous.as_ref().filter(|_| !self.schedule.force)?;
        let code =
            || last.exit_code.map_or(String::new(), |code| format!(" with exit code {code}"));
        let saw_it_fail = claim.waited_for(last.fence) && last.outcome == Outcome::Failed;
        let attempt = || guard.read(|reader| Ok(reader.record()?.record.account.attempt));
        let is_own = |attempt| self.schedule.was_attempted_by(last.fence, attempt);
        if self.shares_failure && saw_it_fail && attempt().is_ok_and(is_own) {
            let message = format!(
                "the run of {name} that this call waited for failed{}; a new call will try again",
                code()
            );
            return Some(Error::new(
                ErrorKind::LeaderFailed { exit_code: last.exit_code },
                message,
            ));
        }
        let left =
            format_duration(backoff(last, self.schedule.retry_after?, guard.holder().since)?);
        let message = format!(
            "not retrying {name} for another {left}: its last run ended as {}{}",
            last.outcome,
            code()
        );
        Some(Error::new(ErrorKind::BackingOff, message))
    }
}
