//! A cycle's journal: a header, then a line of JSON as each item starts and ends.
//!
//! ```json
//! {"version":2,"began":"2027-01-01T03:00:00.123456Z","completed":false}
//! {"start":"a"}
//! {"done":["a",null]}
//! {"start":"b"}
//! {"failed":["b","exited with code 1"]}
//! ```
//!
//! An item that is not UTF-8 is an array of bytes. A later `done` cancels a `failed`.
//!
//! When the cycle completes, the journal is replaced by one that has only the failures. Until then
//! it is only added to, so each worker need read only what is new.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt;

use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::core::{Digest, FORMAT_VERSION, Name, Unreadable};
use crate::error::{Error, Result};
use crate::store::Tail;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// A hash of the list, for those who join the cycle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<Uuid>,
    /// The cycle has failed before, and its failed items are being tried again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retrying: bool,
}

impl Header {
    pub fn new(began: Timestamp) -> Self {
        Self { version: FORMAT_VERSION, began, ..Self::default() }
    }

    pub fn completed(self) -> Self {
        Self { version: self.version, began: self.began, completed: true, ..Self::default() }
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
    Start(ItemKey<'a>),
    /// The item was stopped through no fault of its own, which cancels its start.
    Stopped(ItemKey<'a>),
    /// The item's command has ended, and its output waits for that of an earlier item.
    Ran(ItemKey<'a>),
    Done(ItemKey<'a>, R),
    Failed(ItemKey<'a>, Cow<'a, str>),
    /// The lines that follow are from the joined worker with this fence.
    Worker(u64),
    Cycle(Verdict),
}

/// Why no more items are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    /// It completed while other workers had yet to read the journal.
    Completed,
    /// Every item was tried, and too many failed.
    Failed,
    /// A worker stopped the cycle for all, with this exit code if it ran commands.
    Aborted(Option<u32>),
}

impl Verdict {
    /// The verdict that stands in `journal`. Only an abort gives way to a later one.
    pub fn of(journal: &[u8]) -> Option<Self> {
        body(journal).filter_map(Self::in_line).fold(None, |standing, it| Some(it.after(standing)))
    }

    pub fn after(self, standing: Option<Self>) -> Self {
        standing.filter(|it| !matches!(it, Self::Aborted(_))).unwrap_or(self)
    }

    fn in_line(line: &[u8]) -> Option<Self> {
        match line.starts_with(b"{\"cycle\"").then(|| parse::<IgnoredAny>(line))? {
            Some(Line::Cycle(verdict)) => Some(verdict),
            _ => None,
        }
    }
}

/// An item's key: a string where it is UTF-8, and otherwise an array of bytes.
#[derive(Debug, PartialEq)]
pub(super) struct ItemKey<'a>(pub Cow<'a, [u8]>);

impl Serialize for ItemKey<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => output.serialize_str(text),
            Err(_) => output.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for ItemKey<'_> {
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

/// Begins the reply of the joined worker with this fence.
pub(super) fn sign(tail: &mut Tail, fence: u64) {
    // News that is left over is a torn line, which must not spoil the next.
    tail.reply.extend((!tail.news.is_empty()).then_some(b'\n'));
    _ = write(&mut tail.reply, &Line::<()>::Worker(fence));
}

/// Returns `None` if there is no journal, or none that can be resumed.
pub(super) fn header(journal: &[u8], name: &Name) -> Result<Option<Header>> {
    let first = journal.split(|byte| *byte == b'\n').next().unwrap_or_default();
    // A journal of format 1 is the same.
    let version =
        |header: &Header| if header.version == 1 { FORMAT_VERSION } else { header.version };
    match Unreadable::check(first, version) {
        Ok(header) if Verdict::of(journal) == Some(Verdict::Completed) => {
            Ok(Some(header.completed()))
        }
        Ok(header) => Ok(Some(header)),
        Err(Unreadable::Newer(version)) => {
            Err(Error::newer_format(format_args!("the sweep of {name}"), version))
        }
        Err(Unreadable::Damaged(_)) => Ok(None),
    }
}

/// `None` for a line that is torn or damaged, which costs doing its item again.
pub(super) fn parse<R: DeserializeOwned>(line: &[u8]) -> Option<Line<'static, R>> {
    serde_json::from_slice(line).ok()
}

pub(super) fn lines<R: DeserializeOwned>(journal: &[u8]) -> impl Iterator<Item = Line<'static, R>> {
    body(journal).filter_map(parse)
}

/// The lines after the header, each with its newline if it has one.
fn body(journal: &[u8]) -> impl Iterator<Item = &[u8]> {
    journal.split_inclusive(|byte| *byte == b'\n').skip(1)
}

/// The fence of every worker that has signed `journal`.
pub(super) fn members(journal: &[u8]) -> HashSet<u64> {
    let signatures =
        body(journal).filter(|line| line.starts_with(b"{\"worker\"")).filter_map(parse);
    let fence =
        |line: Line<'_, IgnoredAny>| if let Line::Worker(it) = line { Some(it) } else { None };
    signatures.filter_map(fence).collect()
}

/// The items that have failed and not succeeded since, each with its latest reason.
pub(super) fn failures(journal: &[u8]) -> Vec<(Vec<u8>, String)> {
    let mut failed = HashMap::new();
    for (place, line) in lines::<IgnoredAny>(journal).enumerate() {
        match line {
            Line::Failed(key, reason) => {
                failed.entry(key.0.into_owned()).or_insert((place, String::new())).1 = reason.into()
            }
            Line::Done(key, _) => _ = failed.remove(&*key.0),
            _ => {}
        }
    }
    let mut failed = Vec::from_iter(failed);
    failed.sort_by_key(|(_, (place, _))| *place);
    failed.into_iter().map(|(key, (_, reason))| (key, reason)).collect()
}

/// `journal` under another header and with no abort, ready to be added to.
pub(super) fn with_header(header: Header, journal: &[u8]) -> Vec<u8> {
    rewrite(header, journal, |line| !matches!(Verdict::in_line(line), Some(Verdict::Aborted(_))))
}

/// A journal with only those items of `journal` that succeeded.
pub(super) fn only_successes(header: Header, journal: &[u8]) -> Vec<u8> {
    rewrite(header, journal, |line| matches!(parse(line), Some(Line::Done(_, IgnoredAny))))
}

fn rewrite(header: Header, journal: &[u8], is_kept: fn(&[u8]) -> bool) -> Vec<u8> {
    let mut rewritten = header.to_line();
    body(journal).filter(|line| is_kept(line)).for_each(|line| rewritten.extend_from_slice(line));
    if !rewritten.ends_with(b"\n") {
        rewritten.push(b'\n');
    }
    rewritten
}
