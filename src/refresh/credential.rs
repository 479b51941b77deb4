//! A value as a command prints it: how long it lasts, and what of it the caller wants.

use std::fmt;
use std::time::Duration;

use serde_json::value::RawValue;

use super::expiry::Expiry;
use super::fields::{Fields, place_of};
use super::freshness::{DEFAULT_SKEW, Freshness};
use super::judge::{Fault, Seen};
use crate::core::without_bom;
use crate::error::{Error, Hint, Result};
use crate::os;
use crate::path::Stored;

/// How to read the value that a command prints, for [`Job::refresh`](crate::job::Job::refresh).
///
/// By default it is a JWT, or JSON that states its expiry as OAuth servers, Go's oauth2, Kubernetes
/// or the AWS, Azure and Google tools do. A time counts before a lifetime such as `expires_in`.
#[derive(Clone, Default)]
#[must_use]
pub struct Credential {
    expires: Option<String>,
    lifetime: Option<Duration>,
    skew: Option<Duration>,
    field: Option<String>,
    rejected: Option<Vec<u8>>,
}

impl Credential {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dotted path of the field that states the expiry. It holds a time or a JWT. If its name
    /// ends in `_in` or `In`, or its name is unknown and its number too small for a date, it counts
    /// seconds from when the value was obtained.
    pub fn expires(self, path: impl Into<String>) -> Self {
        Self { expires: Some(path.into()), ..self }
    }

    /// How long a value lasts that states no expiry, JSON or not.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    /// Refreshes this long before the expiry, and at most half the lifetime where that is known.
    /// The default is 30 seconds.
    pub fn skew(self, skew: Duration) -> Self {
        Self { skew: Some(skew), ..self }
    }

    /// Gives the field at this dotted path, raw and with a newline, in place of the whole value.
    pub fn field(self, path: impl Into<String>) -> Self {
        Self { field: Some(path.into()), ..self }
    }

    /// Takes the value as unusable while it would give `refused`, which a server has turned down.
    ///
    /// # Errors
    ///
    /// Refuses a blank one, which would match nothing.
    pub fn rejected(self, refused: &[u8]) -> Result<Self> {
        match without_bom(refused).trim_ascii() {
            [] => {
                Err(Error::invalid("the rejected value is empty").with_hint(Hint::NothingRejected))
            }
            refused => Ok(Self { rejected: Some(refused.to_vec()), ..self }),
        }
    }

    /// The expiry that the value itself states, which may be none.
    fn stated(&self, text: &[u8], fields: Option<&Fields<'_>>) -> Result<Expiry, String> {
        match (fields, &self.expires) {
            (Some(fields), Some(path)) => Expiry::at_path(fields, path),
            (Some(fields), None) => Expiry::find(fields, self.field.as_deref()),
            (None, _) => Ok(Expiry::of_bare_token(text)),
        }
    }

    fn expiry(&self, text: &[u8], fields: Option<&Fields<'_>>) -> Result<Expiry, Fault> {
        let fault = match (self.stated(text, fields), self.lifetime) {
            (Ok(stated), _) if stated.is_stated() => return Ok(stated),
            (_, lifetime @ Some(_)) => return Ok(Expiry { at: None, lifetime }),
            (Err(fault), _) => fault,
            _ if fields.is_some() => "states no expiry".into(),
            _ => "is not JSON in UTF-8 or a JWT, and so states no expiry".into(),
        };
        Err(Fault::hinting(Hint::NoExpiry, fault))
    }

    pub(crate) fn expiry_time(&self, stored: &Stored) -> Option<jiff::Timestamp> {
        let expiry = self.expiry(stored.text(), Fields::parse(stored.text()).as_ref()).ok()?;
        expiry.at.or_else(|| stored.obtained.checked_add(expiry.lifetime?).ok())
    }

    /// Whether a value was past its expiry when it was obtained.
    pub(crate) fn arrived_expired(&self, new: &Stored) -> bool {
        self.expiry(new.text(), Fields::parse(new.text()).as_ref()).is_ok_and(|expiry| {
            expiry.freshness(Duration::ZERO, new.obtained, true, new.obtained) == Freshness::Expired
        })
    }

    /// Why text cannot be read at all, if it cannot.
    fn garbling(&self, text: &[u8], fields: Option<&Fields<'_>>) -> Option<String> {
        let needs_json = self.field.is_some()
            || (self.lifetime.is_none()
                && (self.expires.is_some() || text.trim_ascii().starts_with(b"{")));
        (fields.is_none() && needs_json).then(|| {
            let fault = serde_json::from_slice::<&RawValue>(text).err();
            let place = fault.as_ref().map(place_of).unwrap_or_default();
            format!("is not a whole JSON object in UTF-8{place}")
        })
    }

