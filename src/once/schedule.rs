//! Asking whether work is due, and recording that it was done. Tasks and sweeps share it.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use crate::calendar::Local;
use crate::core::{
    Attempt, Calendar, Digest, Due, Every, Ledger, Mode, Name, Note, Purpose, Secs, Success, Terms,
    WorkId, format_duration,
};
use crate::error::{Error, Result};
use crate::lease::{Guard, Lease, Reader};
use crate::notice::NoticeKind;
use crate::os;
use crate::path::{Found, Made};
use crate::store::Snapshot;

/// The longest `TZ` that a record keeps, in bytes.
const MAX_ZONE_BYTES: usize = 100;

/// When a caller wants its work done.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    pub every: Option<Every>,
    pub key: Option<WorkId>,
    /// The path that the work makes.
    pub path: Option<PathBuf>,
    pub splay: Secs,
    pub retry_after: Option<Duration>,
    /// Work that is marked as unfinished is due, whatever the last success says.
    pub redoes_unfinished: bool,
    /// The work is done now, whatever the rest and its last run say.
    pub force: bool,
}

/// What a look at the store found.
pub(crate) struct Standing {
    pub(super) snapshot: Snapshot,
    pub ledger: Ledger,
}

impl Standing {
    pub fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let snapshot = reader.record()?;
        Ok(Self { ledger: reader.successes(&snapshot)?, snapshot })
    }
}

