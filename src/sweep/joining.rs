//! Becoming one of a cycle's workers.
//!
//! Holding the lease as a worker is not enough. The journal may be replaced only while nobody follows
//! it, so a caller does one of three things:
//!
//! - If a holder has signed the journal and the cycle has not ended, it signs too.
//! - If no holder has signed and it is the oldest, it opens the cycle as a lone sweep would. Until it
//!   has signed nobody else can, so it needs no lock.
//! - Otherwise it waits for the oldest to open a cycle, or for the last cycle's workers to leave.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::journal::{self, Header};
use super::opening::{Call, Opening};
use super::tally::Tally;
use crate::core::Holder;
use crate::error::{Error, Result};
use crate::lease::NewsWatch;
use crate::notice::NoticeKind;
use crate::store::{Tail, Write};

/// The bounds of the pause between tries. Such a wait is announced when it reaches the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl<'a> Call<'a> {
    /// Joins the cycle that is under way, or opens one. Returns `None` if that is no longer due.
    pub fn join<R: DeserializeOwned>(
        &self,
        news_watch: &mut NewsWatch<'_>,
        is_due: impl Fn() -> Result<bool>,
    ) -> Result<Option<Opening<'a, R>>> {
        let mut pause = SHORTEST_PAUSE;
        loop {
            news_watch.check()?;
            let next_look = news_watch.watch_others()?;
            let (holders, has_hook) = self.guard.transact(&[], |change, claimant| {
                Ok((
                    change.workers(claimant)?,
                    change.record().holders.iter().any(Holder::is_in_hook),
                ))
            })?;
            let (journal, end) = self.guard.read(|reader| reader.journal_from(0))?;
            let members = journal::members(&journal);
            let live: Vec<_> = holders.iter().filter(|it| members.contains(it)).collect();
            if live.is_empty() && holders.first() == Some(&self.guard.fence()) {
                let is_due = is_due()?;
                if !(is_due && has_hook) {
                    return is_due.then(|| self.open(&journal)).transpose();
                }
            }
            let header = journal::header(&journal, self.lease.valid_name())?;
            if let Some(header) = header.filter(|it| !it.completed && !live.is_empty())
                && let Some(opening) = self.sign(header, (journal, end), &live)?
            {
                return Ok(Some(opening));
            }
            news_watch.sleep(Some(next_look.min(Instant::now() + pause)))?;
            if self.guard.holder().ttl.is_some() {
                self.guard.renew()?;
            }
            if pause < LONGEST_PAUSE && pause * 2 >= LONGEST_PAUSE {
                let name = self.lease.valid_name();
                let notice =
                    format_args!("waiting for other workers of {name} to begin or to leave");
                self.lease.store().tell(NoticeKind::Waiting, notice);
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Signs the journal, unless its cycle has ended or all its `live` members have left.
    fn sign<R: DeserializeOwned>(
        &self,
        header: Header,
        journal: (Vec<u8>, u64),
        live: &[&u64],
    ) -> Result<Option<Opening<'a, R>>> {
        if journal::Verdict::of(&journal.0).is_some() {
            return Ok(None);
        }
        self.check_likeness(header)?;
        let (own, mut tally, mut tail) =
            (self.guard.fence(), Tally::new(self.keys), Tail::default());
        tail.extend(journal);
        tally.follow(&mut tail.news, own);
        let tail = RefCell::new(tail);
        let is_current = |holders: Vec<u64>| live.iter().any(|member| holders.contains(member));
        let signed = self.guard.transact(&[Write::AppendJournal(&tail)], |change, claimant| {
            change.check_on_workers(claimant)?;
            let tail = &mut *tail.borrow_mut();
            tally.follow(&mut tail.news, own);
            if !is_current(change.workers(claimant)?) || tally.has_ended() {
                return Ok(false);
            }
            tail.reply.clear();
            journal::sign(tail, own);
            change.save(claimant, None).map(|()| true)
        });
        // The store cannot read on in a journal that the last member has replaced.
        if signed.is_err()
            && !is_current(self.guard.transact(&[], |it, claimant| it.workers(claimant))?)
        {
            return Ok(None);
        }
        Ok(signed?.then(|| {
            let (done, total) = (tally.progress.done, tally.progress.total);
            self.lease.explain(format_args!("joining a cycle with {done} of {total} items done"));
            Opening { header, tally, tail: tail.into_inner(), retried: None }
        }))
    }

    fn check_likeness(&self, header: Header) -> Result<()> {
        let is_same_work = match (header.work, &self.settings.work) {
            (Some(digest), Some(work)) => digest.matches(work),
            (digest, work) => digest.is_none() && work.is_none(),
        };
        let difference = if !is_same_work {
            "command"
        } else if !self.settings.schedule.is_same_work(header.key) {
            "key"
        } else if header.list != Some(self.list_digest()) {
            "list of items"
        } else {
            return Ok(());
        };
        Err(Error::invalid(format_args!(
            "cannot join the sweep of {}: its workers have a different {difference}",
            self.lease.valid_name()
        )))
    }
}
