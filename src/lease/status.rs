//! Looking at a lease. Nothing here takes it or delays anyone.

use jiff::{SignedDuration, Timestamp};

use super::handle::Lease;
use super::orphans::orphans_of;
use super::outlook::{Delay, Problem, ScheduleInfo};
use super::reader::Reader;
use super::report::{Run, State, Status, WaiterInfo};
use crate::calendar::Local;
use crate::core::{Change, Holder, HolderInfo, Now, Outlook, Queued, Rank, RunEntry};
use crate::error::Result;
use crate::os;
use crate::store::Snapshot;

impl Lease {
    /// Who holds the lease, who waits, and how its runs have gone. A name never used is free.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// let lease = store.lease("index")?;
    /// let guard = lease.acquire()?;
    /// assert_eq!(lease.status()?.holders[0].fence, guard.fence());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn status(&self) -> Result<Status> {
        self.read(|reader| {
            let snapshot = reader.living()?;
            Ok(status_of(reader, &snapshot))
        })
    }

    /// Whether the store has anything under this name. It has not before the first use, or after
    /// [`Lease::forget`].
    pub fn exists(&self) -> Result<bool> {
        self.read(|reader| Ok(reader.record()?.exists))
    }

    /// Recent runs, newest last. The store keeps several hundred.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// let lease = store.lease("index")?;
    /// lease.acquire()?.fail()?;
    /// assert_eq!(lease.history()?[0].outcome, tenure::Outcome::Failed);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn history(&self) -> Result<Vec<Run>> {
        self.read(|reader| {
            let snapshot = reader.living()?;
            let runs = with_latest(reader.history()?, &snapshot);
            Ok(runs.into_iter().map(Run::from).collect())
        })
    }
}

/// Adds the runs that have yet to reach the history.
pub(super) fn with_latest(mut runs: Vec<RunEntry>, snapshot: &Snapshot) -> Vec<RunEntry> {
    for latest in snapshot.crashed.iter().chain(snapshot.record.account.last_run()) {
        if runs.iter().all(|run| run.fence != latest.fence) {
            runs.push(latest.clone());
        }
    }
    runs
}

pub(super) fn status_of(reader: &mut Reader<'_>, snapshot: &Snapshot) -> Status {
    let Snapshot { record, now, unsupervised, .. } = snapshot;
    let state_of = |holder: &Holder| match () {
        () if holder.is_expired(now) => State::Expired,
        () if unsupervised.contains(&holder.fence) => State::Orphaned,
        () => State::Held,
    };
    let states =
        record.holders.iter().map(state_of).chain(record.is_incomplete.then_some(State::Held));
    let (account, terms) = (&record.account, record.account.terms.as_ref());
    let outlook = Outlook {
        record,
        every: terms.and_then(|terms| terms.every.as_ref()?.parse().ok()),
        now: now.wall,
        machine: os::machine(),
        calendar: &Local::of(terms),
    };
    let problems = [
        account
            .failure()
            .map(|run| Problem::Failed { outcome: run.outcome, exit_code: run.exit_code }),
        outlook.overdue_since().map(|since| Problem::Overdue { since }),
        record.holders.iter().any(|holder| holder.is_expired(now)).then_some(Problem::Expired),
        (!unsupervised.is_empty()).then_some(Problem::Orphaned),
        snapshot.damage.is_some().then_some(Problem::Damaged),
    ];
    let mut describe = |holder: &Holder| HolderInfo {
        orphans: unsupervised
            .contains(&holder.fence)
            .then(|| orphans_of(reader.session, holder))
            .flatten(),
        ..holder_info(holder, now)
    };
    Status {
        name: record.name.as_str().to_owned(),
        state: states.max().unwrap_or(State::Free),
        holders: record.holders.iter().map(&mut describe).collect(),
        waiters: record.waiters.iter().filter_map(waiter_info).collect(),
        last_run: account.last_run().cloned().map(Run::from),
        last_job: account.result.clone().map(Run::from),
        last_success: account.success.as_ref().map(|success| success.started),
        last_fresh: account.fresh,
        unscheduled_success: account
            .later
            .as_ref()
            .filter(|run| run.outcome.is_success())
            .map(|run| run.started),
        schedule: terms.and_then(ScheduleInfo::of),
        next_due: outlook.next_due(),
        delays: Delay::all(&outlook),
        disabled: record.disabled.clone(),
        problems: problems.into_iter().flatten().collect(),
        busy_skips: record.busy_skips,
        sweep: record.sweep,
        value_obtained: record.value_obtained,
        value_expires: record.value_expires,
        damage: snapshot.damage.clone(),
        read_at: now.wall,
    }
}

pub(super) fn holders_in(change: &Change<'_>) -> Vec<HolderInfo> {
    change.record().holders.iter().map(|holder| holder_info(holder, &change.now())).collect()
}

fn holder_info(holder: &Holder, now: &Now) -> HolderInfo {
    let expires = || {
        let ttl = SignedDuration::try_from(holder.ttl?.get()).ok()?;
        now.wall.checked_sub(now.since(holder.renewed?)?).ok()?.checked_add(ttl).ok()
    };
    HolderInfo {
        id: holder.kind.id().into_owned(),
        pid: holder.pid(),
        mode: holder.mode,
        slot: holder.slot,
        fence: holder.fence,
        since: holder.since,
        expires: expires(),
        program: holder.program.clone(),
        label: holder.label.clone(),
        host: holder.host.clone(),
        orphans: None,
    }
}

fn waiter_info(waiter: &Queued) -> Option<WaiterInfo> {
    let priority = match waiter.rank {
        Rank::Priority(priority) => priority,
        Rank::Steal => i32::MAX,
        Rank::Superseded => return None,
    };
    let id = waiter.alias.clone().unwrap_or_else(|| waiter.id.to_string());
    let since = Timestamp::from_microsecond(waiter.since).unwrap_or_default();
    Some(WaiterInfo { id, pid: waiter.pid, mode: waiter.mode, priority, since })
}
