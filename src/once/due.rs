//! Asking whether work is due, and recording that it was done. Tasks and sweeps share it.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::Schedule;
use crate::calendar::{Local, own_zone, zone_name};
use crate::core::{
    Account, AttemptedWork, Backoff, Calendar, Digest, Due, Ending, Every, Name, Outcome, Purpose,
    RunEntry, Secs, Terms, UNKNOWN_BOOT, Work, WorkId, format_duration,
};
use crate::error::{Error, Result};
use crate::lease::{Guard, Lease};
use crate::notice::NoticeKind;
use crate::os;
use crate::path::{Found, Made};
use crate::store::Snapshot;

/// The longest name of a time zone that a record keeps, in bytes.
const MAX_ZONE_BYTES: usize = 100;

impl Schedule {
    /// Whether a success can make the work not due.
    pub(crate) fn is_scheduled(&self) -> bool {
        self.every.is_some() || self.key.is_some() || !self.after.is_empty()
    }

    /// Whether the work is due whatever the store says.
    pub(crate) fn is_always_due(&self) -> bool {
        self.after.is_empty() && (self.force || !self.is_scheduled())
    }

    pub(super) fn check(&self, lease: &Lease) -> Result<()> {
        let is_local = self.every.is_some_and(Every::is_local);
        if is_local && zone_name(self.zone.as_deref()).is_some() {
            own_zone(self.zone.as_deref())?;
        }
        self.key.as_ref().map_or(Ok(()), WorkId::check)?;
        Err(Error::invalid(if self.within.is_some() && !is_local {
            "a time to start within needs a cron expression, or a period such as daily"
        } else if self.within == Some(Secs::default()) {
            "nothing can start within no time at all; give a longer one"
        } else if self.retry_after == Some(Backoff::Next) && self.every.is_none() {
            "a retry at the next time needs a period; give one, or a pause in place of next"
        } else if self.upstreams()?.contains(lease.valid_name()) {
            "work cannot follow its own lease; name another"
        } else {
            return Ok(());
        }))
    }

