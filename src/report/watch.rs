//! Following changes to leases as they happen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::reading::{status_of, with_latest};
use super::{Run, State, Status, Store};
use crate::core::{Holder, HolderInfo, Name, Record, Waiter, just_after};
use crate::error::{Error, Result};
use crate::lease::Reader;
use crate::os;
use crate::store::{Changes, SOON, Snapshot, Wakeups};

/// The most descriptors that a watch keeps open to hear of deaths. Past that, it looks on a timer.
const MAX_DEATH_WATCHES: usize = 256;

/// A change to a lease, with the lease's status after it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(rename = "event")]
    pub kind: EventKind,
    /// The lease afterwards.
    #[serde(flatten)]
    pub status: Status,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum EventKind {
    /// Nothing yet: this is how the lease stood when the watch began.
    Initial,
    /// The last of its holders is new.
    Granted,
    /// A claim ended. It is this event's last run, even if it only held the lease.
    Released,
    /// A refresh saved a new value.
    Value,
    /// The queue changed.
    Queue,
    /// A sweep moved on.
    Progress,
    /// Anything else, such as a renewal, an expiry or a caller turned away.
    Changed,
}

/// A blocking iterator of [`Event`]s, made by [`Lease::watch`](crate::Lease::watch) or
/// [`Store::watch`].
///
/// It sleeps until something changes, and holders never wait for it. A slow watcher still hears of
/// every run that the history keeps, while changes to the queue may be merged. An error about one
/// lease does not end it; one about the whole store does.
pub struct Watch {
    store: Store,
    /// `None` after it has failed.
    changes: Option<Box<dyn Changes>>,
    seen: BTreeMap<Name, Seen>,
    /// What may change a lease with no write to the store: a death or a deadline.
    alarms: BTreeMap<Name, Wakeups>,
    ready: VecDeque<Result<Event>>,
}

struct Seen {
    status: Status,
    holders: Vec<Holder>,
    fence: u64,
    runs: u64,
}

impl Watch {
    pub(super) fn new(store: &Store, only: Option<Name>) -> Result<Self> {
        let mut changes = Arc::clone(&store.backend).changes(only.clone())?;
        let names: BTreeSet<_> = changes.take()?.into_iter().chain(only).collect();
        let mut watch = Self {
            store: store.clone(),
            changes: Some(changes),
            seen: BTreeMap::new(),
            alarms: BTreeMap::new(),
            ready: VecDeque::new(),
        };
        names.into_iter().for_each(|name| watch.report_changes(name, true));
        Ok(watch)
    }

    /// The next event, or `None` if there is none within `limit`.
    pub fn next_timeout(&mut self, limit: Duration) -> Result<Option<Event>> {
        let deadline = Instant::now().checked_add(limit);
        while self.ready.is_empty() {
            let ended = || Error::invalid("this watch has ended with an error; start another");
            let mut changes = self.changes.take().ok_or_else(ended)?;
            self.wait(&mut *changes, deadline)?
                .into_iter()
                .for_each(|name| self.report_changes(name, false));
            self.changes = Some(changes);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        self.ready.pop_front().transpose()
    }

    /// Sleeps until some leases may have changed, and returns which.
    fn wait(
        &mut self,
        changes: &mut dyn Changes,
        limit: Option<Instant>,
    ) -> Result<BTreeSet<Name>> {
        let timer = changes.source().is_none().then(|| Instant::now() + 2 * SOON);
        let until = self.alarms.values().filter_map(|it| it.due).chain(timer).chain(limit).min();
        os::wait(self.alarms.values().flat_map(Wakeups::sources).chain(changes.source()), until)
            .map_err(|cause| Error::os("wait for a change", cause))?;
        self.alarms.values_mut().for_each(|wakeups| wakeups.listen(None));
        let due = self.alarms.iter().filter(|(_, it)| it.is_due()).map(|(name, _)| name.clone());
        Ok(due.chain(changes.take()?).collect())
    }

    fn report_changes(&mut self, name: Name, initial: bool) {
        self.alarms.remove(&name);
        let lease = self.store.lease_named(name);
        if let Err(error) = lease.read(|reader| self.compare(reader, initial)) {
            self.ready.push_back(Err(error));
        }
    }

    fn compare(&mut self, reader: &mut Reader<'_>, initial: bool) -> Result<()> {
        let snapshot = reader.living()?;
        let (record, status) = (&snapshot.record, status_of(&self.store, reader, &snapshot)?);
        let was_free =
            self.seen.get(&record.name).is_none_or(|seen| seen.status.state == State::Free);
        if !initial && was_free && record.is_incomplete && record.holders.is_empty() {
            // A lease's first grant looks like a lost record until it is written down.
            self.alarms.insert(record.name.clone(), Wakeups::after(SOON));
            return Ok(());
        }
        let before = self.seen.remove(&record.name);
        let events = if initial {
            vec![Event { kind: EventKind::Initial, status: status.clone() }]
        } else {
            let before = before.unwrap_or_else(|| Seen::unused(&status));
            before.events_to(&status, record, &before.missed_runs(reader, &snapshot)?)
        };
        self.ready.extend(events.into_iter().map(Ok));

        let in_use: usize = self.alarms.values().map(|it| it.deaths.len()).sum();
        // A holder may take two: one for its job and one for its supervisor.
        let watched = record.holders.len().min(MAX_DEATH_WATCHES.saturating_sub(in_use) / 2);
        let mut wakeups = if record.holders.is_empty() && record.waiters.is_empty() {
            Wakeups::default()
        } else {
            // Each waiter but the last is watched by the one behind it, which writes its death down.
            let last = record.waiters.last().map(|waiter| Waiter::clone(waiter));
            reader.session.watch(&record.holders[..watched], last.as_slice())
        };
        let is_blind = record.is_incomplete || watched < record.holders.len();
        let deadlines = record.holders.iter().filter_map(|it| it.next_deadline(&snapshot.now));
        let enabled = record.disabled().and_then(|it| it.left(snapshot.now.wall));
        for left in deadlines.chain(enabled).chain(is_blind.then_some(SOON)) {
            wakeups.within(just_after(left));
        }
        if wakeups.due.is_some() || !wakeups.deaths.is_empty() {
            self.alarms.insert(record.name.clone(), wakeups);
        }
        let Record { name, holders, fence, runs, .. } = snapshot.record;
        self.seen.insert(name, Seen { status, holders, fence, runs });
        Ok(())
    }
}

impl Seen {
    /// How a lease stands before its first use.
    fn unused(like: &Status) -> Self {
        let status = Status {
            state: State::Free,
            holders: Vec::new(),
            waiters: Vec::new(),
            last_run: None,
            last_job: None,
            last_success: None,
            last_fresh: None,
            unscheduled_success: None,
            schedule: None,
            holds: Vec::new(),
            disabled: None,
            busy_skips: 0,
            sweep: None,
            value_obtained: None,
            damage: None,
            ..like.clone()
        };
        Self { status, holders: Vec::new(), fence: 0, runs: 0 }
    }

