//! A cycle's journal: a header, then a line of JSON as each item starts and ends.
//!
//! When the cycle completes, the journal is replaced by one that has only the failures. When too
//! many items have failed, it gets a last line that says so, and a retry keeps only the successes.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::core::{Digest, FORMAT_VERSION, Name, Unreadable};
use crate::error::{Error, Result};

/// The last line of a cycle in which too many items failed.
pub(super) const CYCLE_FAILED: &[u8] = b"{\"cycle\":\"failed\"}\n";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    pub version: u64,
    pub began: Timestamp,
    pub completed: bool,
    /// The boot of the machine on which the cycle began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Uuid>,
    /// What is being done to the items, if the sweep has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<Digest>,
    /// The key that the cycle began under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Digest>,
    /// The cycle has failed before, and its failed items are being tried again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retrying: bool,
}

impl Header {
    pub fn new(began: Timestamp, boot: Uuid, work: Option<Digest>) -> Self {
        let (version, boot) = (FORMAT_VERSION, Some(boot));
        Self { version, began, completed: false, boot, work, key: None, retrying: false }
    }

    pub fn completed(self) -> Self {
        Self { completed: true, boot: None, work: None, key: None, retrying: false, ..self }
    }

    pub fn to_line(self) -> Vec<u8> {
        let mut line = Vec::new();
        _ = write(&mut line, &self);
        line
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Line<'a, R> {
    /// With nothing after it, the item was in flight at a crash or failed the cycle.
    Start(Key<'a>),
    /// The item was stopped through no fault of its own, which cancels its start.
    Stopped(Key<'a>),
    Done(Key<'a>, R),
    Failed(Key<'a>, Cow<'a, str>),
}

/// An item's key: a string where it is UTF-8, and otherwise an array of bytes.
#[derive(Debug, PartialEq)]
pub(super) struct Key<'a>(pub Cow<'a, [u8]>);

impl Serialize for Key<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => output.serialize_str(text),
            Err(_) => output.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Key<'_> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl<'de> Visitor<'de> for Bytes {
            type Value = Vec<u8>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or an array of bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
                Ok(bytes.to_vec())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut bytes: A) -> Result<Vec<u8>, A::Error> {
                std::iter::from_fn(|| bytes.next_element::<u8>().transpose()).collect()
            }
        }
        input.deserialize_bytes(Bytes).map(|bytes| Self(bytes.into()))
    }
}

/// Adds one line to `journal`, or nothing if it cannot be written as JSON.
pub(super) fn write(journal: &mut Vec<u8>, line: &impl Serialize) -> serde_json::Result<()> {
    let start = journal.len();
    serde_json::to_writer(&mut *journal, line).inspect_err(|_| journal.truncate(start))?;
    // Raw JSON inside a result may span lines, where a newline can only be white space.
    journal[start..].iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
    journal.push(b'\n');
    Ok(())
}

/// Returns `None` if there is no journal, or none that can be resumed.
pub(super) fn header(journal: &[u8], name: &Name) -> Result<Option<Header>> {
    let first = journal.split(|byte| *byte == b'\n').next().unwrap_or_default();
    match Unreadable::check(first, |header: &Header| header.version) {
        Ok(header) => Ok(Some(header)),
        Err(Unreadable::Newer(version)) => {
            Err(Error::newer_format(format_args!("the sweep of {name}"), version))
        }
        Err(Unreadable::Damaged(_)) => Ok(None),
    }
}

/// Skips a line that is torn or damaged, at the cost of doing its item again.
pub(super) fn lines<R: DeserializeOwned>(journal: &[u8]) -> impl Iterator<Item = Line<'static, R>> {
    body(journal).filter_map(|line| serde_json::from_slice(line).ok())
}

/// The lines after the header, each with its newline if it has one.
fn body(journal: &[u8]) -> impl Iterator<Item = &[u8]> {
    journal.split_inclusive(|byte| *byte == b'\n').skip(1)
}

pub(super) fn ends_in_failure(journal: &[u8]) -> bool {
    journal.ends_with(CYCLE_FAILED)
}

/// `journal` under another header, and ready to be added to.
pub(super) fn with_header(header: Header, journal: &[u8]) -> Vec<u8> {
    let mut rewritten = header.to_line();
    body(journal).for_each(|line| rewritten.extend_from_slice(line));
    if !rewritten.ends_with(b"\n") {
        rewritten.push(b'\n');
    }
    rewritten
}

/// A journal with only those items of `journal` that succeeded.
pub(super) fn only_successes(header: Header, journal: &[u8]) -> Vec<u8> {
    let mut rewritten = header.to_line();
    body(journal)
        .filter(|line| matches!(serde_json::from_slice(line), Ok(Line::Done(_, IgnoredAny))))
        .for_each(|line| rewritten.extend_from_slice(line));
    rewritten
}
