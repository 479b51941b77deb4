//! A lease as the server showed it at one moment, and what that tells the core.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;

use super::pulse::{FIRST_PAUSE, LATENESS};
use super::timeout::Timeout;
use crate::core::{
    Heartbeat, Holder, Liveness, Name, Now, Peers, Record, Secs, Token, Unreadable, Waiter,
};
use crate::error::{Error, Result};

#[derive(Clone)]
pub(super) struct Row {
    /// The record's JSON, which is empty if the lease has no row.
    pub text: String,
    /// Differs after every write. `None` if the lease has no row.
    pub version: Option<String>,
    pub ledger: Vec<u8>,
    /// The highest fence of any lease that has been forgotten.
    pub floor: i64,
    /// The last heartbeat of each participant, and whether it is a holder's.
    pub heartbeats: BTreeMap<Token, (Heartbeat, bool)>,
    /// The server's clock in microseconds, read between `sent` and `received`.
    pub clock: i64,
    pub sent: Instant,
    pub received: Instant,
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

/// A reading of the server's clock.
pub(super) fn server_time(micros: i64) -> Now {
    Now::new(Timestamp::from_microsecond(micros).unwrap_or_default(), Uuid::nil(), micros)
}

impl Row {
    pub fn round_trip(&self) -> Duration {
        self.received - self.sent
    }

    /// Whether some participant has fallen silent.
    pub fn has_silence(&self) -> bool {
        self.heartbeats.values().any(|(last, _)| last.has_expired(&server_time(self.clock)))
    }

    /// The record, and what is wrong with the stored one if this stands in for it.
    pub fn record(&self, name: &Name) -> Result<(Record, Option<String>)> {
        let fresh = || {
            let mut record = Record::new(name.clone());
            record.start_above(self.floor.unsigned_abs());
            record
        };
        let newer = |version| Error::newer_format(format_args!("the record of {name}"), version);
        let (mut record, damage) = match Record::parse(self.text.as_bytes(), &self.ledger) {
            _ if self.text.is_empty() => (fresh(), None),
            Ok(record) => (Record { name: name.clone(), ..record }, None),
            Err(Unreadable::Damaged(why)) => (Record { is_incomplete: true, ..fresh() }, Some(why)),
            Err(Unreadable::Newer(version)) => return Err(newer(version)),
        };
        record.restore(&self.ledger).map_err(newer)?;
        Ok((record, damage))
    }

    /// A holder whose heartbeat has been deleted gets a whole timeout to send another.
    fn heartbeat_of(&self, holder: &Holder, now: Now) -> Option<Heartbeat> {
        let last = self.heartbeats.get(&holder.token()?).map(|(last, _)| *last);
        let timeout = holder.lease_timeout.map_or(Timeout::DEFAULT, Secs::get);
        last.or(holder.heartbeat.is_none().then_some(Heartbeat { received: now.steady, timeout }))
    }

    /// [`Row::record`] with its holders' heartbeats, and who is alive at `now`.
    pub fn view(&self, name: &Name, now: Now) -> Result<(Record, Option<String>, Evidence<'_>)> {
        let (mut record, damage) = self.record(name)?;
        record.set_heartbeats(|holder| self.heartbeat_of(holder, now).map(Some));
        Ok((record, damage, Evidence { row: self, now, excuses_waiters: false }))
    }
}

/// What the server can tell of who is alive.
pub(super) struct Evidence<'a> {
    row: &'a Row,
    now: Now,
    /// The caller is just back from an outage, which excuses the silence of waiters.
    pub excuses_waiters: bool,
}

impl Evidence<'_> {
    pub fn is_heard(&self, token: Token) -> bool {
        self.row.heartbeats.get(&token).is_some_and(|(last, _)| !last.has_expired(&self.now))
    }
}

impl Peers for Evidence<'_> {
    /// A dropped connection is not a dead job. The core goes by the heartbeat.
    fn holder(&mut self, _: &Holder) -> Liveness {
        Liveness::Unknown
    }

    fn waiter(&mut self, waiter: &Waiter) -> Liveness {
        if self.excuses_waiters || self.is_heard(waiter.id) {
            Liveness::Alive
        } else {
            Liveness::Dead
        }
    }

    /// It may be as late again as its pause, and a second at least.
    fn is_polling(&mut self, waiter: &Waiter) -> bool {
        self.excuses_waiters
            || self.row.heartbeats.get(&waiter.id).is_some_and(|(last, _)| {
                let pause = last.timeout.saturating_sub(LATENESS);
                !Heartbeat { timeout: pause + pause.max(FIRST_PAUSE), ..*last }
                    .has_expired(&self.now)
            })
    }

    fn is_frozen(&mut self, _: &Waiter) -> bool {
        false
    }

    /// Nothing but a claim's own heartbeat keeps it, and an evicted holder is told at the next.
    fn may_restore(&mut self) -> bool {
        true
    }

    fn anyone_at_work(&mut self) -> bool {
        let mut heartbeats = self.row.heartbeats.values();
        heartbeats.any(|(last, is_holder)| *is_holder && !last.has_expired(&self.now))
    }
}
