//! When a value says that it expires.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::fields::Fields;
use super::formats::{
    EXPIRY_KEYS, Meaning, START_KEYS, TOKEN_KEYS, UTC_FORMATS, WRAPPER_KEYS, meaning_of,
};
use super::freshness::Freshness;
use crate::core::span;
use crate::os;

/// Epoch numbers from here up are milliseconds. As seconds they would be past the year 5000.
const FIRST_MILLISECONDS: f64 = 1e11;

/// Under an unknown key, a smaller number is a lifetime. As a date it would be before 2001.
const FIRST_DATE: f64 = 1e9;

/// Go's `time.Time{}`, the start of the year 1, in epoch seconds.
const GO_ZERO_TIME: i64 = -62_135_596_800;

/// How many wrappers deep a token is looked for.
const MAX_DEPTH: usize = 3;

/// What is known of a value's life. With neither field, the value states no expiry.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Expiry {
    /// It counts before `lifetime`, which an answer from a cache repeats as it was first given.
    pub at: Option<Timestamp>,
    pub lifetime: Option<Duration>,
}

impl Expiry {
    /// Reads the field at a dotted path. An error is a clause that says why it cannot be read.
    pub fn at_path(fields: &Fields<'_>, path: &str) -> Result<Self, String> {
        let Some(text) = fields.text(path) else { return Ok(Self::default()) };
        let (parent, key) = path.split_at(path.rfind('.').map_or(0, |dot| dot + 1));
        let meaning = meaning_of(key);
        let text = text.trim();
        let unreadable = || unreadable(path, text, meaning);
        let lifetime = |seconds: f64| {
            let lifetime = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
            let start = START_KEYS.iter().find_map(|key| {
                time(&fields.text(&format!("{parent}{key}"))?, None).filter(is_set)
            });
            let at = start.and_then(|start| start.checked_add(lifetime).ok());
            Ok(Self { at, lifetime: Some(lifetime) })
        };
        let at = match (meaning, number(text)) {
            _ if text.is_empty() => return Ok(Self::default()),
            (Some(Meaning::Lifetime), seconds) => return lifetime(seconds.ok_or_else(unreadable)?),
            (None, Some(seconds)) if seconds > 0.0 && seconds < FIRST_DATE => {
                return lifetime(seconds);
            }
            _ => time(text, meaning).or_else(|| jwt_expiry(text)),
        };
        Ok(Self { at: Some(at.ok_or_else(unreadable)?).filter(is_set), lifetime: None })
    }

    /// Reads the keys that real tools write, starting beside the field at the path `wanted`.
    pub fn find(fields: &Fields<'_>, wanted: Option<&str>) -> Result<Self, String> {
        let nested = objects_around(fields, wanted);
        let objects = || nested.iter().chain([fields]);
        let (mut found, mut fault) = (Self::default(), None);
        for object in objects() {
            for (key, _) in EXPIRY_KEYS {
                match Self::at_path(object, key) {
                    Ok(Self { at, lifetime }) => {
                        found = Self { at: found.at.or(at), lifetime: found.lifetime.or(lifetime) }
                    }
                    Err(unreadable) => fault = fault.or(Some(unreadable)),
                }
            }
        }
        let wanted = wanted.and_then(|path| fields.text(path));
        let tokens =
            objects().flat_map(|object| TOKEN_KEYS.iter().filter_map(|key| object.text(key)));
        let in_token = wanted.into_iter().chain(tokens).find_map(|token| jwt_expiry(&token));
        found.at = found.at.into_iter().chain(in_token).min();
        fault.filter(|_| found.at.is_none()).map_or(Ok(found), Err)
    }

    /// Reads a value that is not JSON.
    pub fn of_bare_token(text: &[u8]) -> Self {
        Self { at: str::from_utf8(text).ok().and_then(jwt_expiry), lifetime: None }
    }

    pub fn is_stated(self) -> bool {
        self != Self::default()
    }

