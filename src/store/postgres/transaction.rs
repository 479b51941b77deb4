//! The one function that changes a record on the server: read, decide, compare and set.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::client::{Client, jitter};
use super::fault::Fault;
use super::participants::notification;
use super::pulse::{FIRST_PAUSE, LATENESS};
use super::row::{Row, micros, server_time};
use super::schema::key_of;
use super::statements::{self, Beat, CHANGES};
use super::update::{Outcome, Update};
use crate::core::{Change, Effects, Heartbeat, Holder, Name, Participation, Record, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::store::seam::{Blob, Body, Tail, Write, history_lines};

/// How old a decision may be, beyond the time that messages take, when the server carries it out.
/// A renewal that was held up by an outage must not count from before it.
const MAX_DELAY: Duration = Duration::from_secs(2);

/// The longest pause after losing to other writers.
const MAX_BACKOFF: Duration = Duration::from_secs(10);

/// The history is trimmed once in this many runs.
const TRIM_EVERY: u64 = 50;

pub(super) struct Transaction<'a> {
    pub client: &'a Arc<Client>,
    pub name: &'a Name,
    pub me: Token,
    pub writes: &'a [Write<'a>],
    /// Until when an outage is waited out. Without one, each statement has the usual time.
    pub deadline: Option<Instant>,
    /// Others are waiting for the caller, so it tries again sooner than they do.
    pub is_urgent: bool,
}

/// What a transaction came to.
pub(super) struct Committed {
    pub effects: Effects,
    pub record: Record,
    /// The lease afterwards, if that is known.
    pub row: Option<Arc<Row>>,
    /// A moment no later than the heartbeat that a grant comes with.
    pub began: Instant,
    /// What was wrong with the record that this replaced.
    pub damage: Option<String>,
}

