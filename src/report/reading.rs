//! Working out a status from a record.

use jiff::Timestamp;

use super::outlook::{Delay, Problem, ScheduleInfo};
use super::status::{State, Status, WaiterInfo};
use crate::calendar::Local;
use crate::core::{
    Account, Holder, HolderInfo, Name, Outlook, Queued, Rank, Room, Run, RunEntry, Seat, Upstream,
};
use crate::error::Result;
use crate::lease::{Lease, Reader, Store, orphans_of};
use crate::os;
use crate::store::Snapshot;

/// Adds the runs that have yet to reach the history.
pub(super) fn with_latest(mut runs: Vec<RunEntry>, snapshot: &Snapshot) -> Vec<RunEntry> {
    for latest in snapshot.crashed.iter().chain(snapshot.record.account.last_run()) {
        if runs.iter().all(|run| run.fence != latest.fence) {
            runs.push(latest.clone());
        }
    }
    runs
}

/// How the lease `name` stands, for the work that has this `account` and follows it.
fn upstream(store: &Store, name: &Name, account: &Account) -> Result<Upstream> {
    store.lease_named(name.clone()).read(|reader| {
        let Snapshot { record, exists, .. } = reader.living()?;
        let last_run = record.account.last_run().cloned();
        let runs = if account.awaits(name, last_run.as_ref(), false) {
            Vec::new()
        } else {
            reader.history()?
        };
        let is_unfollowed =
            |run: &&RunEntry| run.outcome.is_success() && run.fence > account.followed(name);
        let unfollowed_since = runs.iter().find(is_unfollowed).map(|run| run.finished);
        let is_closed = record.disabled().is_some()
            || !Room::holding(record.holders.iter().map(Holder::seat)).admits(Seat::FOLLOWER);
        Ok(Upstream { name: name.clone(), exists, is_closed, last_run, unfollowed_since })
    })
}

/// A lease's status, and the account that it was worked out from.
pub(super) fn look(lease: &Lease) -> Result<(Status, Account)> {
    lease.read(|reader| {
        let snapshot = reader.living()?;
        Ok((status_of(lease.store(), reader, &snapshot)?, snapshot.record.account))
    })
}

pub(super) fn status_of(
    store: &Store,
    reader: &mut Reader<'_>,
    snapshot: &Snapshot,
) -> Result<Status> {
    let Snapshot { record, now, unsupervised, .. } = snapshot;
    let state_of = |holder: &Holder| {
        if holder.is_expired(now) {
            State::Expired
        } else if unsupervised.contains(&holder.fence) {
            State::Orphaned
        } else {
            State::Held
        }
    };
    let states =
        record.holders.iter().map(state_of).chain(record.is_incomplete.then_some(State::Held));
    let (account, terms) = (&record.account, record.account.terms.as_ref());
    let followed = terms.iter().flat_map(|terms| &terms.after);
    let upstreams =
        followed.map(|name| upstream(store, name, account)).collect::<Result<Vec<_>>>()?;
    let name_of = |upstream: &Upstream| upstream.name.as_str().to_owned();
    let unknown: Vec<_> = upstreams.iter().filter(|it| !it.exists).map(name_of).collect();
    let outlook = Outlook {
        upstreams: &upstreams,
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
        outlook.left_disabled_since().map(|since| Problem::Disabled { since }),
        (!unknown.is_empty()).then_some(Problem::Dangling),
    ];
    let mut describe = |holder: &Holder| HolderInfo {
        orphans: unsupervised
            .contains(&holder.fence)
            .then(|| orphans_of(reader.session, holder))
            .flatten(),
        ..holder.info(now)
    };
    Ok(Status {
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
        awaits: outlook.awaited().map(name_of).collect(),
        unknown,
        holds: record.holds.clone(),
        disabled: record.disabled().cloned(),
        problems: problems.into_iter().flatten().collect(),
        busy_skips: record.busy_skips,
        sweep: record.sweep,
        value_obtained: record.value_obtained,
        value_expires: record.value_expires,
        damage: snapshot.damage.clone(),
        read_at: now.wall,
    })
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
