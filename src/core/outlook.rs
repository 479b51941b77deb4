//! When a lease's work will next run, and whether all is well with it.

use std::time::Duration;

use jiff::Timestamp;

use super::schedule::{Calendar, Due, backoff};
use super::{Every, Ledger, Machine, Outcome, Record, SweepState, span};

/// The allowance for a late scheduler is a tenth of the period, within these bounds. The upper one
/// covers a change to summer time, and the lower gives way to a period that is shorter still.
const LEAST_JITTER: Duration = Duration::from_secs(60);
const MOST_JITTER: Duration = Duration::from_secs(2 * 3600);

/// A lease as its kept terms see it.
pub(crate) struct Outlook<'a> {
    pub record: &'a Record,
    /// With the record's successes added.
    pub ledger: &'a Ledger,
    /// The period of the kept terms.
    pub every: Option<Every>,
    pub now: Timestamp,
    pub machine: Machine<'a>,
    pub calendar: &'a dyn Calendar,
}

impl Outlook<'_> {
    /// When the schedule says that the work is due, if there is one that can be read.
    pub fn due(&self) -> Option<Due> {
        let terms = self.record.kept_terms(self.ledger).filter(|terms| terms.is_scheduled())?;
        let is_unfinished = (terms.redoes_unfinished && self.ledger.unfinished.is_some())
            || self.record.sweep.is_some_and(|sweep| sweep.state != SweepState::Completed);
        if is_unfinished || (terms.has_key && self.ledger.key.is_none()) {
            return Some(Due::Now);
        }
        match self.every {
            Some(every) => Some(every.due(self.ledger, self.now, self.machine, self.calendar)),
            None => terms.every.is_none().then_some(Due::Never),
        }
    }

    /// When the pause after a failed run ends, if it has not.
    pub fn backoff_ends(&self) -> Option<Timestamp> {
        let pause = self.record.kept_terms(self.ledger)?.retry_after?.get();
        self.now.checked_add(backoff(self.record.jobs.last_run.as_ref()?, pause, self.now)?).ok()
    }

    /// The earliest time at which a call would run, which is in the past if one would now. There is
    /// none if nothing sets one, or if time alone will not bring it.
    pub fn next_due(&self) -> Option<Timestamp> {
        let scheduled = match self.due() {
            Some(Due::Now) => self.due_since(),
            Some(Due::At(time)) => Some(time),
            Some(Due::Never) => return None,
            None => None,
        };
        let enabled = match &self.record.disabled {
            Some(disabled) => Some(disabled.until?),
            None => None,
        };
        scheduled.max(self.backoff_ends()).max(enabled)
    }

    fn due_since(&self) -> Option<Timestamp> {
        let by_period = || self.every?.next_after(self.ledger.last_called()?, self.calendar);
        let given = self.record.kept_terms(self.ledger)?.since.min(self.now);
        Some(by_period().filter(|time| *time <= self.now).unwrap_or(given))
    }

    /// How the last scheduled run ended, if that was badly and nothing has made up for it.
    pub fn failure(&self) -> Option<(Outcome, Option<u32>)> {
        use Outcome::{Crashed, Expired, Failed, Killed};
        let has_schedule = self.record.scheduled.is_some()
            || self.ledger.terms.is_some()
            || self.record.has_synced_schedule(self.ledger);
        let results = self.record.counted(self.ledger);
        let run = results.last_run.filter(|run| Some(run.finished) > results.last_fresh)?;
        let failed = matches!(run.outcome, Failed | Killed | Expired | Crashed);
        (has_schedule && failed).then_some((run.outcome, run.exit_code))
    }

    /// When the work should have run, if it is later than a slow scheduler, the splay and twice its
    /// usual duration would explain. Work that has never succeeded counts from when it was first called.
    pub fn overdue_since(&self) -> Option<Timestamp> {
        let every = self.every.filter(|_| self.record.disabled.is_none())?;
        let (terms, results) =
            (self.record.kept_terms(self.ledger)?, self.record.counted(self.ledger));
        let done = self.ledger.last_called().into_iter().chain(results.last_fresh);
        let last = done.filter(|time| self.is_credible(every, *time)).max().unwrap_or(terms.since);
        let period = every.period(last, self.calendar)?;
        let expected = match every {
            Every::Cron(_) => every.next_after(last, self.calendar)?,
            _ => last.checked_add(period).ok()?,
        };
        let jitter = (period / 10).clamp(LEAST_JITTER, MOST_JITTER).min(period);
        let margin = jitter + terms.splay.get() + 2 * results.usual_duration.get();
        (span(expected, self.now) > margin).then_some(expected)
    }

    /// False for a time that a wrong clock has put more than a period ahead.
    fn is_credible(&self, every: Every, time: Timestamp) -> bool {
        time <= self.now || every.period(self.now, self.calendar) >= Some(span(self.now, time))
    }
}
