//! When a lease's work will next run, and whether it is late.

use std::time::Duration;

use jiff::Timestamp;

use crate::core::work::schedule::{Calendar, Due, backoff};
use crate::core::{Every, Machine, Purpose, Record, SweepState, span};

/// The longest that due work may lie idle. It covers a change to summer time.
const MOST_IDLE: Duration = Duration::from_secs(2 * 3600);

/// A lease as its kept terms see it.
pub(crate) struct Outlook<'a> {
    pub record: &'a Record,
    /// The period of the kept terms.
    pub every: Option<Every>,
    pub now: Timestamp,
    pub machine: Machine<'a>,
    pub calendar: &'a dyn Calendar,
}

impl Outlook<'_> {
    fn has_unfinished_cycle(&self) -> bool {
        self.record.sweep.is_some_and(|sweep| sweep.state != SweepState::Completed)
    }

    /// When the schedule says that the work is due, if there is one that can be read.
    pub fn due(&self) -> Option<Due> {
        let account = &self.record.account;
        let terms = account.terms.as_ref().filter(|terms| terms.is_scheduled())?;
        let lacks_key =
            terms.has_key && account.scheduled_success().is_none_or(|it| it.key.is_none());
        if lacks_key
            || (terms.redoes_unfinished && account.unfinished.is_some())
            || self.has_unfinished_cycle()
        {
            return Some(Due::Now);
        }
        match self.every {
            Some(every) => Some(every.due(
                account,
                terms.since.min(self.now),
                self.now,
                self.machine,
                self.calendar,
            )),
            None => terms.every.is_none().then_some(Due::Never),
        }
    }

    /// When the pause after a failed run ends, if it has not.
    pub fn backoff_ends(&self) -> Option<Timestamp> {
        let account = &self.record.account;
        let pause = account.terms.as_ref()?.retry_after?.get();
        self.now.checked_add(backoff(account.last_run()?, pause, self.now)?).ok()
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
        let account = &self.record.account;
        let since = account.terms.as_ref()?.since.min(self.now);
        let last = account.scheduled_success().map(|it| it.called());
        let by_period = || self.every?.next_after(self.every?.start(last, since)?, self.calendar);
        Some(by_period().filter(|time| *time <= self.now).unwrap_or(since))
    }

    /// When the work should have run, if it is later than its margin allows.
    pub fn overdue_since(&self) -> Option<Timestamp> {
        let Self { record: Record { account, holders, disabled, .. }, now, calendar, .. } = *self;
        let (every, terms) = (self.every.filter(|_| disabled.is_none())?, account.terms.as_ref()?);
        let is_credible = |time: &Timestamp| every.is_credible(*time, now, calendar);
        let success = account.scheduled_success().filter(|it| is_credible(&it.called()));
        let done = success.map(|it| it.called()).max(account.fresh.filter(is_credible));
        let Some(since) = Some(terms.since).filter(is_credible).or(done) else {
            // A wrong clock has left no evidence that the work was ever called for in time.
            return every.period(now, calendar).map(|_| now);
        };
        let start = every.start(done, since);
        let period = every.period(start.unwrap_or(since), calendar)?;
        let expected = match (every, start) {
            (_, None) => since,
            (Every::Cron(_), Some(start)) => every.next_after(start, calendar)?,
            // A scheduler may call at any time of a calendar's period.
            (_, Some(start)) => start.checked_add(period).ok()?.max(since),
        };
        let idle_since = success
            .map(|it| it.finished)
            .filter(is_credible)
            .map_or(expected, |it| it.max(expected));
        let breaks = account.breaks.iter().filter(|(_, to)| *to <= now);
        let excused: Duration = breaks.map(|(from, to)| span(idle_since.max(*from), *to)).sum();
        let mut margin = period.min(MOST_IDLE) + terms.splay.get() + excused;
        let is_running =
            holders.iter().any(|it| it.purpose == Purpose::Scheduled && !it.provisional);
        if is_running || self.has_unfinished_cycle() {
            margin += period.max(2 * success.map_or(Duration::ZERO, |it| it.took.get()));
        }
        (span(idle_since, now) > margin).then_some(expected)
    }
}