impl Transaction<'_> {
    /// `guess` is the lease as the caller last saw it. If it still is, that saves a round trip.
    pub fn run(&self, mut guess: Option<Arc<Row>>, body: &mut Body<'_>) -> Result<Committed> {
        let (mut known, mut conflicts) = (None, 0);
        loop {
            if let Some((tail, position)) = Tail::to_follow(self.writes) {
                let read = statements::row_and_journal(self.name, position);
                let (row, news) = self.client.ask_until(self.deadline(), read)?;
                tail.borrow_mut().extend(news);
                (guess, known) = (None, Some(row.into()));
            }
            let is_guess = guess.is_some();
            let row = match guess.take().or(known.take()) {
                Some(row) => row,
                None => self.client.ask_until(self.deadline(), statements::row(self.name))?.into(),
            };
            let decided = self.decide(&row, is_guess, body);
            // Only a write finds out whether a guess was right, and only of the record: someone
            // who seems dead may have sent a heartbeat since.
            let is_checked = |(committed, update): &(Committed, Option<Update>)| {
                update.is_some() && committed.effects.dead.is_empty()
            };
            if is_guess && !decided.as_ref().is_ok_and(is_checked) {
                continue;
            }
            let (committed, update) = decided?;
            let Some(update) = update else { return Ok(committed) };
            let (outcome, latest) = self.send(&update)?;
            let Outcome::Done(version) = outcome else {
                conflicts += u32::from(!is_guess);
                known = self.back_off(conflicts, latest);
                continue;
            };
            for (token, wake) in &committed.effects.wakes {
                self.client.participants().wake(&(*token, self.name.clone()), *wake);
            }
            let row = update.record.zip(version).map(|(text, version)| {
                // `latest` is from just before the write, which a grant's first heartbeat is part of.
                let mut row = Row { text, version: Some(version), ..latest };
                let received = server_time(row.clock).steady;
                if let Some(Beat { who, is_holder, timeout }) = update.beat {
                    row.heartbeats.insert(who.0, (Heartbeat { received, timeout }, is_holder));
                }
                row.into()
            });
            return Ok(Committed { row, ..committed });
        }
    }

    fn deadline(&self) -> Instant {
        self.deadline.unwrap_or_else(|| self.client.deadline())
    }

    /// Only one write a round trip can succeed, so a crowd must spread out. Returns `latest` if
    /// there was no pause, and it is still worth deciding on.
    fn back_off(&self, conflicts: u32, latest: Row) -> Option<Arc<Row>> {
        let (at_once, most) = if self.is_urgent { (4, 4) } else { (0, 9) };
        let Some(doublings) = conflicts.checked_sub(at_once + 1) else {
            return Some(latest.into());
        };
        let span = latest.round_trip() * 2_u32.pow((doublings + 1).min(most));
        std::thread::sleep(jitter(span.min(MAX_BACKOFF)));
        None
    }

    /// Sends an update until its fate is known. The outcome is never `Locked`.
    fn send(&self, update: &Update) -> Result<(Outcome, Row)> {
        if self.client.welcome().is_some_and(|welcome| !welcome.may_use_sequence) {
            let why = "this role needs GRANT USAGE ON SEQUENCE tenure_logs_position_seq";
            return Err(Fault::Refused(why.into()).into_error(&self.client.address));
        }
        let (started, deadline) = (Instant::now(), self.deadline());
        loop {
            let answer = self.client.ask_until(deadline, update.statement(self.name));
            let answer = answer.map_err(|error| error.and("the last change may have been made"))?;
            let pause = jitter(started.elapsed().min(Duration::from_secs(1)));
            match answer {
                (Outcome::Locked, row)
                    if Instant::now() + pause + 2 * row.round_trip() < deadline =>
                {
                    std::thread::sleep(pause)
                }
                (Outcome::Locked, _) => {
                    let why = format!("another session keeps the row of {} locked", self.name);
                    return Err(Error::new(ErrorKind::Stalled, why));
                }
                answer => return Ok(answer),
            }
        }
    }

    /// Runs the body, and returns what to write if it changed anything.
    fn decide(
        &self,
        row: &Arc<Row>,
        is_guess: bool,
        body: &mut Body<'_>,
    ) -> Result<(Committed, Option<Update>)> {
        let began = Instant::now();
        // Never ahead of the server's clock, which may run a little slower than ours.
        let age = if is_guess { row.received.elapsed().mul_f64(0.999) } else { Duration::ZERO };
        let now = server_time(row.clock.saturating_add(micros(age)));
        let (mut record, damage, mut evidence) = row.view(self.name, now)?;
        evidence.excuses_waiters = self.client.is_just_back();
        let mut change = Change::new(&mut record, now, &mut evidence, self.me)
            .with_heartbeats(self.client.address.timeout.get().into());
        body(&mut change)?;
        let effects = change.into_effects();
        let (who, timeout) = ((self.me, self.name.clone()), self.client.address.timeout.get());
        let beat = if effects.holding() == Some(true) {
            Some(Beat { who, is_holder: true, timeout })
        } else if effects.participation == Some(Participation::Waiter)
            && !evidence.is_heard(self.me)
        {
            Some(Beat { who, is_holder: false, timeout: FIRST_PAUSE + LATENESS })
        } else {
            None
        };
        // Heartbeats are kept apart, so that one does not outdate a change to the record.
        let has_own_row = |token| token == self.me || row.heartbeats.contains_key(&token);
        record.set_heartbeats(|holder| holder.token().is_some_and(has_own_row).then_some(None));
        // A notification costs less than the write by which a waiter would say that it has heard one.
        record.forget_alerts();
        let mut bytes = Vec::new();
        record.write(&mut bytes)?;
        let mut writes = if effects.may_write { self.writes } else { &[] };
        // Whatever is saved after this question changes the row too, and so outdates the update.
        let is_bare = || self.client.ask_until(self.deadline(), statements::is_bare(self.name));
        if effects.is_spent && writes.is_empty() && is_bare()? {
            writes = &[Write::Erase];
        }
        let is_same = bytes == row.text.as_bytes()
            && writes.is_empty()
            && effects.wakes.is_empty()
            && beat.is_none();
        let update = (!is_same).then(|| {
            let delay = MAX_DELAY + 2 * row.round_trip() + began.elapsed();
            let mut update = Update {
                version: row.version.clone(),
                window: now.steady.micros..now.steady.micros.saturating_add(micros(delay)),
                receipt: self.new_receipt(),
                timeout,
                record: Some(String::from_utf8_lossy(&bytes).into_owned()),
                floor: row.floor.max(record.fence.cast_signed() - 1),
                is_repair: damage.is_some(),
                beat,
                gone: gone(row, &record, &effects, self.me),
                notifications: self.notifications(&effects),
                ..Update::default()
            };
            writes.iter().for_each(|write| add(&mut update, write, &record));
            if effects.syncs_account {
                update.cleared.push(Blob::Ledger);
                update.appended.push((Blob::Ledger, record.account.to_ledger()));
            }
            if !effects.finished.is_empty() {
                update.appended.push((Blob::History, history_lines(&effects.finished)));
                update.trims_history = record.runs % TRIM_EVERY < effects.finished.len() as u64;
            }
            update
        });
        Ok((Committed { effects, record, row: Some(Arc::clone(row)), began, damage }, update))
    }

    /// A thread has one update under way at a time, so the server need keep only its last receipt.
    fn new_receipt(&self) -> (String, i64) {
        static SERIAL: AtomicI64 = AtomicI64::new(0);
        let sender = format!("{:x} {:?}", self.client.key, std::thread::current().id());
        (sender, SERIAL.fetch_add(1, Relaxed))
    }

    /// The client's own participants need none, since it wakes them itself.
    fn notifications(&self, effects: &Effects) -> Vec<(String, String)> {
        let others = effects.wakes.iter().filter(|(token, _)| key_of(*token) != self.client.key);
        let wakes = others.map(|(token, wake)| notification(*token, self.name, *wake));
        wakes.chain([(CHANGES.to_owned(), self.name.as_str().to_owned())]).collect()
    }
}

/// Those whose heartbeats are of no more use. While holders may be missing from the record, their
/// heartbeats are all that shows them.
fn gone(row: &Row, record: &Record, effects: &Effects, me: Token) -> Vec<Token> {
    if record.is_incomplete {
        return Vec::from_iter((effects.holding() == Some(false)).then_some(me));
    }
    let holders = record.holders.iter().filter_map(Holder::token);
    let listed: BTreeSet<_> =
        holders.chain(record.waiters.iter().map(|waiter| waiter.id)).collect();
    row.heartbeats.keys().copied().filter(|token| !listed.contains(token)).collect()
}

fn add(update: &mut Update, write: &Write<'_>, record: &Record) {
    match *write {
        Write::Journal(bytes) => {
            update.cleared.push(Blob::Journal);
            update.appended.push((Blob::Journal, bytes.to_vec()));
        }
        Write::AppendJournal(tail) if tail.borrow().reply.is_empty() => {}
        Write::AppendJournal(tail) => {
            update.appended.push((Blob::Journal, tail.borrow().reply.clone()));
        }
        Write::RemoveValue => update.value = Some(Default::default()),
        Write::Value(_, stored) => update.value = Some((stored.bytes.clone(), stored.obtained)),
        Write::Erase => (update.record, update.floor) = (None, record.fence.cast_signed()),
    }
}
