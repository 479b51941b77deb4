//! How a sweep's worker hears of the other workers, and of a cancellation.

use std::time::{Duration, Instant};

use super::cancel::{Cancel, ringing};
use super::guard::Guard;
use super::stopping::Stopping;
use crate::core::{Token, just_after};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Inbox, Source};
use crate::store::{RECHECK, SOON, Wakeups};

/// The most workers that one watches. It finds the others' deaths by looking from time to time.
const WATCHED: usize = 16;

/// All that may end a worker's sleep, besides its own items.
pub(crate) struct NewsWatch<'a> {
    guard: &'a Guard,
    cancel: Option<Cancel>,
    /// Its name among those whom the cancellation wakes.
    id: Token,
    inbox: Option<Inbox>,
    wakeups: Wakeups,
    stopping: Stopping,
}

impl<'a> NewsWatch<'a> {
    pub fn new(guard: &'a Guard) -> Result<Self> {
        let (cancel, id) = (guard.claims().main.limits.cancel.clone(), Token::new_v4());
        let (wakeups, stopping) = Default::default();
        let mut news_watch =
            Self { guard, cancel: cancel.clone(), id, inbox: None, wakeups, stopping };
        if let Some(cancel) = cancel {
            cancel.wake_through(id, Some(ringing(news_watch.inbox()?)));
        }
        Ok(news_watch)
    }

    /// What another thread uses to wake the worker.
    pub fn inbox(&mut self) -> Result<&Inbox> {
        let inbox = self.inbox.take().map_or_else(Inbox::private, Ok);
        Ok(self.inbox.insert(inbox.map_err(|cause| Error::os("wait for the items", cause))?))
    }

    /// Fails once the request has been cancelled.
    pub fn check(&self) -> Result<()> {
        if !self.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            return Ok(());
        }
        let name = self.guard.lease().valid_name();
        Err(Error::new(ErrorKind::Cancelled, format_args!("the sweep of {name} was cancelled")))
    }

    /// Clears away the workers that are dead or past their TTL, and watches the rest. Returns when
    /// to look again if nothing wakes the caller.
    pub fn watch_others(&mut self) -> Result<Instant> {
        let (others, to_terminate, now) = self.guard.transact(&[], |change, claimant| {
            let to_terminate = self.stopping.write_down(change);
            Ok((change.check_on_workers(claimant)?, to_terminate, change.now()))
        })?;
        self.stopping.committed(&to_terminate, &now);
        let deadlines = others.iter().filter_map(|worker| worker.next_deadline(&now));
        self.wakeups = Wakeups::after(just_after(deadlines.fold(RECHECK, Duration::min)));
        let mut claims = self.guard.claims();
        let session = claims.main.reader()?.session;
        for job in others.iter().filter(|worker| worker.stop().is_some()) {
            self.stopping.advance(self.guard.lease(), session, job, &now, &mut self.wakeups);
        }
        self.wakeups.add(session.watch(&others[..others.len().min(WATCHED)], &[]));
        if others.len() > WATCHED {
            self.wakeups.within(SOON * (others.len() / WATCHED) as u32);
        }
        Ok(self.wakeups.due.unwrap_or_else(Instant::now))
    }

    /// What to sleep on, besides the guard's inboxes.
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        self.inbox.iter().map(Inbox::source).chain(self.wakeups.sources())
    }

    /// Takes in whatever has made its sources ready.
    pub fn listen(&mut self) {
        self.wakeups.listen(self.inbox.as_ref().and_then(Inbox::take));
    }

    /// Sleeps until there is news or `until`, for a worker that has no supervisor to sleep in.
    pub fn sleep(&mut self, until: Option<Instant>) -> Result<()> {
        let inboxes = self.guard.inboxes();
        let slept = os::wait(inboxes.iter().map(Inbox::source).chain(self.sources()), until);
        self.guard.listen();
        self.listen();
        slept.map(drop).map_err(|cause| Error::os("wait for the items", cause))
    }
}

impl Drop for NewsWatch<'_> {
    fn drop(&mut self) {
        if let Some(cancel) = &self.cancel {
            cancel.wake_through(self.id, None);
        }
    }
}
