//! The record of one lease, and its JSON form.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::holder::is_default;
use super::{Holder, MAX_PARTICIPANTS, Name, Progress, Queued, Results, RunEntry, without_bom};

/// The version of everything that a store holds.
pub(crate) const FORMAT_VERSION: u64 = 1;

pub(crate) const MAX_RECORD_BYTES: usize = 16 << 20;

/// Fences stay below this, so that a JSON reader that uses doubles gets them exactly.
const FENCE_LIMIT: u64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub version: u64,
    pub name: Name,
    /// The last fence granted.
    pub fence: u64,
    /// In the order granted. Their number never exceeds the capacity of any of their modes.
    pub holders: Vec<Holder>,
    /// An earlier record was lost while someone was at work, so `holders` may be incomplete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted: bool,
    /// Callers turned away since the last grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub busy_skips: u64,
    /// How many runs have finished.
    #[serde(default)]
    pub runs: u64,
    /// How the lease's own jobs have gone, scheduled or not.
    #[serde(flatten)]
    pub jobs: Results,
    /// How its scheduled jobs have gone, if it has had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<Results>,
    /// The last run, if that only held the lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_hold: Option<RunEntry>,
    /// When the value last saved under this lease was obtained. The value itself is never here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_obtained: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Progress>,
    /// In the order that they will be served.
    pub waiters: Vec<Queued>,
    /// The runs that a survey found to have crashed. They reach the history at the next change.
    #[serde(skip)]
    pub unwritten: Vec<RunEntry>,
}

/// Why some bytes are not a record.
#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    /// They must be left alone.
    Newer(u64),
    Damaged(String),
}

impl Unreadable {
    /// Reads versioned JSON, telling a newer format from damage whatever its shape.
    pub fn check<'a, T: Deserialize<'a>>(
        bytes: &'a [u8],
        version: impl Fn(&T) -> u64,
    ) -> Result<T, Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = str::from_utf8(without_bom(bytes))
            .map_err(|_| Self::Damaged("it is not text".into()))?;
        let fault = match serde_json::from_str(text) {
            Ok(whole) if version(&whole) == FORMAT_VERSION => return Ok(whole),
            Ok(_) => "its version is unknown".into(),
            Err(error) => {
                format!("it cannot be read at line {}, column {}", error.line(), error.column())
            }
        };
        match serde_json::from_str(text) {
            Ok(Versioned { version }) if version > FORMAT_VERSION => Err(Self::Newer(version)),
            _ => Err(Self::Damaged(fault)),
        }
    }
}

impl Record {
    pub fn new(name: Name) -> Self {
        Self {
            version: FORMAT_VERSION,
            name,
            fence: 0,
            holders: Vec::new(),
            unlisted: false,
            busy_skips: 0,
            runs: 0,
            jobs: Results::default(),
            scheduled: None,
            last_hold: None,
            value_obtained: None,
            sweep: None,
            waiters: Vec::new(),
            unwritten: Vec::new(),
        }
    }

    /// Whether nobody holds the lease, listed or not.
    pub fn is_vacant(&self) -> bool {
        self.holders.is_empty() && !self.unlisted
    }

    /// Whether nobody holds the lease or waits for it.
    pub fn is_idle(&self) -> bool {
        self.is_vacant() && self.waiters.is_empty()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(Unreadable::Damaged(format!(
                "it is over the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }
        let record = Unreadable::check(bytes.trim_ascii_end(), |record: &Self| record.version)?;
        if record.fence >= FENCE_LIMIT - 1 {
            return Err(Unreadable::Damaged("its fence is out of range".into()));
        }
        if record.holders.len() + record.waiters.len() > MAX_PARTICIPANTS {
            let fault = format!("it is over the limit of {MAX_PARTICIPANTS} holders and waiters");
            return Err(Unreadable::Damaged(fault));
        }
        Ok(record)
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

    /// Whether a claim would outlast a power cut, because no process keeps it.
    pub fn has_detached(&self) -> bool {
        self.holders.iter().any(|holder| holder.token().is_none())
    }

    /// Has a new record's fences start above those of any lease that the store has forgotten.
    pub fn start_above(&mut self, floor: u64) {
        self.fence = if floor < FENCE_LIMIT / 2 { floor } else { 0 };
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
