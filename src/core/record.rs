//! The record of one lease, and its JSON form.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::holder::is_default;
use super::{
    Attempt, Disabled, FORMAT_VERSION, Holder, Ledger, Name, Progress, Purpose, Queued, Results,
    RunEntry, Success, SweepState, Terms, Unreadable, Unreported, stored_holders,
};

pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;

/// The most holders and waiters, together, that a lease takes.
pub(crate) const MAX_PARTICIPANTS: usize = 10_000;

/// Fences stay below this, so that a JSON reader that uses doubles gets them exactly.
const FENCE_LIMIT: u64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u64,
    pub name: Name,
    /// The last fence granted.
    pub fence: u64,
    /// In the order granted. Their number never exceeds the capacity of any of their modes.
    #[serde(with = "stored_holders")]
    pub holders: Vec<Holder>,
    /// It is stored among the holders.
    #[serde(skip)]
    pub disabled: Option<Disabled>,
    /// How its work was last called for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
    /// An earlier record was lost while someone was at work, so `holders` may be incomplete.
    #[serde(rename = "unlisted", default, skip_serializing_if = "is_default")]
    pub is_incomplete: bool,
    /// The last grant asked for the lease to be removed once everyone has left.
    #[serde(rename = "ephemeral", default, skip_serializing_if = "is_default")]
    pub is_ephemeral: bool,
    /// Callers turned away since the last grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub busy_skips: u64,
    /// How many runs have finished.
    #[serde(default)]
    pub runs: u64,
    /// How the lease's own jobs have gone, scheduled or not.
    #[serde(flatten)]
    pub jobs: Results,
    /// How its scheduled jobs have gone, if it has had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<Results>,
    /// The last run, if that only held the lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_hold: Option<RunEntry>,
    /// When the value last saved under this lease was obtained. The value itself is never here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_obtained: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_expires: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Progress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// Runs that the next job's failure hook is to be told of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreported: Vec<Unreported>,
    /// In the order that they will be served.
    pub waiters: Vec<Queued>,
}

impl Record {
    pub fn new(name: Name) -> Self {
        Self {
            version: FORMAT_VERSION,
            name,
            fence: 0,
            holders: Vec::new(),
            disabled: None,
            terms: None,
            is_incomplete: false,
            is_ephemeral: false,
            busy_skips: 0,
            runs: 0,
            jobs: Results::default(),
            scheduled: None,
            last_hold: None,
            value_obtained: None,
            value_expires: None,
            sweep: None,
            attempt: None,
            unreported: Vec::new(),
            waiters: Vec::new(),
        }
    }

    /// Whether nobody holds the lease, listed or not.
    pub fn is_vacant(&self) -> bool {
        self.holders.is_empty() && !self.is_incomplete
    }

    /// Whether nobody new may come in, however much room there is.
    pub(super) fn is_closed(&self) -> bool {
        self.is_incomplete || self.disabled.is_some()
    }

    /// Whether removing the lease would lose a schedule, a key, unfinished work or a disable.
    pub fn remembers_something(&self, ledger: &Ledger) -> bool {
        self.disabled.is_some()
            || self.kept_terms(ledger).is_some_and(Terms::is_scheduled)
            || self.scheduled.is_some()
            || ledger.last.is_some()
            || ledger.unfinished.is_some()
            || self
                .sweep
                .is_some_and(|sweep| sweep.state != SweepState::Completed || sweep.failed > 0)
    }

    /// The terms that the work was last called on, by a caller with a schedule if there has been one.
    pub fn kept_terms<'a>(&'a self, ledger: &'a Ledger) -> Option<&'a Terms> {
        let own = self.terms.as_ref();
        own.filter(|terms| terms.is_scheduled()).or(ledger.terms.as_ref()).or(own)
    }

    /// Whether the participant `token` is a holder.
    pub fn is_held_by(&self, token: super::Token) -> bool {
        self.holders.iter().any(|holder| holder.token() == Some(token))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(Unreadable::Damaged(format!(
                "it is over the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }
        let mut record = Unreadable::check(bytes.trim_ascii_end(), |record: &Self| record.version)?;
        record.disabled = stored_holders::take_disable(&mut record.holders);
        if record.fence >= FENCE_LIMIT - 1 {
            return Err(Unreadable::Damaged("its fence is out of range".into()));
        }
        if record.holders.len() + record.waiters.len() > MAX_PARTICIPANTS {
            let fault = format!("it is over the limit of {MAX_PARTICIPANTS} holders and waiters");
            return Err(Unreadable::Damaged(fault));
        }
        Ok(record)
    }

    /// Replaces the contents of `bytes` with this record.
    pub fn write(&self, bytes: &mut Vec<u8>) -> crate::Result<()> {
        bytes.clear();
        let mut stored = Cow::Borrowed(self);
        if let Some(disabled) = &self.disabled {
            stored.to_mut().holders.push(stored_holders::claim_for(disabled));
        }
        // Writing to a vector cannot fail, and neither can any field's serializer.
        _ = serde_json::to_writer(&mut *bytes, &stored);
        bytes.push(b'\n');
        if bytes.len() > MAX_RECORD_BYTES {
            let (name, limit) = (&self.name, MAX_RECORD_BYTES >> 20);
            return Err(crate::Error::invalid(format_args!(
                "the record of {name} would pass its limit of {limit} MiB; use fewer holders and waiters"
            )));
        }
        Ok(())
    }

    /// Whether a claim or a disable would outlast a power cut, because no process keeps it.
    pub fn has_detached(&self) -> bool {
        self.disabled.is_some() || self.holders.iter().any(|holder| holder.token().is_none())
    }

    /// Has a new record's fences start above those of any lease that the store has forgotten.
    pub fn start_above(&mut self, floor: u64) {
        self.fence = if floor < FENCE_LIMIT / 2 { floor } else { 0 };
    }

    /// Takes the next fence. Following the clock keeps fences rising when a record is lost, and
    /// following the last fence keeps them rising when the clock steps back.
    pub(super) fn next_fence(&mut self, wall: Timestamp) -> u64 {
        let clock =
            u64::try_from(wall.as_microsecond()).ok().filter(|micros| *micros < FENCE_LIMIT / 2);
        self.fence = (self.fence + 1).max(clock.unwrap_or(0));
        self.fence
    }

    /// The run that ended last, whether or not it counts.
    pub fn last_run(&self) -> Option<&RunEntry> {
        self.last_hold.as_ref().or(self.jobs.last_run.as_ref())
    }

    /// Applies `update` to each set of results that `holder`'s work counts towards.
    pub(super) fn count(&mut self, holder: &Holder, update: impl Fn(&mut Results)) {
        if holder.does_the_work() {
            update(&mut self.jobs);
        }
        if holder.purpose == Purpose::Scheduled {
            update(self.scheduled.get_or_insert_default());
        }
    }

    pub(super) fn has_synced_schedule(&self, ledger: &Ledger) -> bool {
        // Release 0.1.0 put every sweep in the ledger, with a schedule or without.
        ledger.last.is_some() && self.sweep.is_none()
    }

    /// The results that a health check goes by.
    pub fn counted(&self, ledger: &Ledger) -> Results {
        let mut results = match &self.scheduled {
            Some(scheduled) => scheduled.clone(),
            None if self.has_synced_schedule(ledger) => {
                Results { last_success: None, ..self.jobs.clone() }
            }
            None => self.jobs.clone(),
        };
        results.last_success = Success::later(results.last_success, ledger.last);
        results
    }
}
