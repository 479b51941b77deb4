//! The one account of how a lease's own work has gone.
//!
//! Whether work is due, its health, its hooks and what a job is told of the last run all come from here.
//! It goes by the order of events and never compares their dates, which a wrong clock may have set.
//!
//! The account is part of the record. Whenever it gains something that must outlast a power cut, the store
//! also syncs a copy of it, the *ledger*.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::core::name::Name;
use crate::core::{
    AttemptedWork, Digest, FORMAT_VERSION, Outcome, RunEntry, Secs, Terms, UNKNOWN_BOOT,
    Unreadable, is_default, migration,
};

/// The most spells of being disabled that an account has. The oldest are dropped.
const MAX_BREAKS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    /// Rises with every change, and so tells whether the record or the ledger has the later account.
    pub serial: u64,
    /// How the work was last called for.
    #[serde(skip_serializing_if = "is_default")]
    pub terms: Option<Terms>,
    /// The work has had a scheduled run. From then on only those count, so that a restore run by hand
    /// cannot hide a backup that fails.
    #[serde(skip_serializing_if = "is_default")]
    pub is_scheduled: bool,
    /// The last run that counts, and that succeeded or failed.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<RunEntry>,
    /// The last run, if that is not `result`: it was by hand, or was paused or stolen.
    #[serde(skip_serializing_if = "is_default")]
    pub later: Option<RunEntry>,
    /// `result` is a failure, and no test has found the work done since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_failing: bool,
    /// The last success that counts.
    #[serde(skip_serializing_if = "is_default")]
    pub success: Option<Success>,
    /// When an `unless` test last found nothing to do.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: Option<Timestamp>,
    /// The boots that have seen a scheduled success, oldest first: the last 16, or 1,000 for work that
    /// is due once a boot in a store that hosts share.
    #[serde(skip_serializing_if = "is_default")]
    pub boots: Vec<Uuid>,
    /// The fence of a run that began and did not succeed, whose leftovers may pass for the work.
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: Option<AttemptedWork>,
    /// The runs that a failure hook has yet to hear of, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub owed: Vec<Owed>,
    /// When the lease was disabled and enabled again, since the work was last done.
    #[serde(skip_serializing_if = "is_default")]
    pub breaks: Vec<(Timestamp, Timestamp)>,
    /// Since when calls have found the work due, and their condition not met.
    #[serde(skip_serializing_if = "is_default")]
    pub unmet_since: Option<Timestamp>,
    /// Someone has been told that the lease is unwell, and not yet that it has recovered.
    #[serde(skip_serializing_if = "is_default")]
    pub alert: Option<Alert>,
}

/// A run that did the work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Success {
    pub fence: u64,
    /// For a sweep, when its cycle began.
    pub started: Timestamp,
    pub finished: Timestamp,
    /// How long it held the lease, by a clock that does not step.
    pub took: Secs,
    /// The machine that it ran on.
    pub boot: Uuid,
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// It had a schedule, and so satisfies one.
    #[serde(skip_serializing_if = "is_default")]
    pub is_scheduled: bool,
    /// The hash of its path and its key together.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<Digest>,
    /// How long a splay had put it off.
    #[serde(skip_serializing_if = "is_default")]
    pub delay: Secs,
    /// It comes from format 1, in which a path that it made has no record of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub owns_path: bool,
    /// For each lease that it followed, the fence of the last success there that it came after.
    #[serde(skip_serializing_if = "is_default")]
    pub followed: Followed,
}

pub(crate) type Followed = BTreeMap<Name, u64>;

/// What a failed health check is about. An alert also stands for later trouble of its own kind, or of one listed before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Trouble {
    /// Something keeps the work from being tried, and a person puts that right without running it.
    Setup,
    Work,
}

/// What someone was told of, with the work's last success and last passed test at the time. A later one mends it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alert {
    trouble: Trouble,
    success: Option<u64>,
    fresh: Option<Timestamp>,
}

impl Success {
    /// When it was called for, which is when it began but for its splay.
    pub(in crate::core) fn called(&self) -> Timestamp {
        self.started.checked_sub(self.delay.get()).unwrap_or(self.started)
    }
}

/// A run that failed, and of which no failure hook has heard to the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owed {
    pub fence: u64,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<u32>,
    /// How the run before it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub previous: Option<Outcome>,
    /// The job had a failure hook, so the lease is kept for the next that has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub had_hook: bool,
    /// The fence of the last claim under which a hook was to be told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken_by: Option<u64>,
}

/// The machine that asks whether work is due.
#[derive(Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub host: &'a str,
    pub boot: Uuid,
    pub uptime: Duration,
}

#[derive(Serialize, Deserialize)]
struct Ledger<A> {
    version: u64,
    account: A,
}

impl Account {
    /// That of work whose only run was a scheduled success.
    pub fn after(started: Timestamp, boot: Uuid) -> Self {
        let success = Success { started, boot, is_scheduled: true, ..Success::default() };
        Self { success: Some(success), boots: vec![boot], ..Self::default() }
    }

    pub fn to_ledger(&self) -> Vec<u8> {
        // No field's serializer can fail.
        serde_json::to_vec(&Ledger { version: FORMAT_VERSION, account: self }).unwrap_or_default()
    }

