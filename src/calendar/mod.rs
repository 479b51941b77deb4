//! Reading schedules, and working out their times in a time zone for the core.

#[cfg(feature = "cron")]
mod cron;

use std::cell::OnceCell;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

#[cfg(feature = "cron")]
use self::cron::next_time;
use crate::core::{Calendar, Cron, Every, Terms};
use crate::error::Error;
use crate::os;

impl FromStr for Every {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if let Some(every) = Self::plain(text) {
            return Ok(every);
        }
        if !text.contains(['*', '@']) && text.split_whitespace().count() < 5 {
            return Err(Error::invalid(format_args!(
                "{text:?} is not a period; use hourly, daily, weekly, monthly, boot, \
                 a duration like 6h or a quoted cron expression like '30 3 * * *'"
            )));
        }
        let checked = Cron::new(text).and_then(|cron| {
            next_time(&cron, Timestamp::UNIX_EPOCH, &TimeZone::UTC).map(|_| Self::Cron(cron))
        });
        checked.map_err(|fault| {
            Error::invalid(format_args!("{text:?} cannot be used as a cron expression: {fault}"))
        })
    }
}

#[cfg(not(feature = "cron"))]
fn next_time(_: &Cron, _: Timestamp, _: &TimeZone) -> Result<Timestamp, String> {
    Err("this build of tenure lacks the \"cron\" feature".into())
}

impl Calendar for TimeZone {
    fn zone(&self) -> TimeZone {
        self.clone()
    }

    fn next_time(&self, cron: &Cron, after: Timestamp) -> Option<Timestamp> {
        next_time(cron, after, self).ok()
    }
}

/// The name of the time zone that a schedule is in, if it `has` one or a variable gives one, and what names it.
pub(crate) fn zone_name(has: Option<&str>) -> Option<(&'static str, String)> {
    let named =
        |variable| Some((variable, std::env::var(variable).ok().filter(|it| !it.is_empty())?));
    has.map(|name| ("the schedule", name.into()))
        .or_else(|| named("CRON_TZ"))
        .or_else(|| named("TZ"))
}

fn zone_called(name: &str) -> Option<TimeZone> {
    TimeZone::posix(name).or_else(|_| TimeZone::get(name.trim_start_matches(':'))).ok()
}

/// The time zone of a schedule, which `has` a name for one or else is in this process's.
pub(crate) fn own_zone(has: Option<&str>) -> Result<TimeZone, Error> {
    let Some((variable, name)) = zone_name(has) else { return Ok(os::zone()) };
    // TZ may also be the path of a file.
    let zone = if variable == "TZ" { TimeZone::try_system().ok() } else { zone_called(&name) };
    let zone = zone.or_else(|| ["UTC", "Etc/UTC"].contains(&&*name).then_some(TimeZone::UTC));
    zone.ok_or_else(|| {
        Error::invalid(format_args!(
            "the time zone {name:?}, which {variable} names, cannot be found; check its spelling, or install tzdata"
        ))
    })
}

/// A calendar whose time zone is found when it is first needed. The default is this process's.
#[derive(Default)]
pub(crate) struct Local<'a> {
    terms: Option<&'a Terms>,
    name: Option<&'a str>,
    zone: OnceCell<TimeZone>,
}

impl<'a> Local<'a> {
    /// The calendar of whoever gave `terms`, who may be in another zone than this process.
    pub fn of(terms: Option<&'a Terms>) -> Self {
        Self { terms, ..Self::default() }
    }

    /// That of the zone with this name, or with none, this process's.
    pub fn called(name: Option<&'a str>) -> Self {
        Self { name, ..Self::default() }
    }

    fn find_zone(&self) -> TimeZone {
        let Some(Terms { zone, utc_offset: Some(offset), given, .. }) = self.terms else {
            return own_zone(self.name).unwrap_or(TimeZone::UTC);
        };
        let offset = Offset::from_seconds(*offset).unwrap_or(Offset::UTC);
        let named = zone.as_deref().and_then(zone_called);
        let likely = named.unwrap_or_else(os::zone);
        if likely.to_offset(*given) == offset { likely } else { TimeZone::fixed(offset) }
    }
}

impl Calendar for Local<'_> {
    fn zone(&self) -> TimeZone {
        self.zone.get_or_init(|| self.find_zone()).clone()
    }

    fn next_time(&self, cron: &Cron, after: Timestamp) -> Option<Timestamp> {
        self.zone().next_time(cron, after)
    }
}

/// The length of a period. For a cron expression it is a sample, which is always the same.
pub fn usual_period(every: Every) -> Option<Duration> {
    let just_before = Timestamp::UNIX_EPOCH.checked_sub(Duration::from_secs(1)).ok()?;
    every.period(just_before, &TimeZone::UTC)
}
