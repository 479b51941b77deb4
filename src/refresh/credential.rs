//! A value as a command prints it: how long it lasts, and what of it the caller wants.

use std::fmt;
use std::time::Duration;

use serde_json::value::RawValue;

use super::Validator;
use super::expiry::Expiry;
use super::fault::Fault;
use super::fields::{Fields, place_of};
use super::freshness::{DEFAULT_SKEW, Freshness};
use super::replies::Reply;
use crate::core::without_bom;
use crate::error::{Error, Hint, Result};
use crate::os;
use crate::store::Stored;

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

    /// What to do with a command's output. The outer error is why it must not replace `old`. The
    /// inner one is why it cannot be used, though it must be saved because `old` is spent.
    pub(crate) fn review(
        &self,
        new: &Stored,
        old: Option<&Stored>,
    ) -> Result<Result<Vec<u8>, Fault>, Fault> {
        let (text, fields) = (new.text(), Fields::parse(new.text()));
        let old_text = old.map_or(&[][..], Stored::text);
        let old_fields = Fields::parse(old_text);
        if let Some(fault) = self.garbling(text, fields.as_ref()) {
            return Err(fault.into());
        }
        let wanted = self.wanted(text, fields.as_ref()).and_then(|wanted| match &self.field {
            Some(path) if wanted.trim_ascii().is_empty() => {
                Err(format!("has a blank {path:?}").into())
            }
            _ => Ok(wanted),
        });
        let expiry = self.expiry(text, fields.as_ref());
        // It may be a server's error, above all if it states no expiry.
        let is_doubtful = !self.is_dated(text, fields.as_ref());
        let old_served = old.is_none() || self.wanted(old_text, old_fields.as_ref()).is_ok();
        let objection = old.and_then(|_| {
            self.reply(text, fields.as_ref()).objection(&self.reply(old_text, old_fields.as_ref()))
        });
        match (&wanted, objection) {
            _ if is_doubtful && fields.is_some_and(|new| new.is_error()) => {
                Err("is an error response; have the command fail on one, as curl -f does".into())
            }
            (Err(fault), _) if is_doubtful && old_served => Err(fault.clone()),
            (_, Some(objection)) => Err(objection.into()),
            _ if expiry.is_err() && Expiry::of_bare_token(old_text).is_stated() => {
                Err("is not a JWT, as the old value is".into())
            }
            _ => Ok(expiry.and(wanted)),
        }
    }

    /// Whether it states an expiry, even one that cannot be read.
    fn is_dated(&self, text: &[u8], fields: Option<&Fields<'_>>) -> bool {
        self.stated(text, fields).ok().is_none_or(Expiry::is_stated)
    }

    fn reply<'a>(&self, text: &'a [u8], fields: Option<&Fields<'_>>) -> Reply<'a> {
        let wanted = self.field.as_ref().and_then(|path| fields?.text(path));
        let has_wanted_field = wanted.is_some_and(|wanted| !wanted.trim().is_empty());
        Reply::new(text, self.is_dated(text, fields), has_wanted_field)
    }

    /// What the caller wants of `stored`, if that is `least` fresh or better.
    fn serve(
        &self,
        stored: &Stored,
        is_ours: bool,
        least: Freshness,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let (text, fields) = (stored.text(), Fields::parse(stored.text()));
        if let Some(fault) = self.garbling(text, fields.as_ref()) {
            return Err(format!("{fault}; mend or remove it").into());
        }
        let (expiry, skew) =
            (self.expiry(text, fields.as_ref())?, self.skew.unwrap_or(DEFAULT_SKEW));
        let freshness = expiry.freshness(skew, stored.obtained, is_ours, os::now().wall);
        if ![Freshness::Fresh, least].contains(&freshness) {
            return Ok(None);
        }
        let wanted = self.wanted(text, fields.as_ref())?;
        // A tool may blank a token to have it refreshed, and leave its expiry.
        let works = |token: &[u8]| !token.is_empty() && self.rejected.as_deref() != Some(token);
        Ok(Some(wanted).filter(|wanted| works(wanted.trim_ascii())))
    }
}

impl Validator for &Credential {
    type Value = Vec<u8>;

    fn usable(&mut self, stored: &Stored, is_ours: bool) -> Result<Option<Vec<u8>>, Fault> {
        self.serve(stored, is_ours, Freshness::Fresh)
    }

    fn unexpired(&mut self, stored: &Stored) -> Option<Vec<u8>> {
        self.serve(stored, false, Freshness::Expiring).ok()?.filter(|_| self.rejected.is_none())
    }

    fn expires_at(&self, stored: &Stored) -> Option<jiff::Timestamp> {
        self.expiry_time(stored)
    }

    fn goes_by_age(&self, stored: &Stored) -> bool {
        let fields = Fields::parse(stored.text());
        self.expiry(stored.text(), fields.as_ref()).is_ok_and(|expiry| expiry.at.is_none())
    }

    fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// It must serve as well as the old value, which may not serve at all if the draft is that of
    /// another lease that shares the file. With no receipt, only JSON shows that it is complete.
    fn is_whole(&self, draft: &Stored, old: Option<&Stored>, has_receipt: bool) -> bool {
        let old_serves = || old.is_none_or(|old| matches!(self.review(old, None), Ok(Ok(_))));
        (has_receipt || Fields::parse(draft.text()).is_some())
            && self.review(draft, old).is_ok_and(|wanted| wanted.is_ok() || !old_serves())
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
