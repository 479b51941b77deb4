//! A holder as callers see it.

use std::fmt::{self, Display};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::change::Change;
use super::holder::Holder;
use crate::core::Mode;
use crate::core::json::{maybe_time, mode, time};
use crate::core::time::Now;

/// One holder of a lease.
///
/// The holder of a [`FileLock`](crate::FileLock) and the builder of a
/// [`CacheEntry`](crate::CacheEntry) are described so too, with an empty `id` and a `fence` of 0.
/// Nothing tells when a file was locked, so `since` is then when its holder was seen.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HolderInfo {
    /// The claim's id.
    pub id: String,
    /// The holding process, or `None` for a detached claim.
    pub pid: Option<u32>,
    /// How it shares the lease.
    #[serde(flatten, serialize_with = "mode")]
    pub mode: Mode,
    /// Its [number](crate::Guard::slot), if it holds a slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot: Option<u32>,
    /// The fence of its grant.
    pub fence: u64,
    /// When it was granted.
    #[serde(serialize_with = "time")]
    pub since: Timestamp,
    /// When its TTL runs out, if it has one.
    #[serde(serialize_with = "maybe_time")]
    pub expires: Option<Timestamp>,
    /// The name of the job's program, or of the program that holds a guard.
    pub program: Option<String>,
    /// The label that its request gave.
    pub label: Option<String>,
    /// The machine that it runs on.
    pub host: Option<String>,
    /// For a job whose `tenure`, [`pid`](Self::pid), has died: what can be seen of the processes that
    /// keep the lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<Vec<Orphan>>,
}

/// A process of a job whose `tenure` has died. The lease is held until all of them have ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Orphan {
    /// Its process id.
    pub pid: u32,
    /// The name of its program.
    pub program: Option<String>,
    /// False if it is only a suspect: something keeps the lease, and this process, which is newer
    /// than the job, does not let itself be examined. `ssh-agent` is such a program.
    pub certain: bool,
}

impl Display for Orphan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = if self.certain { "" } else { "perhaps " };
        write!(f, "{doubt}{} (pid {})", self.program.as_deref().unwrap_or("a process"), self.pid)
    }
}

impl Holder {
    pub fn info(&self, now: &Now) -> HolderInfo {
        let expires = || {
            let ttl = SignedDuration::try_from(self.ttl?.get()).ok()?;
            now.wall.checked_sub(now.since(self.renewed?)?).ok()?.checked_add(ttl).ok()
        };
        HolderInfo {
            id: self.kind.id().into_owned(),
            pid: self.pid(),
            mode: self.mode,
            slot: self.slot,
            fence: self.fence,
            since: self.since,
            expires: expires(),
            program: self.program.clone(),
            label: self.label.clone(),
            host: self.host.clone(),
            orphans: None,
        }
    }
}

impl Change<'_> {
    pub fn holders(&self) -> Vec<HolderInfo> {
        self.record.holders.iter().map(|holder| holder.info(&self.now)).collect()
    }
}
