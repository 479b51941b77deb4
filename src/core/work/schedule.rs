//! When work is due.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ToSpan, ZonedDateTime};

use crate::core::{Account, Cron, Machine, format_duration, parse_duration, span};

/// The most by which a run may come early, so that a scheduler's jitter skips no period.
const MAX_SLACK: Duration = Duration::from_secs(30);

/// How long before it came into force a time of a cron expression may have passed, and still count.
const FIRST_CALL_SLACK: Duration = Duration::from_secs(5 * 60);

/// Hands the core the times that depend on where a schedule is kept. It is asked only when they
/// are needed, because finding a time zone is slow.
pub(crate) trait Calendar {
    fn zone(&self) -> TimeZone;
    /// The first of an expression's times that is later than `after`.
    fn next_time(&self, cron: &Cron, after: Timestamp) -> Option<Timestamp>;
}

/// How often work is due, counted from the start of the last *successful* run.
///
/// A success dated more than one period ahead came from a wrong clock, and does not count.
///
/// ```
/// use tenure::Every;
///
/// assert_eq!("daily".parse::<Every>()?, Every::Day);
/// assert_eq!("90s".parse::<Every>()?, Every::Interval(std::time::Duration::from_secs(90)));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Every {
    /// Once this long has passed, less a slack of a twentieth of it, or 30 seconds at most.
    Interval(Duration),
    /// Once in each hour of the local clock.
    Hour,
    /// Once in each local calendar day.
    Day,
    /// Once in each local ISO week, which starts on Monday.
    Week,
    /// Once in each local calendar month.
    Month,
    /// Once since this machine's kernel started.
    Boot,
    /// Once one of a cron expression's times has passed, however many have. Only those count that come
    /// after the lease first saw the expression, or in the five minutes before. It is made by parsing,
    /// with the `cron` feature.
    Cron(Cron),
}

const WORDS: [(&str, Every); 6] = [
    ("hourly", Every::Hour),
    ("daily", Every::Day),
    ("weekly", Every::Week),
    ("monthly", Every::Month),
    ("boot", Every::Boot),
    ("@reboot", Every::Boot),
];

impl Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interval(period) => f.write_str(&format_duration(*period)),
            Self::Cron(cron) => cron.fmt(f),
            _ => f.write_str(WORDS.iter().find(|(_, it)| it == self).map_or("", |(word, _)| word)),
        }
    }
}

/// When work is due. Of two rules that must both hold, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    Now,
    At(Timestamp),
    /// It waits for a success of a lease that it follows.
    After,
    /// Time alone will not make it due.
    Never,
}

fn slack(period: Duration) -> Duration {
    (period / 20).min(MAX_SLACK)
}

impl Every {
    /// Reads a word or a duration.
    pub(crate) fn plain(text: &str) -> Option<Self> {
        let word = WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        word.map(|(_, every)| *every).or_else(|| parse_duration(text).ok().map(Self::Interval))
    }

    /// When work that is `due` is run by a caller that has no jitter to allow for.
    pub(crate) fn without_slack(self, due: Due) -> Due {
        match (self, due) {
            (Self::Interval(period), Due::At(time)) => {
                time.checked_add(slack(period)).map_or(due, Due::At)
            }
            _ => due,
        }
    }

    /// Whether it goes by the local clock.
    pub(crate) fn is_local(self) -> bool {
        !matches!(self, Self::Interval(_) | Self::Boot)
    }

    /// When work is due, as seen at `now` on `machine`, if this period has been in force `since` then.
    pub(crate) fn due(
        self,
        account: &Account,
        since: Timestamp,
        now: Timestamp,
        machine: Machine<'_>,
        calendar: &dyn Calendar,
    ) -> Due {
        if self == Self::Boot {
            return if account.has_seen_boot_of(machine, now) { Due::Never } else { Due::Now };
        }
        let last = account.scheduled_success().map(|it| it.called());
        let last = last.filter(|last| self.is_credible(*last, now, calendar));
        match self.start(last, since).map(|start| self.next_after(start, calendar)) {
            Some(Some(next)) if next > now => Due::At(next),
            Some(None) => Due::Never,
            _ => Due::Now,
        }
    }