    fn calendar(&self) -> Local<'_> {
        Local::called(self.zone.as_deref())
    }

    /// The leases that the work follows.
    fn upstreams(&self) -> Result<Vec<Name>> {
        self.after.iter().map(|name| Name::new(name)).collect()
    }

    /// How long the splay puts this host's work on the lease `name` off.
    pub(super) fn delay(&self, name: &Name) -> Duration {
        if self.force || self.splay == Secs::default() {
            return Duration::ZERO;
        }
        let who = format!("{}\0{}", os::host(), name.as_str());
        let share = Uuid::new_v5(&Uuid::nil(), who.as_bytes()).as_fields().0;
        let micros = (self.splay.get().as_micros() * u128::from(share)) >> u32::BITS;
        Duration::from_micros(micros as u64)
    }

    /// This schedule as the lease keeps it.
    pub(super) fn terms(&self) -> Terms {
        let is_local = self.every.is_some_and(Every::is_local);
        Terms {
            every: self.every.map(|every| match every {
                Every::Interval(period) => exact(Secs::from(period).get()),
                _ => every.to_string(),
            }),
            zone: zone_name(self.zone.as_deref())
                .map(|(_, name)| name)
                .filter(|zone| is_local && zone.len() <= MAX_ZONE_BYTES),
            utc_offset: is_local
                .then(|| self.calendar().zone().to_offset(os::now().wall).seconds()),
            has_key: self.key.is_some(),
            redoes_unfinished: self.redoes_unfinished && self.is_scheduled(),
            splay: self.splay,
            within: self.within,
            after: self.upstreams().unwrap_or_default(),
            retry_after: self.retry_after,
            ..Terms::default()
        }
    }

    /// The path and the key, which tell this work from other work under the same lease.
    fn work(&self) -> Option<WorkId> {
        let Some(path) = &self.path else { return self.key.clone() };
        let path =
            path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or(path.into());
        let key = self.key.as_ref().map_or(&[][..], |key| &key.0);
        Some(WorkId([path.as_os_str().as_encoded_bytes(), b"\0", key].concat()))
    }

    /// Whether `key` is the digest of this schedule's path and key, if it has either.
    pub(crate) fn is_same_work(&self, key: Option<Digest>) -> bool {
        self.work().is_none_or(|own| key.is_some_and(|key| key.matches(&own)))
    }

    /// Says which work `guard`'s run is at, if that has a path or a key.
    pub(super) fn attempt(&self, guard: &Guard) -> Option<AttemptedWork> {
        Some(AttemptedWork { fence: guard.fence(), work: Digest::new(&self.work()?) })
    }

    /// Whether the failed run with this fence had the same path and key.
    pub(super) fn was_attempted_by(&self, fence: u64, last: Option<AttemptedWork>) -> bool {
        match last.filter(|attempt| attempt.fence == fence) {
            Some(attempt) => self.work().is_some_and(|own| attempt.work.matches(&own)),
            None => self.work().is_none(),
        }
    }

    /// Since when its period has been in force, as the lease stands in `snapshot`.
    pub(super) fn since(&self, Snapshot { record, now, .. }: &Snapshot) -> Timestamp {
        record.account.in_force_since(&self.terms(), now.wall).unwrap_or(now.wall)
    }

    /// When the period alone makes work due that has gone as `account` says.
    fn due_by_period(&self, account: &Account, since: Timestamp, now: Timestamp) -> Due {
        self.every
            .map_or(Due::Never, |it| it.due(account, since, now, os::machine(), &self.calendar()))
    }

    /// When a call that has sat out its splay by `now` was made. Periods go by the times of calls,
    /// or a splay would push work into the next one, which would then be skipped.
    pub(super) fn called(&self, lease: &Lease, now: Timestamp) -> Timestamp {
        let delay = if self.every == Some(Every::Boot) {
            Duration::ZERO
        } else {
            self.delay(lease.valid_name())
        };
        now.checked_sub(delay).unwrap_or(now)
    }

    /// Whether the period has moved on by `now`, for a holder, since work began at `began` in `boot`.
    pub(crate) fn is_later_period(
        &self,
        lease: &Lease,
        began: Timestamp,
        boot: Uuid,
        now: Timestamp,
    ) -> bool {
        let account = Account::after(self.called(lease, began), boot);
        self.due_by_period(&account, Timestamp::MIN, self.called(lease, now)) == Due::Now
    }

    /// When callers on this schedule are let in again after the run `last`.
    pub(super) fn backoff_ends(
        &self,
        lease: &Lease,
        last: Option<&RunEntry>,
        now: Timestamp,
    ) -> Due {
        let due_after = |started| {
            let account = Account::after(self.called(lease, started), UNKNOWN_BOOT);
            self.due_by_period(&account, Timestamp::MIN, self.call_time(lease, now))
        };
        match self.retry_after.zip(last) {
            Some((backoff, last)) if !self.force => backoff.ends(last, now, due_after),
            _ => Due::Now,
        }
    }

    /// When the call was made that asks at `now`.
    pub(super) fn call_time(&self, lease: &Lease, now: Timestamp) -> Timestamp {
        if self.has_splayed { self.called(lease, now) } else { now }
    }

    /// When work that is otherwise due may start, going by its window and by the leases that it follows.
    pub(super) fn may_start(
        &self,
        lease: &Lease,
        snapshot: &Snapshot,
        is_unfinished: bool,
    ) -> Result<Due> {
        for name in self.upstreams()? {
            if snapshot.record.account.awaits(
                &name,
                last_run_of(lease, &name)?.as_ref(),
                is_unfinished || self.force,
            ) {
                return Ok(Due::After);
            }
        }
        Ok(match self.every.zip(self.within) {
            Some((every, within)) if !self.force => every.window(
                within.get(),
                self.call_time(lease, snapshot.now.wall),
                &self.calendar(),
            ),
            _ => Due::Now,
        })
    }

    /// When the work is due, for a caller that has `guard` or has yet to ask for the lease. `has_leftovers`
    /// is asked if that matters. This also tells the observer, and may write the call's terms to the store.
    pub(crate) fn due(
        &self,
        lease: &Lease,
        guard: Option<&Guard>,
        snapshot: &Snapshot,
        has_leftovers: impl FnOnce() -> Result<bool>,
    ) -> Result<Due> {
        let (account, now) = (&snapshot.record.account, snapshot.now.wall);
        let success = account.scheduled_success();
        let has_new_key = !self.is_same_work(success.and_then(|it| it.key));
        let by_period = if self.force || has_new_key || (self.every.is_none() && self.key.is_none())
        {
            Due::Now
        } else {
            self.due_by_period(account, self.since(snapshot), self.call_time(lease, now))
        };
        let is_unfinished = (self.redoes_unfinished && account.unfinished.is_some())
            || ((by_period != Due::Now || !self.after.is_empty()) && has_leftovers()?);
        let due = match by_period {
            Due::Now => self.may_start(lease, snapshot, is_unfinished)?,
            _ if is_unfinished => self.may_start(lease, snapshot, true)?,
            later => later,
        };
        if guard.is_none() {
            self.note_call(lease, snapshot, due)?;
        } else if due != Due::Now {
            self.say_not_due(lease, due, now);
        }
        if due == Due::Now && self.is_scheduled() {
            let key = if has_new_key { " with a new key" } else { "" };
            match success {
                Some(last) => lease.explain(format_args!(
                    "due{key}; the last success began at {:.0}",
                    last.started
                )),
                None => lease.explain(format_args!("due{key}; it has never succeeded")),
            }
        }
        Ok(due)
    }

    /// Whoever has forced the work expects it to run, and is always told why it does not.
    pub(super) fn not_due_notice(&self) -> NoticeKind {
        if self.force { NoticeKind::Warning } else { NoticeKind::NotDue }
    }

    pub(super) fn say_not_due(&self, lease: &Lease, due: Due, now: Timestamp) {
        lease.store().tell(
            self.not_due_notice(),
            format_args!("{} is not due until {}", lease.valid_name(), Until(self, due, now)),
        );
    }

    /// Does what follows a call's first look, which has found when the work is `due`. A request for the
    /// lease brings its terms along, but a cron expression must be in force before a splay, and a follower
    /// may be turned away before it gets to its own lease.
    pub(super) fn note_call(&self, lease: &Lease, snapshot: &Snapshot, due: Due) -> Result<()> {
        let (account, now, name) =
            (&snapshot.record.account, snapshot.now.wall, lease.valid_name());
        let terms = self.terms();
        let is_new_cron = matches!(self.every, Some(Every::Cron(_)))
            && account.in_force_since(&terms, now).is_none();
        if is_new_cron {
            lease.update(|change| change.keep_lasting_terms(&terms))?;
        } else if (due != Due::Now || !self.after.is_empty()) && !account.has_terms(&terms, now) {
            lease.note(|change| change.keep_terms(&terms));
        }
        match due {
            Due::Now => self.report_overrun(lease, snapshot),
            Due::At(_) if is_new_cron => lease.store().tell(
                NoticeKind::Scheduled,
                format_args!(
                    "{name} has a new schedule, and will first run at {}",
                    Until(self, due, now)
                ),
            ),
            _ => self.say_not_due(lease, due, now),
        }
        Ok(())
    }

    /// When the period alone makes a path due that was `made` so, as seen at `now`.
    pub(super) fn due_after(&self, made: Made, since: Timestamp, now: Timestamp) -> Due {
        let began = Timestamp::from_microsecond(made.began).unwrap_or_default();
        self.due_by_period(&Account::after(began, made.boot), since, now)
    }

    /// What a path that has no record counts as. Format 1 knew of it only through the lease's `account`.
    pub(super) fn unrecorded(&self, account: &Account) -> Found {
        let Some(last) = account.success.as_ref().filter(|it| it.owns_path) else {
            return Found::Foreign;
        };
        if !self.is_same_work(last.key) || account.unfinished.is_some() {
            return Found::Unfinished;
        }
        let key = self.key.as_ref().map(Digest::new);
        Found::Made(Made { key, began: last.started.as_microsecond(), boot: last.boot })
    }

    /// Warns of a run that has outlasted its period, which callers who expect to be busy would miss.
    fn report_overrun(&self, lease: &Lease, snapshot: &Snapshot) {
        let (Some(every), calendar) = (self.every, self.calendar()) else { return };
        let overrun = |Snapshot { record, now, .. }: &Snapshot| {
            let runs = record.holders.iter().filter(|it| it.purpose == Purpose::Scheduled);
            let mut runs = runs.filter(|it| every.is_overrun(it.since, now.wall, &calendar));
            runs.next().map(|holder| holder.describe(now))
        };
        let if_alive = |_| overrun(&lease.read(|reader| reader.living()).ok()?);
        if let Some(who) = overrun(snapshot).and_then(if_alive) {
            lease.store().tell(
                NoticeKind::Scheduled,
                format_args!(
                    "the job of {} has run for longer than its period ({every}): {who}",
                    lease.valid_name()
                ),
            );
        }
    }

    /// How to record the success of `guard`'s run. It counts from `began`, or else from its grant, and has
    /// followed the successes that had ended by then.
    pub(crate) fn success(
        &self,
        guard: &Guard,
        outcome: Outcome,
        exit_code: Option<u32>,
        began: Option<Timestamp>,
    ) -> Ending {
        let lease = guard.lease();
        if !self.after.is_empty() {
            let began = began.unwrap_or(guard.holder().since);
            let follow = |name: Name| {
                let run = last_run_of(lease, &name).ok()??;
                let is_later = run.finished > began
                    && run.finished <= guard.read(|it| it.record()).ok()?.now.wall;
                Some((name, run.fence - u64::from(is_later)))
            };
            let followed = self.upstreams().into_iter().flatten().filter_map(follow).collect();
            // If this fails, the work is only due once more.
            _ = guard.transact(&[], |change, claimant| change.follow(claimant, &followed));
        }
        let key = if self.is_scheduled() { self.work() } else { None };
        let work = Work {
            began,
            key: key.as_ref().map(Digest::new),
            delay: self.delay(lease.valid_name()).into(),
        };
        Ending::Ran { outcome, exit_code, work }
    }
}

