//! Time as the core is handed it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

/// Stands for the boot of a process that cannot read its id, as under systemd's `ProcSubset=pid`.
pub(crate) const UNKNOWN_BOOT: Uuid = Uuid::max();

/// One reading of a store's two clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// For people and for schedules. It may step, so no TTL runs on it.
    pub wall: Timestamp,
    pub steady: Stamp,
}

/// A moment on a steady clock. Stamps of different clocks cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// The boot that the clock belongs to, or nil for a server's clock.
    pub clock: Uuid,
    pub micros: i64,
}

impl Now {
    pub fn new(wall: Timestamp, clock: Uuid, micros: i64) -> Self {
        Self { wall, steady: Stamp { clock, micros } }
    }

    /// `stamp` as a reading of this clock, if it may be one. Taking one from an earlier boot for
    /// this boot's ends no TTL early, because more time has passed since than this clock shows.
    pub fn reading(&self, stamp: Option<Stamp>) -> Option<i64> {
        let (theirs, ours) = (stamp?.clock, self.steady.clock);
        (theirs == ours || [theirs, ours].contains(&UNKNOWN_BOOT)).then_some(stamp?.micros)
    }

    /// The time since `stamp`, unless it is from another clock or from the future.
    pub fn since(&self, stamp: Stamp) -> Option<Duration> {
        let micros = self.steady.micros.checked_sub(self.reading(Some(stamp))?)?;
        micros.try_into().ok().map(Duration::from_micros)
    }

    /// What is left of `span` counted from `stamp`, or `None` once it has run out.
    pub fn left(&self, stamp: Stamp, span: Duration) -> Option<Duration> {
        span.checked_sub(self.since(stamp)?)
    }
}

/// The time from one moment to another, or zero if that is earlier.
pub(crate) fn span(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// How long to sleep for a deadline that is `left` away. One has passed only once it is strictly past.
pub(crate) fn just_after(left: Duration) -> Duration {
    left + Duration::from_micros(1)
}

/// Reads an unreadable stamp as a missing one, so that it costs one TTL and not the whole record.
pub(super) fn lenient<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Stamp>, D::Error> {
    let raw = <&serde_json::value::RawValue>::deserialize(input)?;
    Ok(serde_json::from_str(raw.get()).ok())
}

/// A duration of at most [`Secs::MAX`], so that adding it to a time cannot overflow. It is stored
/// as a number of seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Secs(Duration);

impl Secs {
    /// A hundred years.
    pub const MAX: Duration = Duration::from_secs(36_525 * 86_400);

    pub fn get(self) -> Duration {
        self.0
    }
}

impl From<Duration> for Secs {
    fn from(duration: Duration) -> Self {
        Self(duration.min(Self::MAX))
    }
}

impl Serialize for Secs {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_f64(self.0.as_micros() as u64 as f64 / 1e6)
    }
}

impl<'de> Deserialize<'de> for Secs {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let seconds = Duration::try_from_secs_f64(f64::deserialize(input)?);
        seconds.map(Self::from).map_err(serde::de::Error::custom)
    }
}
