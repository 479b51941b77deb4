//! When work is due.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ToSpan, ZonedDateTime};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    FORMAT_VERSION, Outcome, RunEntry, Success, UNKNOWN_BOOT, format_duration, parse_duration,
};
use crate::error::Error;

/// The most by which a run may come early, so that a scheduler's jitter skips no period.
const MAX_SLACK: Duration = Duration::from_secs(30);

/// How many boots a [`Ledger`] remembers, which is how many hosts can share [`Every::Boot`].
const MAX_BOOTS: usize = 1000;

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
}

const WORDS: [(&str, Every); 5] = [
    ("hourly", Every::Hour),
    ("daily", Every::Day),
    ("weekly", Every::Week),
    ("monthly", Every::Month),
    ("boot", Every::Boot),
];

impl FromStr for Every {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let word = WORDS.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        word.map(|(_, every)| *every).or_else(|| parse_duration(text).ok().map(Self::Interval)).ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not a period; use hourly, daily, weekly, monthly, boot or a duration like 6h"
            ))
        })
    }
}

impl Display for Every {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interval(period) => f.write_str(&format_duration(*period)),
            _ => WORDS
                .iter()
                .filter(|(_, every)| every == self)
                .try_for_each(|(word, _)| f.write_str(word)),
        }
    }
}

impl Every {
    /// Whether work is due at `now` on `machine`. `zone` is called only for
    /// calendar periods, because finding the time zone is slow.
    pub(crate) fn is_due(
        self,
        ledger: &Ledger,
        now: Timestamp,
        machine: Machine<'_>,
        zone: impl FnOnce() -> TimeZone,
    ) -> bool {
        let Some(last) = ledger.last else { return true };
        match self {
            Self::Boot => !ledger.has_seen_boot_of(machine, now),
            Self::Interval(period) => {
                let elapsed = now.duration_since(last.started);
                let slack = (period / 20).min(MAX_SLACK);
                if elapsed.is_negative() {
                    elapsed.unsigned_abs() > period
                } else {
                    elapsed.unsigned_abs() >= period - slack
                }
            }
            _ => {
                let counted = self.calendar_window(&now.to_zoned_datetime(zone()));
                !counted.is_some_and(|(start, end)| (start..=end).contains(&last.started))
            }
        }
    }

    /// From the start of the present period to one period after `now`.
    fn calendar_window(self, now: &ZonedDateTime) -> Option<(Timestamp, Timestamp)> {
        let (first_day, length): (_, Span) = match self {
            Self::Hour => {
                // By elapsed time, so that an hour which the clock repeats is a period of its own.
                let into_hour = i64::from(now.minute()) * 60 + i64::from(now.second());
                let into_hour = SignedDuration::new(into_hour, now.subsec_nanosecond());
                let start = now.timestamp().checked_sub(into_hour).ok()?;
                // A clock that moves by half an hour enters the new hour at half past.
                let moved = now.time_zone().following(start).next().map(|it| it.timestamp());
                let start = moved.filter(|moved| *moved <= now.timestamp()).unwrap_or(start);
                return Some((start, now.timestamp().checked_add(1.hour()).ok()?));
            }
            Self::Day => (now.date(), 1.day()),
            Self::Week => (
                now.date().checked_sub(now.weekday().to_monday_zero_offset().days()).ok()?,
                1.week(),
            ),
            Self::Month => (now.date().first_of_month(), 1.month()),
            Self::Interval(_) | Self::Boot => return None,
        };
        let start = first_day.to_zoned_datetime(now.time_zone().clone()).ok()?;
        Some((start.timestamp(), now.checked_add(length).ok()?.timestamp()))
    }
}

impl Success {
    pub fn later(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).max_by_key(|success| success.fence)
    }
}

/// The machine that asks whether work is due.
#[derive(Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub host: &'a str,
    pub boot: Uuid,
    pub uptime: Duration,
}

/// What must be known of the work after a power cut. It is synced, and kept apart from the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub version: u64,
    /// The last scheduled success.
    pub last: Option<Success>,
    /// The machine that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The fence of a run that began and did not succeed, whose leftovers may pass for the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<u64>,
    /// The boots that have seen a success, oldest first.
    pub boots: Vec<Uuid>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            version: FORMAT_VERSION,
            last: None,
            host: None,
            unfinished: None,
            boots: Vec::new(),
        }
    }
}

impl Ledger {
    pub fn add(&mut self, success: Success) {
        self.last = Success::later(self.last, Some(success));
        self.boots.retain(|boot| *boot != success.boot);
        self.boots.push(success.boot);
        self.boots.drain(..self.boots.len().saturating_sub(MAX_BOOTS));
    }

    /// Goes by the boot's id, or where one of the two is not known, by when the machine started.
    fn has_seen_boot_of(&self, machine: Machine<'_>, now: Timestamp) -> bool {
        let is_since_boot = |last: Success| {
            [last.boot, machine.boot].contains(&UNKNOWN_BOOT)
                && self.host.as_ref().is_none_or(|host| host == machine.host)
                && now
                    .duration_since(last.started)
                    .try_into()
                    .is_ok_and(|age: Duration| age <= machine.uptime)
        };
        (machine.boot != UNKNOWN_BOOT && self.boots.contains(&machine.boot))
            || self.last.is_some_and(is_since_boot)
    }
}

/// How much longer callers must hold off after `last`, if it failed within `pause` of `now`.
///
/// A crash or a theft is no verdict on the work, so neither delays the next try.
pub(crate) fn backoff(last: &RunEntry, pause: Duration, now: Timestamp) -> Option<Duration> {
    let failed = matches!(last.outcome, Outcome::Failed | Outcome::Killed | Outcome::Expired);
    let distance = now.duration_since(last.finished).unsigned_abs();
    pause.checked_sub(distance).filter(|left| failed && !left.is_zero())
}

#[cfg(test)]
mod tests;
