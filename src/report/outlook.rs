//! The parts of a status that tell when work will run, and what is wrong.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::core::json::seconds;
use crate::core::{Due, Outcome, Outlook, Secs, Terms};

/// The schedule that a lease's work was last called on.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its period, as an [`Every`](crate::Every) is written.
    pub every: Option<String>,
    /// The time zone that the caller named, if the period goes by the local clock.
    pub zone: Option<String>,
    /// Whether it has a [key](crate::Task::key).
    pub has_key: bool,
    /// Its [splay](crate::Task::splay), or zero.
    #[serde(serialize_with = "seconds")]
    pub splay: Duration,
    /// How soon after one of its times the work must [start](crate::Schedule::within).
    #[serde(serialize_with = "maybe_seconds")]
    pub within: Option<Duration>,
    /// The leases that it [follows](crate::Schedule::after).
    pub after: Vec<String>,
}

impl ScheduleInfo {
    pub(super) fn of(terms: &Terms) -> Option<Self> {
        let Terms { every, zone, has_key, splay, within, after, .. } = terms.clone();
        let after = after.iter().map(|name| name.as_str().to_owned()).collect();
        terms.is_scheduled().then_some(Self {
            every,
            zone,
            has_key,
            splay: splay.get(),
            within: within.map(Secs::get),
            after,
        })
    }
}

fn maybe_seconds<S: Serializer>(maybe: &Option<Duration>, output: S) -> Result<S::Ok, S::Error> {
    maybe.map(Secs::from).serialize(output)
}

/// Why a call on the kept schedule would not run now, even if the lease were free and enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delay {
    /// The work is not due until then.
    NotDueUntil(Timestamp),
    /// The work is done until the next boot, or until its key changes.
    Done,
    /// The last run failed, and callers are turned away until then.
    BackoffUntil(Timestamp),
    /// The last run failed, and callers are turned away until the next boot.
    BackoffUntilBoot,
    /// Since then, calls have found their [condition](crate::Schedule::only_if) not met.
    UnmetSince(Timestamp),
    /// A lease that it follows is busy or disabled, and so cannot be held meanwhile.
    UpstreamBusy,
}

impl Delay {
    pub(super) fn all(outlook: &Outlook<'_>) -> Vec<Self> {
        let scheduled = outlook.due().and_then(|due| match due {
            Due::Now | Due::After => None,
            Due::At(time) => Some(Self::NotDueUntil(time)),
            Due::Never => Some(Self::Done),
        });
        let backoff = match outlook.backoff_ends() {
            Due::Now => None,
            Due::At(time) => Some(Self::BackoffUntil(time)),
            Due::After | Due::Never => Some(Self::BackoffUntilBoot),
        };
        let unmet = outlook.record.account.unmet_since.map(Self::UnmetSince);
        let upstream =
            outlook.upstreams.iter().any(|it| it.is_closed).then_some(Self::UpstreamBusy);
        [scheduled, backoff, unmet, upstream].into_iter().flatten().collect()
    }
}

/// Something that needs a person. Its `Display` form is the word used in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// The last run that counts failed, was killed, expired or crashed.
    Failed {
        /// Which of those.
        outcome: Outcome,
        /// Its command's exit code.
        exit_code: Option<u32>,
    },
    /// Scheduled work has been due for longer than its margin allows.
    Overdue {
        /// When it should have run.
        since: Timestamp,
    },
    /// A holder is past its TTL.
    Expired,
    /// A job has outlived the process that supervised it.
    Orphaned,
    /// The record is damaged, so nothing else is known.
    Damaged,
    /// Scheduled work has been disabled with no end for over a week.
    Disabled {
        /// When it was disabled.
        since: Timestamp,
    },
    /// The work follows a lease that has never been used, which [`Status::unknown`](crate::Status::unknown) names.
    Dangling,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed { .. } => "failed",
            Self::Overdue { .. } => "overdue",
            Self::Expired => "expired",
            Self::Orphaned => "orphaned",
            Self::Damaged => "damaged",
            Self::Disabled { .. } => "disabled",
            Self::Dangling => "dangling",
        })
    }
}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}