    /// The runs that have ended since, oldest first.
    fn missed_runs(&self, reader: &mut Reader<'_>, snapshot: &Snapshot) -> Result<Vec<Run>> {
        let record = &snapshot.record;
        let holds = |holders: &[Holder], fence| holders.iter().any(|holder| holder.fence == fence);
        // A holder that stays for its hook is in the history before it leaves.
        let left = self.holders.iter().filter(|old| !holds(&record.holders, old.fence)).count();
        let history = match (record.runs.wrapping_sub(self.runs) as usize).saturating_add(left) {
            0 => Vec::new(),
            count => reader.last_runs(
                count.saturating_add(self.holders.len() + record.holders.len()),
                record.fence,
            )?,
        };
        let mut runs = with_latest(history, snapshot);
        runs.retain(|run| {
            (run.fence > self.fence || holds(&self.holders, run.fence))
                && run.fence <= record.fence
                && !holds(&record.holders, run.fence)
        });
        Ok(runs.into_iter().map(Run::from).collect())
    }

    /// The steps from here to `after`, with the grants and releases that fell between two looks.
    fn events_to(&self, after: &Status, record: &Record, runs: &[Run]) -> Vec<Event> {
        let mut events = Vec::new();
        let mut step = Status {
            holders: self.status.holders.clone(),
            last_run: self.status.last_run.clone(),
            ..after.clone()
        };
        let mut emit = |kind, status: &Status| events.push(Event { kind, status: status.clone() });
        for run in runs {
            if step.holders.iter().all(|holder| holder.fence != run.fence) {
                let Run { id, pid, mode, fence, started: since, program, label, host, .. } =
                    run.clone();
                step.holders.push(HolderInfo {
                    id,
                    pid,
                    mode,
                    slot: None,
                    fence,
                    since,
                    expires: None,
                    program,
                    label,
                    host,
                    orphans: None,
                });
                step.state = State::Held;
                emit(EventKind::Granted, &step);
            }
            step.holders.retain(|holder| holder.fence != run.fence);
            step.state = if step.holders.is_empty() { State::Free } else { State::Held };
            step.last_run = Some(run.clone());
            emit(EventKind::Released, &step);
        }
        let before = &self.status;
        // Each grant has its own event, the last of them with the status in full.
        let old = after.holders.iter().filter(|holder| holder.fence <= self.fence).count();
        for count in old + 1..after.holders.len() {
            emit(
                EventKind::Granted,
                &Status { holders: after.holders[..count].into(), ..after.clone() },
            );
        }
        let granted = old < after.holders.len();
        let timing = |holder: &Holder| (holder.fence, holder.renewed, holder.ttl);
        let rest = |status: &Status| {
            (
                status.state,
                status.last_success,
                status.last_fresh,
                status.busy_skips,
                status.damage.clone(),
                status.holds.clone(),
                status.schedule.clone(),
            )
        };
        let kind = if granted {
            Some(EventKind::Granted)
        } else if !runs.is_empty() {
            (step.state != after.state).then_some(EventKind::Changed)
        } else if after.waiters != before.waiters {
            Some(EventKind::Queue)
        } else if after.sweep != before.sweep {
            Some(EventKind::Progress)
        } else {
            (record.runs != self.runs
                || record.holders.iter().map(timing).ne(self.holders.iter().map(timing))
                || rest(after) != rest(before))
            .then_some(EventKind::Changed)
        };
        if let Some(kind) = kind {
            emit(kind, after);
        }
        if after.value_obtained.is_some() && after.value_obtained != before.value_obtained {
            emit(EventKind::Value, after);
        }
        events
    }
}

impl Iterator for Watch {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        self.changes.as_ref()?;
        self.next_timeout(Duration::MAX).transpose()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("store", &self.store).finish_non_exhaustive()
    }
}
