//! Whether a call resumes the cycle in the journal, begins a new one, or is refused.

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::journal::{self, Header};
use super::tally::Tally;
use super::{ItemList, Resume, Settings};
use crate::core::Digest;
use crate::error::{Error, Hint, Result};
use crate::lease::Lease;
use crate::os;

/// The cycle that a call is to work on.
pub(super) struct Opening<R> {
    pub header: Header,
    pub tally: Tally<R>,
    /// What must replace the journal first, unless it can be added to as it is.
    pub replacement: Option<Vec<u8>>,
}

/// What a call brings to the journal that it finds.
pub(super) struct Call<'a> {
    pub lease: &'a Lease,
    pub keys: &'a ItemList,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl Call<'_> {
    pub fn open<R: DeserializeOwned>(&self, journal: &[u8]) -> Result<Opening<R>> {
        let header = journal::header(journal, self.lease.key())?;
        if header.is_none() && !journal.is_empty() {
            self.lease.warn(format_args!(
                "the sweep journal of {} is damaged, so its cycle begins again",
                self.lease.key()
            ));
        }
        match header.filter(|header| !header.completed && self.settings.resume != Resume::Never) {
            Some(unfinished) => self.resume(unfinished, journal),
            None => Ok(self.begin()),
        }
    }

    fn begin<R: DeserializeOwned>(&self) -> Opening<R> {
        self.lease.explain(format_args!("beginning a cycle"));
        let work = self.settings.work.as_ref().map(Digest::new);
        let key = self.settings.schedule.key.as_ref().map(Digest::new);
        let header = Header { key, ..Header::new(self.now, os::boot(), work) };
        Opening { header, tally: Tally::new(self.keys), replacement: Some(header.to_line()) }
    }

    fn resume<R: DeserializeOwned>(&self, saved: Header, journal: &[u8]) -> Result<Opening<R>> {
        let Settings { ref schedule, resume, ref work, .. } = *self.settings;
        if !schedule.accepts_key(saved.key) {
            return Ok(self.begin());
        }
        let boot = saved.boot.unwrap_or_else(os::boot);
        let is_later = || schedule.is_later_period(self.lease, saved.began, boot, self.now);
        let has_failed = journal::ends_in_failure(journal);
        let mut header = Header { retrying: saved.retrying || has_failed, ..saved };
        // A retry only makes up the period in which its cycle began.
        if header.retrying && (schedule.force || !schedule.is_set() || is_later()) {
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
                self.lease.key(),
                tally.progress.done,
                tally.progress.total
            )).with_hint(Hint::OtherCommand));
        }
        header.work = new_work.map(Digest::new).or(saved.work);

        let (done, total) = (tally.progress.done, tally.progress.total);
        self.lease.explain(format_args!("resuming a cycle with {done} of {total} items done"));
        let is_usable = header == saved && !has_failed && journal.ends_with(b"\n");
        let replacement = (!is_usable).then(|| journal::with_header(header, journal));
        Ok(Opening { header, tally, replacement })
    }
}