    /// When work may start, if that must be `within` so long of one of its times.
    pub(crate) fn window(self, within: Duration, now: Timestamp, calendar: &dyn Calendar) -> Due {
        match now.checked_sub(within).ok().and_then(|opened| self.next_after(opened, calendar)) {
            Some(time) if time <= now => Due::Now,
            Some(time) => Due::At(time),
            None => Due::Never,
        }
    }

    /// False for a time that a wrong clock has put more than a period ahead.
    pub(in crate::core) fn is_credible(
        self,
        time: Timestamp,
        now: Timestamp,
        calendar: &dyn Calendar,
    ) -> bool {
        time <= now || self.period(now, calendar) >= Some(span(now, time))
    }

    /// What it counts from, if the work was `last` done then. A cron expression makes up only the times
    /// that passed while it was in force.
    pub(in crate::core) fn start(
        self,
        last: Option<Timestamp>,
        since: Timestamp,
    ) -> Option<Timestamp> {
        let in_force = since.checked_sub(FIRST_CALL_SLACK).unwrap_or(since);
        last.max(matches!(self, Self::Cron(_)).then_some(in_force))
    }

    /// When work falls due after a success at `last`.
    pub(in crate::core) fn next_after(
        self,
        last: Timestamp,
        calendar: &dyn Calendar,
    ) -> Option<Timestamp> {
        match self {
            Self::Interval(period) => last.checked_add(period - slack(period)).ok(),
            Self::Cron(cron) => calendar.next_time(&cron, last),
            _ => {
                let zone = calendar.zone();
                let start = self.period_start(&last.to_zoned_datetime(zone.clone()))?;
                let later = start.to_zoned_datetime(zone).checked_add(self.length()?).ok()?;
                self.period_start(&later)
            }
        }
    }

    /// The length of the period that follows `from`. For a cron expression, it is the time between
    /// the next two of its times.
    pub(crate) fn period(self, from: Timestamp, calendar: &dyn Calendar) -> Option<Duration> {
        match self {
            Self::Interval(period) => Some(period),
            Self::Cron(cron) => {
                let next = calendar.next_time(&cron, from)?;
                Some(span(next, calendar.next_time(&cron, next)?))
            }
            _ => {
                let length = self.length()?;
                let end = from.to_zoned_datetime(calendar.zone()).checked_add(length).ok()?;
                Some(span(from, end.timestamp()))
            }
        }
    }

    /// Whether a run that began at `since` has taken a whole period by `now`.
    pub(crate) fn is_overrun(
        self,
        since: Timestamp,
        now: Timestamp,
        calendar: &dyn Calendar,
    ) -> bool {
        let period = self.period(since, calendar).filter(|period| !period.is_zero());
        period.is_some_and(|period| span(since, now) >= period - slack(period))
    }

    fn length(self) -> Option<Span> {
        match self {
            Self::Hour => Some(1.hour()),
            Self::Day => Some(1.day()),
            Self::Week => Some(1.week()),
            Self::Month => Some(1.month()),
            Self::Interval(_) | Self::Boot | Self::Cron(_) => None,
        }
    }

    /// The start of the calendar period that `now` is in.
    fn period_start(self, now: &ZonedDateTime) -> Option<Timestamp> {
        let first_day = match self {
            Self::Hour => {
                // By elapsed time, so that an hour which the clock repeats is a period of its own.
                let into_hour = i64::from(now.minute()) * 60 + i64::from(now.second());
                let into_hour = SignedDuration::new(into_hour, now.subsec_nanosecond());
                let start = now.timestamp().checked_sub(into_hour).ok()?;
                // A clock that moves by half an hour enters the new hour at half past.
                let moved = now.time_zone().following(start).next().map(|it| it.timestamp());
                return Some(moved.filter(|moved| *moved <= now.timestamp()).unwrap_or(start));
            }
            Self::Day => now.date(),
            Self::Week => {
                now.date().checked_sub(now.weekday().to_monday_zero_offset().days()).ok()?
            }
            Self::Month => now.date().first_of_month(),
            Self::Interval(_) | Self::Boot | Self::Cron(_) => return None,
        };
        Some(first_day.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp())
    }
}

#[cfg(test)]
mod tests;
