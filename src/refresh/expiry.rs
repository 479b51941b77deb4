//! When a JSON value says that it expires.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::{SignedDuration, Timestamp};
use serde_json::value::RawValue;

/// How long before its expiry a value is refreshed, unless told otherwise.
pub(super) const DEFAULT_SKEW: Duration = Duration::from_secs(30);

/// Epoch numbers from here up are milliseconds. As seconds they would be past the year 5000.
const FIRST_MILLISECONDS: f64 = 1e11;

/// Whether `expires_at` is more than 30 seconds away.
///
/// ```
/// use std::time::{Duration, SystemTime};
///
/// assert!(tenure::is_unexpired(SystemTime::now() + Duration::from_secs(60)));
/// assert!(!tenure::is_unexpired(SystemTime::now() + Duration::from_secs(20)));
/// ```
pub fn is_unexpired(expires_at: SystemTime) -> bool {
    expires_at.duration_since(SystemTime::now()).is_ok_and(|left| left > DEFAULT_SKEW)
}

/// One level of a JSON document.
pub(super) struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    /// The members of an object, or the elements of an array by index.
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        let elements = || serde_json::from_slice::<Vec<&RawValue>>(json).ok();
        let numbered = || {
            Some(
                elements()?
                    .into_iter()
                    .enumerate()
                    .map(|(index, raw)| (index.to_string(), raw))
                    .collect(),
            )
        };
        serde_json::from_slice(json).ok().or_else(numbered).map(Self)
    }

    pub fn shares_a_key_with(&self, other: &Fields<'_>) -> bool {
        self.0.keys().any(|key| other.0.contains_key(key))
    }

    /// Whether it has an `error`, as an OAuth server's refusal does.
    pub fn is_error(&self) -> bool {
        self.text("error").is_some_and(|error| !matches!(&*error, "" | "false" | "0"))
    }

    /// The text of the field at a dotted path: a string unquoted, and anything else as written. A
    /// key may itself hold dots, and null is no field.
    pub fn text(&self, path: &str) -> Option<String> {
        if let Some(raw) = self.0.get(path).map(|raw| raw.get()).filter(|raw| *raw != "null") {
            return Some(serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned()));
        }
        path.match_indices('.').find_map(|(dot, _)| {
            Self::parse(self.0.get(&path[..dot])?.get().as_bytes())?.text(&path[dot + 1..])
        })
    }
}

/// What is known of a value's life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expiry {
    /// At a time, with the whole lifetime if the value states that too.
    At(Timestamp, Option<Duration>),
    /// So long after it was obtained.
    After(Duration),
}

impl Expiry {
    /// Reads the field at `key`, or else the usual ones.
    pub fn stated(fields: &Fields<'_>, key: Option<&str>) -> Option<Self> {
        let after = |key| fields.text(key).and_then(|text| seconds(&text));
        let at = |key| fields.text(key).and_then(|text| moment(&text));
        match key {
            Some(key) if key.ends_with("_in") || key.ends_with("In") => after(key).map(Self::After),
            Some(key) => at(key).map(|at| Self::At(at, None)),
            None => match (at("expires_at").or_else(|| at("expiresAt")), after("expires_in")) {
                (Some(at), lifetime) => Some(Self::At(at, lifetime)),
                (None, lifetime) => lifetime.map(Self::After),
            },
        }
    }

    /// Whether more than the skew is left at `now`. The skew is at most half the lifetime where that
    /// is known, or a short-lived value would be refreshed by every caller. `was_issued` tells that
    /// the value was new at `obtained`.
    pub fn is_far(
        self,
        skew: Duration,
        obtained: Timestamp,
        was_issued: bool,
        now: Timestamp,
    ) -> bool {
        let age = now.duration_since(obtained);
        let (left, lifetime) = match self {
            Self::At(at, stated) => (
                at.duration_since(now),
                stated.or(at.duration_since(obtained).try_into().ok().filter(|_| was_issued)),
            ),
            // It was obtained by a clock that was wrong, so its age is unknown.
            Self::After(lifetime) if age.is_negative() && age.unsigned_abs() > lifetime => {
                return false;
            }
            Self::After(lifetime) => (
                SignedDuration::try_from(lifetime)
                    .unwrap_or(SignedDuration::MAX)
                    .saturating_sub(age),
                Some(lifetime),
            ),
        };
        Duration::try_from(left)
            .is_ok_and(|left| left > lifetime.map_or(skew, |lifetime| skew.min(lifetime / 2)))
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(number(text)?.max(0.0)).ok()
}

fn moment(text: &str) -> Option<Timestamp> {
    let Some(number) = number(text) else { return text.trim().parse().ok() };
    let seconds = if number >= FIRST_MILLISECONDS { number / 1000.0 } else { number };
    Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}