    fn wanted(&self, text: &[u8], fields: Option<&Fields<'_>>) -> Result<Vec<u8>, Fault> {
        let Some(path) = &self.field else { return Ok(text.to_vec()) };
        let field = fields.and_then(|fields| fields.text(path));
        field
            .map(|field| (field + "\n").into_bytes())
            .ok_or_else(|| Fault::hinting(Hint::NoField, format!("has no field {path:?}")))
    }

    pub(super) fn field_path(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// The text of the field that the caller uses, if it uses only one.
    pub(super) fn field_of(&self, stored: &Stored) -> Option<String> {
        let path = self.field.as_ref()?;
        Fields::parse(stored.text())?.text(path)
    }

    /// Whether its expiry counts from when it was obtained.
    pub(super) fn goes_by_age(&self, stored: &Stored) -> bool {
        let fields = Fields::parse(stored.text());
        self.expiry(stored.text(), fields.as_ref()).is_ok_and(|expiry| expiry.at.is_none())
    }

    /// Fails unless the output of a command that exited 0 is what the caller asked for, and so replaces `old`.
    pub(crate) fn check_output(&self, new: &Stored, old: Option<&Stored>) -> Result<(), Fault> {
        let (text, fields) = (new.text(), Fields::parse(new.text()));
        if let Some(fault) = self.garbling(text, fields.as_ref()) {
            return Err(fault.into());
        }
        if let Some(path) = &self.field {
            let is_blank = self.wanted(text, fields.as_ref())?.trim_ascii().is_empty();
            return if is_blank { Err(format!("has a blank {path:?}").into()) } else { Ok(()) };
        }
        let is_dated = self.stated(text, fields.as_ref()).ok().is_none_or(Expiry::is_stated);
        let old = old.and_then(|old| Fields::parse(old.text()));
        if is_dated
            || fields
                .as_ref()
                .zip(old.as_ref())
                .is_some_and(|(new, old)| new.shares_a_key_with(old))
        {
            return Ok(());
        }
        self.expiry(text, fields.as_ref()).map(drop).map_err(|fault| match old {
            Some(_) => format!("{}, and shares no key with the old value", fault.text).into(),
            None => fault,
        })
    }

    /// What the caller wants of a value that has just been saved, however old that says it is.
    pub(crate) fn deliver(&self, new: &Stored) -> Result<Vec<u8>, Fault> {
        let (text, fields) = (new.text(), Fields::parse(new.text()));
        self.expiry(text, fields.as_ref()).and(self.wanted(text, fields.as_ref()))
    }

    /// How fresh a stored value is, and what the caller wants of it unless it has expired.
    pub(crate) fn test(&self, seen: &Seen) -> Result<(Freshness, Vec<u8>), Fault> {
        let (text, fields) = (seen.stored.text(), Fields::parse(seen.stored.text()));
        if let Some(fault) = self.garbling(text, fields.as_ref()) {
            return Err(format!("{fault}; mend or remove it").into());
        }
        // The expiry is looked for beside the field, so a field that is missing is the likelier cause.
        let expiry = self.expiry(text, fields.as_ref());
        let expiry = expiry.or_else(|fault| self.wanted(text, fields.as_ref()).and(Err(fault)))?;
        let skew = self.skew.unwrap_or(DEFAULT_SKEW);
        let freshness = expiry.freshness(skew, seen.began, seen.was_issued, os::now().wall);
        let wanted = match freshness {
            Freshness::Fresh => self.wanted(text, fields.as_ref())?,
            Freshness::Expiring if self.rejected.is_none() => {
                self.wanted(text, fields.as_ref()).unwrap_or_default()
            }
            _ => Vec::new(),
        };
        // A tool may blank a token to have it refreshed, and leave its expiry.
        let works = !wanted.trim_ascii().is_empty()
            && self.rejected.as_deref() != Some(wanted.trim_ascii());
        Ok((if works { freshness } else { Freshness::Expired }, wanted))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { expires, lifetime, skew, field, rejected: _ } = self;
        f.debug_struct("Credential")
            .field("expires", expires)
            .field("lifetime", lifetime)
            .field("skew", skew)
            .field("field", field)
            .finish_non_exhaustive()
    }
}