impl Schedule {
    /// Whether a success can make the work not due.
    pub fn is_set(&self) -> bool {
        self.every.is_some() || self.key.is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.key.iter().try_for_each(WorkId::check)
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
        let (since, is_local) = (os::now().wall, self.every.is_some_and(Every::is_local));
        Terms {
            every: self.every.map(|every| match every {
                Every::Interval(period) => exact(Secs::from(period).get()),
                _ => every.to_string(),
            }),
            zone: std::env::var("TZ").ok().filter(|zone| is_local && zone.len() <= MAX_ZONE_BYTES),
            utc_offset: is_local.then(|| Local::default().zone().to_offset(since).seconds()),
            has_key: self.key.is_some(),
            redoes_unfinished: self.redoes_unfinished && self.is_set(),
            splay: self.splay,
            retry_after: self.retry_after.map(Secs::from),
            since,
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
    pub fn accepts_key(&self, key: Option<Digest>) -> bool {
        self.work().is_none_or(|own| key.is_some_and(|key| key.matches(&own)))
    }

    /// Says which work `guard`'s run is at, if that has a path or a key.
    pub(super) fn attempt(&self, guard: &Guard) -> Option<Note> {
        let work = Digest::new(&self.work()?);
        Some(Note::Attempt(Attempt { fence: guard.fence(), work }))
    }

    /// Whether the failed run with this fence had the same path and key.
    pub(super) fn was_attempted_by(&self, fence: u64, last: Option<Attempt>) -> bool {
        match last.filter(|attempt| attempt.fence == fence) {
            Some(attempt) => self.work().is_some_and(|own| attempt.work.matches(&own)),
            None => self.work().is_none(),
        }
    }

    fn due(&self, ledger: &Ledger, now: Timestamp) -> Due {
        match self.every {
            _ if self.force || !self.is_set() || !self.accepts_key(ledger.key) => Due::Now,
            _ if self.redoes_unfinished && ledger.unfinished.is_some() => Due::Now,
            Some(every) => every.due(ledger, now, os::machine(), &Local::default()),
            None => Due::Never,
        }
    }

    /// When a call that has sat out its splay by `now` was made. Periods go by the times of calls,
    /// or a splay would push work into the next one, which would then be skipped.
    pub(super) fn called(&self, lease: &Lease, now: Timestamp) -> Timestamp {
        let delay =
            if self.every == Some(Every::Boot) { Duration::ZERO } else { self.delay(lease.key()) };
        now.checked_sub(delay).unwrap_or(now)
    }

    /// Whether the period has moved on by `now`, for a holder, since work began at `began` in `boot`.
    pub fn is_later_period(
        &self,
        lease: &Lease,
        began: Timestamp,
        boot: Uuid,
        now: Timestamp,
    ) -> bool {
        let mut ledger = Ledger::default();
        ledger.add(Success { started: self.called(lease, began), fence: 0, boot });
        let due = |every: Every| {
            every.due(&ledger, self.called(lease, now), os::machine(), &Local::default())
        };
        self.every.map(due) == Some(Due::Now)
    }

    /// Whether the work is due, for a caller that has `guard` or has yet to ask for the lease.
    /// `has_leftovers` is asked if the schedule says no.
    pub fn is_due(
        &self,
        lease: &Lease,
        guard: Option<&Guard>,
        standing: &Standing,
        has_leftovers: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let Standing { snapshot: Snapshot { now, .. }, ledger } = standing;
        let due = self.due(ledger, guard.map_or(now.wall, |_| self.called(lease, now.wall)));
        let last = || match ledger.last {
            Some(last) => format!("the last success began at {:.0}", last.started),
            None => "it has never succeeded".into(),
        };
        if due == Due::Now || has_leftovers()? {
            if self.is_set() {
                let key = if self.accepts_key(ledger.key) { "" } else { " with a new key" };
                lease.explain(format_args!("due{key}; {}", last()));
            }
            if guard.is_none() {
                self.report_overrun(lease, &standing.snapshot);
            }
            return Ok(true);
        }
        if guard.is_none() {
            self.keep_terms(lease, standing);
        }
        self.say_not_due(lease, due, now.wall);
        Ok(false)
    }

    pub(super) fn keep_terms(&self, lease: &Lease, Standing { snapshot, ledger }: &Standing) {
        let terms = self.terms();
        if !snapshot.record.kept_terms(ledger).is_some_and(|kept| kept.is_like(&terms)) {
            lease.keep_terms(&terms);
        }
    }

    pub(super) fn say_not_due(&self, lease: &Lease, due: Due, now: Timestamp) {
        let (name, until) = (lease.key(), Until(self, due, now));
        lease.store().tell(NoticeKind::NotDue, format_args!("{name} is not due until {until}"));
    }

    /// When the period alone makes a path due that was `made` so, as seen at `now`.
    pub(super) fn due_after(&self, made: Made, now: Timestamp) -> Due {
        let (mut ledger, began) = (Ledger::default(), Timestamp::from_microsecond(made.began));
        ledger.add(Success { started: began.unwrap_or_default(), fence: 0, boot: made.boot });
        self.every.map_or(Due::Never, |it| it.due(&ledger, now, os::machine(), &Local::default()))
    }

    /// What a path that has no record counts as. Release 0.2.0 kept its record in the lease's `ledger`.
    pub(super) fn unrecorded(&self, ledger: &Ledger) -> Found {
        let (Some(last), Some(_), false) = (ledger.last, ledger.key, ledger.spares_paths) else {
            return Found::Foreign;
        };
        if !self.accepts_key(ledger.key) || ledger.unfinished.is_some() {
            return Found::Unfinished;
        }
        let key = self.key.as_ref().map(Digest::new);
        Found::Made(Made { key, began: last.started.as_microsecond(), boot: last.boot })
    }

    /// Warns of a run that has outlasted its period, which callers who expect to be busy would miss.
    pub(super) fn report_overrun(&self, lease: &Lease, snapshot: &Snapshot) {
        let (Some(every), calendar) = (self.every, Local::default()) else { return };
        let overrun = |Snapshot { record, now, .. }: &Snapshot| {
            let runs = record.holders.iter().filter(|it| it.purpose == Purpose::Scheduled);
            let mut runs = runs.filter(|it| every.is_overrun(it.since, now.wall, &calendar));
            runs.next().map(|holder| holder.describe(now).to_string())
        };
        let if_alive = |_| overrun(&lease.read(|reader| reader.living()).ok()?);
        if let Some(who) = overrun(snapshot).and_then(if_alive) {
            lease.warn(format_args!(
                "the job of {} has run for longer than its period ({every}): {who}",
                lease.key()
            ));
        }
    }

    /// The ledger once `guard`'s run has succeeded. If that run has a schedule, it counts from `began`
    /// or else from its grant.
    pub fn ledger_with(&self, guard: &Guard, began: Option<Timestamp>) -> Result<Vec<u8>> {
        let holder = guard.holder();
        edited_ledger(guard, |ledger| {
            // A reader has not done the work, whatever else it did.
            ledger.unfinished.take_if(|_| holder.mode != Mode::Shared);
            if self.is_set() {
                let started = began.unwrap_or(holder.since);
                // This is the later one, even if a lost record and a wrong clock say otherwise.
                ledger.last = None;
                ledger.add(Success { started, fence: holder.fence, boot: os::boot() });
                ledger.host = Some(os::host().to_owned());
                ledger.key = self.work().as_ref().map(Digest::new);
                ledger.spares_paths = true;
                ledger.delay = self.delay(guard.lease().key()).into();
                ledger.terms = Some(self.terms());
            }
        })
    }
}

/// A duration as people write it, unless that would round it.
fn exact(duration: Duration) -> String {
    let short = format_duration(duration);
    let is_exact = Every::plain(&short) == Some(Every::Interval(duration));
    if is_exact { short } else { format!("{}s", duration.as_secs_f64()) }
}

/// A time to come, and how long is `left` until then.
pub(super) fn local_time(time: Timestamp, left: Duration) -> String {
    let local = time.to_zoned_datetime(os::zone());
    format!("{} (in {})", local.strftime("%Y-%m-%d %H:%M:%S"), format_duration(left))
}

/// What work that is not due waits for, as seen at a time.
struct Until<'a>(&'a Schedule, Due, Timestamp);

impl std::fmt::Display for Until<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self(Schedule { every, key, .. }, due, now) = *self;
        match (due, every) {
            (Due::At(time), _) => {
                f.write_str(&local_time(time, time.duration_since(now).unsigned_abs()))?
            }
            (_, Some(Every::Boot)) => f.write_str("the next boot")?,
            (_, Some(_)) => f.write_str("the end of time")?,
            (_, None) => return f.write_str("its key changes"),
        }
        key.iter().try_for_each(|_| f.write_str(", or until its key changes"))
    }
}

pub(super) fn edited_ledger(guard: &Guard, edit: impl FnOnce(&mut Ledger)) -> Result<Vec<u8>> {
    let mut ledger = guard.read(|reader| reader.ledger())?;
    edit(&mut ledger);
    serde_json::to_vec(&ledger).map_err(|cause| Error::os("record the success", cause))
}
