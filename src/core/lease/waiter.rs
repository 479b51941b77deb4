//! A request in the queue, and how the record keeps it.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::core::time::Stamp;
use crate::core::{ClaimRef, Mode, Purpose, Seat, Token, is_default};

/// Every change copies all of these, so they hold little.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub id: Token,
    pub pid: u32,
    /// Unix microseconds.
    pub since: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rank: Rank,
    /// The id that it will hold under, if it asks for a detached claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// The claims that cannot end until this wait does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub under: Vec<ClaimRef>,
    /// When it was called to claim. It clears this whenever it looks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Stamp>,
    /// It has been asked to look again soon, and has not yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alerted: bool,
}

impl Waiter {
    pub(super) fn seat(&self) -> Seat {
        Seat(self.mode, self.purpose)
    }
}

/// A higher rank is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rank {
    Priority(i32),
    /// A steal that a later one overtook. It is never served, and leaves when it next looks.
    #[serde(rename = "outbid")]
    Superseded,
    #[serde(rename = "thief")]
    Steal,
}

impl Default for Rank {
    fn default() -> Self {
        Self::Priority(0)
    }
}

/// A [`Waiter`] that is parsed only if it is looked at, and written anew only if it is changed. A
/// hand-over concerns the first few, however long the queue.
///
/// An entry that makes no sense reads as a waiter with the nil id, which nobody answers for. It is
/// dropped as dead, and its owner returns to its place when it next looks.
#[derive(Clone, Debug)]
pub(crate) struct Queued {
    /// What was read, for as long as it is true.
    json: Option<Box<RawValue>>,
    waiter: OnceLock<Box<Waiter>>,
}

impl Queued {
    /// Whether this is the waiter `id`, whose spelling is `text`. It parses no entry that cannot be.
    pub(super) fn is(&self, id: Token, text: &str) -> bool {
        self.json.as_ref().is_none_or(|json| json.get().contains(text)) && self.id == id
    }

    fn parse(json: Option<&RawValue>) -> Box<Waiter> {
        json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }
}

impl From<Waiter> for Queued {
    fn from(waiter: Waiter) -> Self {
        Self { json: None, waiter: Box::new(waiter).into() }
    }
}

impl Deref for Queued {
    type Target = Waiter;

    fn deref(&self) -> &Waiter {
        self.waiter.get_or_init(|| Self::parse(self.json.as_deref()))
    }
}

impl DerefMut for Queued {
    fn deref_mut(&mut self) -> &mut Waiter {
        let json = self.json.take();
        self.waiter.get_or_init(|| Self::parse(json.as_deref()));
        self.waiter.get_mut().expect("it has just been filled")
    }
}

impl PartialEq for Queued {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Serialize for Queued {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match &self.json {
            Some(json) => json.serialize(output),
            None => (**self).serialize(output),
        }
    }
}

impl<'de> Deserialize<'de> for Queued {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self { json: Some(Deserialize::deserialize(input)?), waiter: OnceLock::new() })
    }
}
