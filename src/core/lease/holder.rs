//! A granted claim.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::core::format::is_default;
use crate::core::mode::{Mode, Purpose, Seat};
use crate::core::time::{Stamp, UNKNOWN_BOOT, lenient};
use crate::core::work::account::Followed;
use crate::core::{Decision, Loss, Name, Now, Secs, decide, format_duration, span};

/// Names one live participant: its presence, its inbox and its claim id.
pub(crate) type Token = Uuid;

/// A participant's last sign of life, in a store that cannot see processes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heartbeat {
    pub received: Stamp,
    /// How long the participant counts as alive after it.
    pub timeout: Duration,
}

impl Heartbeat {
    /// The time between those of a holder that has this `timeout`.
    pub fn interval(timeout: Duration) -> Duration {
        (timeout / 20).min(Duration::from_secs(3))
    }

    pub fn has_expired(self, now: &Now) -> bool {
        verdict_on(Some(self.received), Some(self.timeout), now) == Decision::Expired
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    #[serde(rename = "tie")]
    pub kind: HolderKind,
    /// Larger than that of every earlier grant.
    pub fence: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// With [`Mode::Slots`], the lowest number that no other holder had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    pub since: Timestamp,
    /// The same moment on the steady clock, in microseconds.
    #[serde(default)]
    pub granted: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited: Secs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Secs>,
    /// Where the TTL counts from.
    #[serde(default, deserialize_with = "lenient")]
    pub renewed: Option<Stamp>,
    /// Its last heartbeat. A store may keep that outside the record, and then fills it in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heartbeat: Option<Stamp>,
    /// How long it counts as alive after a heartbeat, in a store that cannot see processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_timeout: Option<Secs>,
    /// Still waiting for the other leases of its request, so no work has begun under it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provisional: bool,
    /// The other leases held under the same id. They are renewed together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Name>,
    /// What its success is to count as having followed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub followed: Followed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The program's name and never its arguments, which may hold secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// What keeps a claim alive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum HolderKind {
    /// Its TTL, or the life of a process that takes no other part.
    Detached {
        id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<Owner>,
    },
    /// A process that cannot be stopped, only fenced.
    Guard {
        id: Token,
        pid: u32,
        /// Missing where it cannot see the process table.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        place: Option<Place>,
    },
    /// A process and the job that it supervises, which must be gone before the lease moves on.
    Job(Job),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub id: Token,
    /// The supervisor.
    pub pid: u32,
    pub grace: Secs,
    /// What asks it to end, in place of TERM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    /// Missing where the supervisor cannot see the process table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// Children that the supervisor had before the job, and that are no part of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<Process>,
    /// The commands running now, and what a contender found of them when it sent TERM.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Process>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<StopOrder>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_failure_hook: bool,
    /// Its run has been recorded, and its hook has a short TTL in which no thief stops it.
    #[serde(rename = "in_hook", default, skip_serializing_if = "is_default")]
    pub is_in_hook: bool,
}

/// The process whose death ends a detached claim.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub pid: u32,
    pub place: Place,
}

/// Where a pid means something, and when its process started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub boot: Uuid,
    pub namespace: u64,
    pub start: u64,
}

impl Place {
    /// False if it is certain that the machine has restarted since, or is another.
    pub fn may_be_of_boot(self, boot: Uuid) -> bool {
        self.boot == boot || [self.boot, boot].contains(&UNKNOWN_BOOT)
    }
}

/// A pid with its start time, which tells the process from a later one that reuses the pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Process {
    pub pid: u32,
    pub start: u64,
}

/// An order to stop a job. It cannot be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StopOrder {
    pub reason: Loss,
    pub since: Stamp,
    /// Someone has taken on the sending of TERM, so nobody else sends it.
    #[serde(rename = "warned")]
    pub has_had_term: bool,
}

impl HolderKind {
    pub fn id(&self) -> Cow<'_, str> {
        match self {
            Self::Detached { id, .. } => id.into(),
            Self::Guard { id, .. } | Self::Job(Job { id, .. }) => {
                id.hyphenated().encode_lower(&mut Uuid::encode_buffer()).to_owned().into()
            }
        }
    }

    /// The token and pid of an attached claim.
    fn attachment(&self) -> Option<(Token, u32)> {
        match self {
            Self::Detached { .. } => None,
            Self::Guard { id, pid, .. } | Self::Job(Job { id, pid, .. }) => Some((*id, *pid)),
        }
    }
}