    /// `was_issued` tells that the value was new at `obtained`, which then shows its lifetime.
    pub fn freshness(
        self,
        skew: Duration,
        obtained: Timestamp,
        was_issued: bool,
        now: Timestamp,
    ) -> Freshness {
        let lifetime = self.lifetime.unwrap_or(Duration::MAX);
        let (left, lifetime) = match self.at {
            Some(at) if was_issued => (span(now, at), lifetime.min(span(obtained, at))),
            Some(at) => (span(now, at), lifetime),
            // It was obtained by a clock that was wrong, so its age is unknown.
            None if span(now, obtained) > lifetime => return Freshness::Expired,
            None => (lifetime.saturating_sub(span(obtained, now)), lifetime),
        };
        Freshness::with(left, lifetime, skew)
    }
}

/// The nested objects that may state the expiry, innermost first: those that hold the field at the
/// path `wanted`, or else the usual wrappers.
fn objects_around<'a>(fields: &Fields<'a>, wanted: Option<&str>) -> Vec<Fields<'a>> {
    let path = wanted.unwrap_or_default();
    let parents = path.match_indices('.').map(|(dot, _)| &path[..dot]).chain(wanted);
    let mut objects: Vec<_> = parents.filter_map(|parent| fields.child(parent)).collect();
    if objects.is_empty() {
        let unwrap = |outer: &Fields<'a>| {
            WRAPPER_KEYS.iter().find_map(|key| outer.child(key)).or_else(|| outer.only_child())
        };
        objects.extend(std::iter::successors(unwrap(fields), unwrap).take(MAX_DEPTH));
    }
    objects.reverse();
    objects
}

fn time(text: &str, meaning: Option<Meaning>) -> Option<Timestamp> {
    // Windows PowerShell writes `/Date(MILLISECONDS)/`.
    let epoch = text.strip_prefix("/Date(").and_then(|rest| rest.strip_suffix(")/"));
    number(epoch.unwrap_or(text)).map_or_else(|| written_time(text, meaning), epoch_time)
}

fn is_set(time: &Timestamp) -> bool {
    ![0, GO_ZERO_TIME].contains(&time.as_second())
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn epoch_time(number: f64) -> Option<Timestamp> {
    let seconds = if number >= FIRST_MILLISECONDS { number / 1000.0 } else { number };
    Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}

fn written_time(text: &str, meaning: Option<Meaning>) -> Option<Timestamp> {
    let in_utc = |format| DateTime::strptime(format, text).ok().map(|time| (time, TimeZone::UTC));
    let local = || {
        let is_local = meaning == Some(Meaning::LocalTime) && text.contains(':');
        Some((text.parse().ok().filter(|_| is_local)?, os::zone()))
    };
    // A common way to write "never", and a day past the last time that jiff has.
    let never = || text.starts_with("9999-12-31").then_some(Timestamp::MAX);
    text.parse().ok().or_else(never).or_else(|| {
        let (time, zone) = UTC_FORMATS.iter().find_map(in_utc).or_else(local)?;
        // When the clocks go back an hour comes twice, and the earlier one is the safe reading.
        zone.to_ambiguous_timestamp(time).earlier().ok()
    })
}

/// The `exp` claim of a signed JWT (RFC 7519). The signature is the server's to check.
fn jwt_expiry(token: &str) -> Option<Timestamp> {
    let parts: Vec<_> = token.trim().splitn(4, '.').collect();
    let [_header, claims, _signature] = parts[..] else { return None };
    let claims = URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?;
    epoch_time(number(&Fields::parse(&claims)?.text("exp")?).filter(|exp| *exp != 0.0)?)
}

/// Quotes the text, unless a mistaken key may have named a secret.
fn unreadable(path: &str, text: &str, meaning: Option<Meaning>) -> String {
    let is_timelike = text.starts_with(|first: char| first.is_ascii_digit())
        && text.chars().filter(|letter| letter.is_alphabetic()).count() <= 4
        && text.contains([' ', ':', '/', '-', '.']);
    let may_show = text.len() <= 64 && (meaning.is_some() || is_timelike || text.contains(", "));
    let shown = if may_show && !text.starts_with(['{', '[']) {
        format!(" {text:?}")
    } else {
        String::new()
    };
    let fault = match meaning {
        Some(Meaning::Lifetime) => "is not a number of seconds",
        _ if text.parse::<DateTime>().is_ok() => "names no time zone",
        _ => "is neither RFC 3339 nor an epoch number",
    };
    format!("has an expiry{shown} under {path:?} that {fault}")
}
