//! The record of one lease, and its JSON form.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::holder::Token;
use super::notifier::Notifier;
use crate::core::{
    Account, Disabled, Ephemeral, FORMAT_VERSION, Holder, Name, Progress, Queued, Unreadable,
    is_default, migration,
};

pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;

/// The most holders and waiters, together, that a lease takes.
pub(crate) const MAX_PARTICIPANTS: usize = 10_000;

/// Fences stay below this, so that a JSON reader that uses doubles gets them exactly.
const FENCE_LIMIT: u64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u64,
    pub name: Name,
    /// The last fence granted. The next is this plus 1, or the Unix time in microseconds if that is larger.
    pub fence: u64,
    /// In the order granted. Their number never exceeds the capacity of any of their modes.
    pub holders: Vec<Holder>,
    /// While there is one, the lease is disabled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Disabled>,
    /// Who is telling someone of a change in its health just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notifier: Option<Notifier>,
    /// It was read from an older format. Nothing may be written while a release that reads only that is at work.
    #[serde(skip)]
    pub is_older: bool,
    /// An earlier record was lost while someone was at work, so `holders` may be incomplete.
    #[serde(rename = "unlisted", default, skip_serializing_if = "is_default")]
    pub is_incomplete: bool,
    /// What the last grant asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ephemeral: Ephemeral,
    /// Callers turned away since the last grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub busy_skips: u64,
    /// How many lines the history has been given.
    #[serde(default)]
    pub runs: u64,
    /// When a claim last ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_used: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub account: Account,
    /// When the value last saved under this lease was obtained. The value itself is never here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_obtained: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_expires: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Progress>,
    /// In the order that they will be served. An entry that cannot be read is dropped, and its waiter
    /// returns to its place when it next looks.
    pub waiters: Vec<Queued>,
}

impl Record {
    pub fn new(name: Name) -> Self {
        Self {
            version: FORMAT_VERSION,
            name,
            fence: 0,
            holders: Vec::new(),
            holds: Vec::new(),
            notifier: None,
            is_older: false,
            is_incomplete: false,
            ephemeral: Ephemeral::Never,
            busy_skips: 0,
            runs: 0,
            last_used: None,
            account: Account::default(),
            value_obtained: None,
            value_expires: None,
            sweep: None,
            waiters: Vec::new(),
        }
    }

    /// Whether nobody holds the lease, listed or not.
    pub fn is_vacant(&self) -> bool {
        self.holders.is_empty() && !self.is_incomplete
    }

    /// Whether nobody new may come in, however much room there is.
    pub(super) fn is_closed(&self) -> bool {
        self.is_incomplete || self.disabled().is_some()
    }

    /// Whether the participant `token` is a holder.
    pub fn is_held_by(&self, token: Token) -> bool {
        self.holders.iter().any(|holder| holder.token() == Some(token))
    }

    /// Only the migration reads the `ledger`. Follow this with [`Record::restore`].
    pub fn parse(bytes: &[u8], ledger: &[u8]) -> Result<Self, Unreadable> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(Unreadable::Damaged(format!(
                "it is over the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }
        let read = |bytes: &[u8]| {
            Unreadable::check(bytes.trim_ascii_end(), |record: &Self| record.version)
        };
        let record = read(bytes).or_else(|fault| {
            Ok(Self { is_older: true, ..read(&migration::record(bytes, ledger).ok_or(fault)?)? })
        })?;
        if record.fence >= FENCE_LIMIT - 1 {
            return Err(Unreadable::Damaged("its fence is out of range".into()));
        }
        if record.holders.len() + record.waiters.len() > MAX_PARTICIPANTS {
            let fault = format!("it is over the limit of {MAX_PARTICIPANTS} holders and waiters");
            return Err(Unreadable::Damaged(fault));
        }
        Ok(record)
    }

    /// Takes the ledger's account if that is the later, as it is when the record has been lost or a power cut
    /// has set it back. A damaged ledger has none. An error is the version of one that is too new.
    pub fn restore(&mut self, ledger: &[u8]) -> Result<(), u64> {
        match (!ledger.is_empty()).then(|| Account::from_ledger(ledger)) {
            Some(Err(Unreadable::Newer(version))) => return Err(version),
            Some(Ok(account)) if account.serial > self.account.serial => {
                let fences = [
                    account.success.as_ref().map(|it| it.fence),
                    account.last_run().map(|it| it.fence),
                ];
                fences.into_iter().flatten().for_each(|fence| self.start_above(fence));
                self.account = account;
            }
            _ => {}
        }
        Ok(())
    }

    /// Replaces the contents of `bytes` with this record.
    pub fn write(&self, bytes: &mut Vec<u8>) -> crate::Result<()> {
        bytes.clear();
        // Writing to a vector cannot fail, and neither can any field's serializer.
        _ = serde_json::to_writer(&mut *bytes, self);
        bytes.push(b'\n');
        if bytes.len() > MAX_RECORD_BYTES {
            let (name, limit) = (&self.name, MAX_RECORD_BYTES >> 20);
            return Err(crate::Error::invalid(format_args!(
                "the record of {name} would pass its limit of {limit} MiB; use fewer holders and waiters"
            )));
        }
        Ok(())
    }

    /// Whether a claim or a disable would outlast a power cut, because no process keeps it.
    pub fn has_detached(&self) -> bool {
        self.disabled().is_some() || self.holders.iter().any(|holder| holder.token().is_none())
    }

    /// Has a new record's fences start above those of any lease that the store has forgotten.
    pub fn start_above(&mut self, floor: u64) {
        if floor < FENCE_LIMIT / 2 {
            self.fence = self.fence.max(floor);
        }
    }

    /// Takes the next fence. Following the clock keeps fences rising when a record is lost, and
    /// following the last fence keeps them rising when the clock steps back.
    pub(super) fn next_fence(&mut self, wall: Timestamp) -> u64 {
        let clock =
            u64::try_from(wall.as_microsecond()).ok().filter(|micros| *micros < FENCE_LIMIT / 2);
        self.fence = (self.fence + 1).max(clock.unwrap_or(0));
        self.fence
    }
}
