//! What a lease looks like from outside. These types serialize to the command's JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{Delay, Problem, ScheduleInfo};
use crate::core::json::{maybe_time, mode, time};
use crate::core::{Disabled, HolderInfo, Mode, Progress, Run};

/// A lease at one moment.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The lease's name.
    pub name: String,
    /// Whether it is held, and in what health.
    pub state: State,
    /// In the order granted.
    pub holders: Vec<HolderInfo>,
    /// In the order that they will be served.
    pub waiters: Vec<WaiterInfo>,
    /// The run of its work that ended last. A reader with no schedule, a lease held beside another and a
    /// claim that was only released are no runs of its work, though the history lists them.
    pub last_run: Option<Run>,
    /// The last of those that succeeded or failed. Once the lease has had a scheduled run, only
    /// scheduled ones count.
    #[serde(skip)]
    pub last_job: Option<Run>,
    /// When the last successful run that counts started.
    #[serde(serialize_with = "maybe_time")]
    pub last_success: Option<Timestamp>,
    /// When an `unless` test last found nothing to do.
    #[serde(serialize_with = "maybe_time")]
    pub last_fresh: Option<Timestamp>,
    /// When a later success started, which does not count because it had no schedule.
    #[serde(skip)]
    pub unscheduled_success: Option<Timestamp>,
    /// The schedule that its work was last called on.
    pub schedule: Option<ScheduleInfo>,
    /// The earliest time at which a call would run, going by the schedule, a backoff and a disable.
    /// It is in the past if one would run now. There is none if nothing sets one, or if time alone
    /// will not bring it.
    #[serde(serialize_with = "maybe_time")]
    pub next_due: Option<Timestamp>,
    /// What keeps a call from running now, besides holders and a disable.
    #[serde(skip)]
    pub delays: Vec<Delay>,
    /// The leases that it follows, and of which it needs a new success.
    pub awaits: Vec<String>,
    /// Those of them that have never been used.
    #[serde(skip)]
    pub unknown: Vec<String>,
    /// The orders that keep callers off, oldest first.
    #[serde(serialize_with = "holds")]
    pub holds: Vec<Disabled>,
    /// The one of those that lasts longest.
    #[serde(serialize_with = "disabled")]
    pub disabled: Option<Disabled>,
    /// It is empty if all is well.
    pub problems: Vec<Problem>,
    /// Callers turned away since the last grant.
    pub busy_skips: u64,
    /// The present or last cycle, if the lease has been swept.
    pub sweep: Option<Progress>,
    /// When the value last saved by a refresh was obtained.
    #[serde(serialize_with = "maybe_time")]
    pub value_obtained: Option<Timestamp>,
    /// When it expires, if it was read as a [`Credential`](crate::Credential).
    #[serde(serialize_with = "maybe_time")]
    pub value_expires: Option<Timestamp>,
    /// What is wrong with the record, if it is damaged. The next claim sets it aside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
    /// The time by the store's clock when this was read.
    #[serde(skip)]
    pub read_at: Timestamp,
}

impl Status {
    /// Whether the work succeeded, or was found not to be needed, within `max_age`. A time further
    /// than that in the future came from a wrong clock, and does not count.
    pub fn is_fresh(&self, max_age: Duration) -> bool {
        let mut times = self.last_success.into_iter().chain(self.last_fresh);
        times.any(|time| self.read_at.duration_since(time).unsigned_abs() <= max_age)
    }
}

/// Whether a lease is held, and in what health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Nobody holds it.
    Free,
    /// Its holders are past their TTL, and nobody has taken over yet.
    Expired,
    /// Its job lives on, but the `tenure` that supervised it has died.
    Orphaned,
    /// Someone holds it.
    Held,
}

impl State {
    /// The word used in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Expired => "expired",
            Self::Orphaned => "orphaned",
            Self::Held => "held",
        }
    }
}

/// One request in a lease's queue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WaiterInfo {
    /// The id that it will hold the lease under.
    pub id: String,
    /// The waiting process.
    pub pid: u32,
    /// How it will share the lease.
    #[serde(flatten, serialize_with = "mode")]
    pub mode: Mode,
    /// Its priority. A thief shows the highest there is.
    pub priority: i32,
    /// When it joined the queue.
    #[serde(serialize_with = "time")]
    pub since: Timestamp,
}

/// A hold with its times in whole seconds.
#[derive(Serialize)]
struct Hold<'a> {
    #[serde(serialize_with = "time")]
    since: Timestamp,
    #[serde(serialize_with = "maybe_time")]
    until: Option<Timestamp>,
    reason: &'a Option<String>,
}

fn hold(Disabled { since, until, reason }: &Disabled) -> Hold<'_> {
    Hold { since: *since, until: *until, reason }
}

fn holds<S: Serializer>(holds: &[Disabled], output: S) -> Result<S::Ok, S::Error> {
    output.collect_seq(holds.iter().map(hold))
}

fn disabled<S: Serializer>(disabled: &Option<Disabled>, output: S) -> Result<S::Ok, S::Error> {
    disabled.as_ref().map(hold).serialize(output)
}
