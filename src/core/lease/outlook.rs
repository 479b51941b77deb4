//! When a lease's work will next run, and whether it is late.

use std::time::Duration;

use jiff::Timestamp;

use crate::core::name::Name;
use crate::core::time::UNKNOWN_BOOT;
use crate::core::work::account::Account;
use crate::core::work::run::RunEntry;
use crate::core::work::schedule::{Calendar, Due};
use crate::core::{Every, Machine, Purpose, Record, SweepState, span};

/// The longest that due work may lie idle. It covers a change to summer time.
const MOST_IDLE: Duration = Duration::from_secs(2 * 3600);

/// The longest that a success may wait for a follower with no period, which cron may call only once a day.
const MOST_UNFOLLOWED: Duration = Duration::from_secs(26 * 3600);
/// The longest that scheduled work may be disabled with no end.
const MOST_DISABLED: Duration = Duration::from_secs(7 * 86_400);

/// A lease that the work follows.
pub(crate) struct Upstream {
    pub name: Name,
    pub exists: bool,
    /// It is disabled, or held by someone who does not share it.
    pub is_closed: bool,
    pub last_run: Option<RunEntry>,
    /// When the first of its successes ended that the work has not followed.
    pub unfollowed_since: Option<Timestamp>,
}

/// A lease as its kept terms see it.
pub(crate) struct Outlook<'a> {
    pub record: &'a Record,
    /// The period of the kept terms.
    pub every: Option<Every>,
    pub upstreams: &'a [Upstream],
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
        let due = match self.every {
            _ if lacks_key || self.is_unfinished() => Due::Now,
            Some(every) => {
                every.due(account, terms.since.min(self.now), self.now, self.machine, self.calendar)
            }
            None if terms.every.is_some() => return None,
            None if terms.has_key => Due::Never,
            None => Due::Now,
        };
        let window = self
            .every
            .zip(terms.within)
            .map(|(it, within)| it.window(within.get(), self.now, self.calendar));
        Some(window.into_iter().chain(self.awaited().map(|_| Due::After)).fold(due, Due::max))
    }

    fn is_unfinished(&self) -> bool {
        let account = &self.record.account;
        let redoes = account.terms.as_ref().is_some_and(|terms| terms.redoes_unfinished);
        (redoes && account.unfinished.is_some()) || self.has_unfinished_cycle()
    }

    /// The leases of which the work needs a new success.
    pub fn awaited(&self) -> impl Iterator<Item = &Upstream> {
        let awaits = |it: &&Upstream| {
            self.record.account.awaits(&it.name, it.last_run.as_ref(), self.is_unfinished())
        };
        self.upstreams.iter().filter(awaits)
    }

    /// When callers are let in again after a failed run.
    pub fn backoff_ends(&self) -> Due {
        let account = &self.record.account;
        let due_after = |started| {
            let last = Account::after(started, UNKNOWN_BOOT);
            self.every.map_or(Due::Now, |it| {
                it.due(&last, Timestamp::MIN, self.now, self.machine, self.calendar)
            })
        };
        let backoff =
            account.terms.as_ref().and_then(|terms| terms.retry_after).zip(account.last_run());
        backoff.map_or(Due::Now, |(backoff, last)| backoff.ends(last, self.now, due_after))
    }

    /// The earliest time at which a call would run, which is in the past if one would now. There is
    /// none if nothing sets one, or if time alone will not bring it.
    pub fn next_due(&self) -> Option<Timestamp> {
        let enabled = self.record.disabled().map(|hold| hold.until.map_or(Due::Never, Due::At));
        let due = self.due();
        match due.into_iter().chain(enabled).fold(self.backoff_ends(), Due::max) {
            Due::Now => due.and(self.due_since()),
            Due::At(time) => Some(time),
            Due::After | Due::Never => None,
        }
    }

    /// Since when scheduled work has been disabled with no end, if that is too long.
    pub fn left_disabled_since(&self) -> Option<Timestamp> {
        let is_scheduled = self.record.account.terms.as_ref()?.is_scheduled();
        let since = self
            .record
            .holds
            .iter()
            .filter(|hold| hold.until.is_none())
            .map(|hold| hold.since)
            .min()?;
        (is_scheduled && span(since, self.now) > MOST_DISABLED).then_some(since)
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
        let Self { record: Record { account, holders, holds, .. }, now, calendar, .. } = *self;
        let terms = account.terms.as_ref()?;
        let is_running =
            holders.iter().any(|it| it.purpose == Purpose::Scheduled && !it.provisional);
        if !holds.is_empty() {
            return None;
        }
        let Some(every) = self.every else {
            let ready = self.upstreams.iter().filter_map(|it| it.unfollowed_since).max()?;
            let breaks = account.breaks.iter().map(|(_, to)| *to);
            let idle =
                span(breaks.chain(account.fresh).fold(ready.max(terms.given), Timestamp::max), now);
            return (self.due() == Some(Due::Now) && !is_running && idle > MOST_UNFOLLOWED)
                .then_some(ready);
        };
        let is_credible = |time: &Timestamp| every.is_credible(*time, now, calendar);
        let success = account.scheduled_success().filter(|it| is_credible(&it.called()));
        let done = success.map(|it| it.called()).max(account.fresh.filter(is_credible));
        let Some(since) = Some(terms.since).filter(is_credible).or(done) else {
            // A wrong clock has left no evidence that the work was ever called for in time.
            return every.period(now, calendar).map(|_| now);
        };
        let start = every.start(done, since);
        let period = every.period(start.unwrap_or(since), calendar)?;
        let opened = terms.within.and_then(|within| since.checked_sub(within.get()).ok());
        let expected = match (every, start) {
            _ if opened.is_some() => every.next_after(start.max(opened)?, calendar)?,
            (_, None) => since,
            (Every::Cron(_), Some(start)) => every.next_after(start, calendar)?,
            // A scheduler may call at any time of a calendar's period.
            (_, Some(start)) => start.checked_add(period).ok()?,
        };
        // Nothing was expected of it before its schedule was known.
        let expected = expected.max(since);
        let idle_since = success
            .map(|it| it.finished)
            .filter(is_credible)
            .map_or(expected, |it| it.max(expected));
        let breaks = account.breaks.iter().filter(|(_, to)| *to <= now);
        let excused: Duration = breaks.map(|(from, to)| span(idle_since.max(*from), *to)).sum();
        let mut margin = period.min(MOST_IDLE) + terms.splay.get() + excused;
        if is_running || self.has_unfinished_cycle() {
            margin += period.max(2 * success.map_or(Duration::ZERO, |it| it.took.get()));
        }
        (span(idle_since, now) > margin).then_some(expected)
    }
}
