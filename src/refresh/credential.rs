//! A value as a command prints it: how long it lasts, and what of it the caller wants.

use std::fmt;
use std::time::Duration;

use serde_json::value::RawValue;

use super::expiry::{DEFAULT_SKEW, Expiry, Fields};
use super::{Judge, place_of};
use crate::core::without_bom;
use crate::error::{Error, Result};
use crate::store::Stored;
use crate::sys;

const NO_EXPIRY: &str =
    "states no expiry that can be read; name its field with --expires, or give --lifetime";

/// How to read the value that a command prints, for [`Job::refresh`](crate::job::Job::refresh).
///
/// By default it is JSON that has `expires_at`, `expiresAt` or `expires_in`. A time is epoch seconds
/// or milliseconds, as a number or a string, or RFC 3339.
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

    /// The dotted path of the field that states the expiry. One whose name ends in `_in` or `In`
    /// counts seconds from when the value was obtained.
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
            [] => Err(Error::invalid(
                "the rejected value is empty; pass what was printed earlier on standard input",
            )),
            refused => Ok(Self { rejected: Some(refused.to_vec()), ..self }),
        }
    }

    fn stated(&self, fields: Option<&Fields<'_>>) -> Option<Expiry> {
        Expiry::stated(fields?, self.expires.as_deref())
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

    fn wanted(&self, text: &[u8], fields: Option<&Fields<'_>>) -> Result<Vec<u8>, String> {
        let Some(path) = &self.field else { return Ok(text.to_vec()) };
        let field = fields.and_then(|fields| fields.text(path));
        field
            .map(|field| (field + "\n").into_bytes())
            .ok_or_else(|| format!("has no field {path:?}; check the key given to --print"))
    }

    /// What to do with a command's output. The outer error is why it must not replace `old`. The
    /// inner one is why it cannot be used, though it must be saved because `old` is spent.
    pub(crate) fn review(
        &self,
        new: &Stored,
        old: Option<&Stored>,
    ) -> Result<Result<Vec<u8>, String>, String> {
        let (text, fields) = (new.text(), Fields::parse(new.text()));
        let old_fields = old.and_then(|old| Fields::parse(old.text()));
        let replaces_json = fields.is_none() && old_fields.is_some();
        if let Some(fault) = self
            .garbling(text, fields.as_ref())
            .or(replaces_json.then(|| "is not JSON, as the old value is".into()))
        {
            return Err(fault);
        }
        let wanted = self.wanted(text, fields.as_ref());
        if self.stated(fields.as_ref()).is_some() {
            return Ok(wanted);
        }
        // With no expiry, it may be a server's error that a command such as `curl` passed on.
        let old_served = old.is_none_or(|old| self.wanted(old.text(), old_fields.as_ref()).is_ok());
        match wanted {
            _ if fields.is_some_and(|fields| fields.is_error()) => {
                Err("is an error response; have the command fail on one, as curl -f does".into())
            }
            Err(fault) if old_served => Err(fault),
            Ok(_) if self.lifetime.is_none() => Ok(Err(NO_EXPIRY.into())),
            wanted => Ok(wanted),
        }
    }
}

impl Judge for &Credential {
    type Value = Vec<u8>;

    fn usable(&mut self, stored: &Stored, is_ours: bool) -> Result<Option<Vec<u8>>, String> {
        let (text, fields) = (stored.text(), Fields::parse(stored.text()));
        if let Some(fault) = self.garbling(text, fields.as_ref()) {
            return Err(format!("{fault}; mend or remove it"));
        }
        let expiry = self.stated(fields.as_ref()).or(self.lifetime.map(Expiry::After));
        let expiry = expiry.ok_or_else(|| match fields {
            Some(_) => NO_EXPIRY.to_owned(),
            None => format!("is not JSON in UTF-8, and so {NO_EXPIRY}"),
        })?;
        if !expiry.is_far(
            self.skew.unwrap_or(DEFAULT_SKEW),
            stored.obtained,
            is_ours,
            sys::now().wall,
        ) {
            return Ok(None);
        }
        let wanted = self.wanted(text, fields.as_ref())?;
        Ok(Some(wanted).filter(|wanted| self.rejected.as_deref() != Some(wanted.trim_ascii())))
    }

    /// With no exit code to go by, it must be JSON that looks like the old value and not like an error.
    fn is_whole(&self, draft: &Stored, old: Option<&Stored>) -> bool {
        let old_fields = old.and_then(|old| Fields::parse(old.text()));
        let is_alike = |new: Fields<'_>| old_fields.is_none_or(|old| new.shares_a_key_with(&old));
        Fields::parse(draft.text()).is_some_and(is_alike)
            && matches!(self.review(draft, old), Ok(Ok(_)))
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