    pub(in crate::core) fn from_ledger(bytes: &[u8]) -> Result<Self, Unreadable> {
        let read = |bytes: &[u8]| Unreadable::check(bytes, |it: &Ledger<Self>| it.version);
        read(bytes)
            .or_else(|fault| read(&migration::ledger(bytes).ok_or(fault)?))
            .map(|it| it.account)
    }

    /// The run of its work that ended last, whether or not it counts.
    pub fn last_run(&self) -> Option<&RunEntry> {
        self.later.as_ref().or(self.result.as_ref())
    }

    /// The success that a schedule counts from.
    pub fn scheduled_success(&self) -> Option<&Success> {
        self.success.as_ref().filter(|success| success.is_scheduled)
    }

    pub fn failure(&self) -> Option<&RunEntry> {
        self.result.as_ref().filter(|_| self.is_failing)
    }

    /// Whether work that follows the lease `name` must wait, if `last` is the last run there. With `redoes`,
    /// a success that it has followed already will do.
    pub fn awaits(&self, name: &Name, last: Option<&RunEntry>, redoes: bool) -> bool {
        !last.is_some_and(|run| {
            run.outcome.is_success() && (redoes || run.fence > self.followed(name))
        })
    }

    /// The fence of the last success of the lease `name` that a success of this work has followed, or 0.
    pub fn followed(&self, name: &Name) -> u64 {
        self.success.as_ref().and_then(|it| it.followed.get(name)).copied().unwrap_or(0)
    }

    /// What `alert` is to become once someone has been told, if there is anything to tell.
    pub fn news(&self, trouble: Option<Trouble>) -> Option<Option<Alert>> {
        let success = self.success.as_ref().map(|it| it.fence);
        let present = |trouble| Alert { trouble, success, fresh: self.fresh };
        match (self.alert, trouble) {
            (told, Some(trouble)) if told.is_none_or(|told| told.trouble < trouble) => {
                Some(Some(present(trouble)))
            }
            (Some(told), None) if told != present(told.trouble) => Some(None),
            _ => None,
        }
    }

    /// Whether losing it would lose a schedule, a key, unfinished work, an alert or a crash that a hook waits for.
    pub(in crate::core) fn must_be_kept(&self) -> bool {
        self.terms.as_ref().is_some_and(Terms::is_scheduled)
            || self.is_scheduled
            || self.scheduled_success().is_some()
            || self.unfinished.is_some()
            || self.alert.is_some()
            || self.owed.iter().any(|owed| owed.had_hook)
    }

    /// Goes by the boot's id, or where one of the two is not known, by when the machine started.
    pub(in crate::core) fn has_seen_boot_of(&self, machine: Machine<'_>, now: Timestamp) -> bool {
        let is_since_boot = |last: &Success| {
            let age = Duration::try_from(now.duration_since(last.started));
            [last.boot, machine.boot].contains(&UNKNOWN_BOOT)
                && last.host.as_ref().is_none_or(|host| host == machine.host)
                && age.is_ok_and(|age| age <= machine.uptime)
        };
        (machine.boot != UNKNOWN_BOOT && self.boots.contains(&machine.boot))
            || self.scheduled_success().is_some_and(is_since_boot)
    }

    /// Whether a run counts that had a schedule, or had none. The first with one drops what others did.
    fn admit(&mut self, is_scheduled: bool) -> bool {
        self.unmet_since = None;
        if is_scheduled && !self.is_scheduled {
            (self.is_scheduled, self.fresh) = (true, None);
            self.success = self.scheduled_success().cloned();
        }
        is_scheduled || !self.is_scheduled
    }

    /// Adds a run of the work, with its `success` if it was one.
    pub(in crate::core) fn add_run(
        &mut self,
        run: RunEntry,
        is_scheduled: bool,
        success: Option<Success>,
    ) {
        let has_failed = matches!(
            run.outcome,
            Outcome::Failed | Outcome::Killed | Outcome::Expired | Outcome::Crashed
        );
        if !self.admit(is_scheduled) || !(has_failed || success.is_some()) {
            self.later = Some(run);
            return;
        }
        (self.result, self.later, self.is_failing) = (Some(run), None, has_failed);
        // Of holders that ran side by side, the one that began last has the newest work.
        if success.as_ref().map(|it| it.fence) > self.success.as_ref().map(|it| it.fence) {
            self.success = success;
            self.breaks.clear();
        }
    }

    /// Notes that a test has found the work done.
    pub(in crate::core) fn add_fresh(&mut self, is_scheduled: bool, now: Timestamp) {
        if self.admit(is_scheduled) {
            (self.fresh, self.is_failing) = (Some(now), false);
            self.breaks.clear();
        }
    }

    /// Remembers at most `limit` boots.
    pub(in crate::core) fn add_boot(&mut self, boot: Uuid, limit: usize) {
        self.boots.retain(|other| *other != boot);
        push_within(&mut self.boots, boot, limit);
    }

    pub(in crate::core) fn add_break(&mut self, from: Timestamp, to: Timestamp) {
        push_within(&mut self.breaks, (from, to), MAX_BREAKS);
    }
}

/// Adds `item` to `list`, and drops the oldest that are over the `limit`.
pub(in crate::core) fn push_within<T>(list: &mut Vec<T>, item: T, limit: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(limit));
}