/// The last run of the lease `name`, which is in the same store as `beside`.
fn last_run_of(beside: &Lease, name: &Name) -> Result<Option<RunEntry>> {
    let snapshot = beside.store().lease_named(name.clone()).read(|reader| reader.living())?;
    Ok(snapshot.record.account.last_run().cloned())
}

/// A duration as people write it, unless that would round it.
fn exact(duration: Duration) -> String {
    let short = format_duration(duration);
    let is_exact = Every::plain(&short) == Some(Every::Interval(duration));
    if is_exact { short } else { format!("{}s", duration.as_secs_f64()) }
}

/// A time to come, in a `schedule`'s zone, and how long is `left` until then.
pub(super) fn local_time(schedule: &Schedule, time: Timestamp, left: Duration) -> String {
    let local = time.to_zoned_datetime(schedule.calendar().zone());
    format!("{} (in {})", local.strftime("%Y-%m-%d %H:%M:%S %Z"), format_duration(left))
}

/// What work that is not due waits for, as seen at a time.
struct Until<'a>(&'a Schedule, Due, Timestamp);

impl std::fmt::Display for Until<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self(Schedule { every, key, after, .. }, due, now) = *self;
        match (due, every) {
            (Due::At(time), _) => {
                f.write_str(&local_time(self.0, time, time.duration_since(now).unsigned_abs()))?
            }
            (Due::After, _) => {
                return write!(f, "there is a new success of '{}'", after.join("' and of '"));
            }
            (_, Some(Every::Boot)) => f.write_str("the next boot")?,
            (_, Some(_)) => f.write_str("the end of time")?,
            (_, None) => return f.write_str("its key changes"),
        }
        if key.is_some() && self.0.within.is_none() {
            f.write_str(", or until its key changes")?;
        }
        Ok(())
    }
}
