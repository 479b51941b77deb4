//! Whether a call resumes the cycle in the journal, begins a new one, or is refused.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::items::ItemList;
use super::journal::{self, Header, Line, Verdict};
use super::settings::{Resume, Settings};
use super::tally::{RetriedCycle, Tally};
use crate::core::{Digest, Note};
use crate::error::{Error, Hint, Result};
use crate::lease::{Guard, Lease};
use crate::os;
use crate::store::{Tail, Write};

/// The cycle that a call is to work on.
pub(super) struct Opening<'a, R> {
    pub header: Header,
    pub tally: Tally<'a, R>,
    pub tail: Tail,
    /// Present if only the failures of that cycle are to be done.
    pub retried: Option<RetriedCycle>,
}

/// A cycle, and what must replace the journal first unless that can be added to as it is.
type Found<'a, R> = (Header, Tally<'a, R>, Option<Vec<u8>>);

/// What a call brings to the journal that it finds.
pub(super) struct Call<'a> {
    pub guard: &'a Guard,
    pub lease: &'a Lease,
    pub keys: &'a ItemList,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl<'a> Call<'a> {
    /// Resumes the unfinished cycle, or begins one. No other worker may be at work.
    pub fn open<R: DeserializeOwned>(&self, journal: &[u8]) -> Result<Opening<'a, R>> {
        let header = journal::header(journal, self.lease.valid_name())?;
        if header.is_none() && !journal.is_empty() {
            self.lease.warn(format_args!(
                "the sweep journal of {} is damaged, so its cycle begins again",
                self.lease.valid_name()
            ));
        }
        let unfinished = header.filter(|it| !it.completed && self.settings.resume != Resume::Never);
        let (mut header, mut tally, mut replacement) = match unfinished {
            Some(unfinished) => self.resume(unfinished, journal)?,
            None => self.begin(),
        };
        tally.board.reclaim(&[]);
        tally.verdict = None;
        if self.settings.joins {
            header.work = header.work.filter(|_| self.settings.work.is_some());
            header.list = Some(self.list_digest());
            let mut signed =
                journal::with_header(header, replacement.as_deref().unwrap_or(journal));
            _ = journal::write(&mut signed, &Line::<()>::Worker(self.guard.fence()));
            replacement = Some(signed);
        }
        let write = replacement.as_deref().map(Write::Journal);
        self.guard.save(write.as_slice(), Some(Note::Sweep(tally.progress)))?;
        let mut tail = Tail::default();
        if let Some(written) = replacement
            && self.settings.joins
        {
            // Only a read tells where a journal ends, and others may have added to it already.
            tail.extend(self.guard.read(|reader| reader.journal_from(0))?);
            tail.news.drain(..written.len().min(tail.news.len()));
        }
        Ok(Opening { header, tally, tail, retried: None })
    }

    /// A hash of the list that is the same whatever its order, which `find` does not keep between hosts.
    pub fn list_digest(&self) -> Uuid {
        let hashes = self.keys.iter().map(|key| Uuid::new_v5(&Uuid::nil(), key).as_u128());
        Uuid::from_u128(hashes.fold(0, u128::wrapping_add))
    }

    fn begin<R: DeserializeOwned>(&self) -> Found<'a, R> {
        self.lease.explain(format_args!("beginning a cycle"));
        let work = self.settings.work.as_ref().map(Digest::new);
        let key = self.settings.schedule.key.as_ref().map(Digest::new);
        let header = Header { boot: Some(os::boot()), work, key, ..Header::new(self.now) };
        (header, Tally::new(self.keys), Some(header.to_line()))
    }

    fn resume<R: DeserializeOwned>(&self, saved: Header, journal: &[u8]) -> Result<Found<'a, R>> {
        let Settings { ref schedule, resume, ref work, .. } = *self.settings;
        if !schedule.is_same_work(saved.key) {
            return Ok(self.begin());
        }
        let boot = saved.boot.unwrap_or_else(os::boot);
        let is_later = || schedule.is_later_period(self.lease, saved.began, boot, self.now);
        let verdict = Verdict::of(journal);
        let has_failed = verdict == Some(Verdict::Failed);
        let mut header = Header { retrying: saved.retrying || has_failed, ..saved };
        // A retry only makes up the period in which its cycle began.
        if header.retrying && (schedule.force || !schedule.is_scheduled() || is_later()) {
            return Ok(self.begin());
        }
        let successes = has_failed.then(|| journal::only_successes(header, journal));
        let journal = successes.as_deref().unwrap_or(journal);
        let tally = Tally::replay(self.keys, journal);

        let new_work = work.as_ref().filter(|work| !saved.work.is_some_and(|it| it.matches(work)));
        if new_work.is_some() && saved.work.is_some() && resume == Resume::SameWork {
            // A new period may bring new arguments, such as a date, with nobody there to be asked.
            if tally.progress.done == 0 || is_later() {
                return Ok(self.begin());
            }
            return Err(Error::invalid(format_args!(
                "a different command left the sweep of {} unfinished, and resuming would skip {} of {} items",
                self.lease.valid_name(),
                tally.progress.done,
                tally.progress.total
            )).with_hint(Hint::OtherCommand));
        }
        header.work = new_work.map(Digest::new).or(saved.work);

        let (done, total) = (tally.progress.done, tally.progress.total);
        self.lease.explain(format_args!("resuming a cycle with {done} of {total} items done"));
        let is_usable = header == saved && verdict.is_none() && journal.ends_with(b"\n");
        let replacement = (!is_usable).then(|| journal::with_header(header, journal));
        Ok((header, tally, replacement))
    }
}