impl Holder {
    pub fn seat(&self) -> Seat {
        Seat(self.mode, self.purpose)
    }

    /// Whether it is a job whose run has been recorded, and that stays for its log or its hook.
    pub fn is_in_hook(&self) -> bool {
        self.job().is_some_and(|job| job.is_in_hook)
    }

    pub fn token(&self) -> Option<Token> {
        self.kind.attachment().map(|(token, _)| token)
    }

    pub fn pid(&self) -> Option<u32> {
        self.kind.attachment().map(|(_, pid)| pid).or(self.owner().map(|owner| owner.pid))
    }

    /// Where its pid means something.
    pub fn place(&self) -> Option<Place> {
        match &self.kind {
            HolderKind::Detached { owner, .. } => owner.map(|owner| owner.place),
            HolderKind::Guard { place, .. } | HolderKind::Job(Job { place, .. }) => *place,
        }
    }

    pub fn owner(&self) -> Option<Owner> {
        if let HolderKind::Detached { owner, .. } = self.kind { owner } else { None }
    }

    pub fn job(&self) -> Option<&Job> {
        if let HolderKind::Job(job) = &self.kind { Some(job) } else { None }
    }

    pub(super) fn job_mut(&mut self) -> Option<&mut Job> {
        if let HolderKind::Job(job) = &mut self.kind { Some(job) } else { None }
    }

    pub fn stop(&self) -> Option<StopOrder> {
        self.job()?.stop
    }

    /// What the caller with the id `me` may do about this holder.
    pub(super) fn decide(&self, me: &str, now: &Now) -> Decision {
        decide(
            me,
            Some(&self.kind.id()),
            now.reading(self.renewed),
            now.steady.micros,
            self.ttl.map(Secs::get),
        )
    }

    pub fn is_expired(&self, now: &Now) -> bool {
        verdict_on(self.renewed, self.ttl.map(Secs::get), now) == Decision::Expired
    }

    /// False only for a detached claim that is past its TTL.
    pub fn is_at_work(&self, now: &Now) -> bool {
        self.token().is_some() || !self.is_expired(now)
    }

    /// Past its TTL and not a job, so a contender may take its place at once.
    pub(super) fn is_displaceable(&self, now: &Now) -> bool {
        self.job().is_none() && self.is_expired(now)
    }

    /// The time until the TTL runs out, if there is one and it has not.
    pub fn ttl_left(&self, now: &Now) -> Option<Duration> {
        now.left(self.renewed?, self.ttl?.get())
    }

    pub(super) fn last_heartbeat(&self) -> Option<Heartbeat> {
        Some(Heartbeat { received: self.heartbeat?, timeout: self.lease_timeout?.get() })
    }

    /// The time until this holder's standing changes with nobody acting.
    pub fn next_deadline(&self, now: &Now) -> Option<Duration> {
        let heartbeat =
            self.last_heartbeat().and_then(|last| now.left(last.received, last.timeout));
        self.ttl_left(now).into_iter().chain(heartbeat).min()
    }

    /// Who this is and for how long it has held the lease, for messages.
    pub fn describe(&self, now: &Now) -> String {
        let program = self.program.as_deref().unwrap_or("a process");
        let mut who = match (self.token(), self.pid()) {
            (Some(_), Some(pid)) => format!("{program} (pid {pid}"),
            (_, Some(pid)) => format!("id {} (pid {pid}", self.kind.id()),
            (_, None) => format!("id {} (detached", self.kind.id()),
        };
        if let (Some(host), Some(_)) = (&self.host, self.heartbeat) {
            who += &format!(" on {host}");
        }
        if let Some(label) = &self.label {
            who += &format!(", \"{label}\"");
        }
        format!("{who}) for {}", format_duration(span(self.since, now.wall)))
    }
}

/// What the decision table tells anyone but its owner about a stamp.
pub(super) fn verdict_on(stamp: Option<Stamp>, ttl: Option<Duration>, now: &Now) -> Decision {
    decide("contender", Some("holder"), now.reading(stamp), now.steady.micros, ttl)
}
