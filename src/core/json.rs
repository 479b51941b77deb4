//! How times, durations and modes are written in the command's JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::{Mode, Secs};

/// In whole seconds, which is all that `jq`'s `fromdate` reads.
pub(crate) fn time<S: Serializer>(time: &Timestamp, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(&format_args!("{time:.0}"))
}

pub(crate) fn maybe_time<S: Serializer>(
    maybe: &Option<Timestamp>,
    output: S,
) -> Result<S::Ok, S::Error> {
    match maybe {
        Some(known) => time(known, output),
        None => output.serialize_none(),
    }
}

pub(crate) fn seconds<S: Serializer>(duration: &Duration, output: S) -> Result<S::Ok, S::Error> {
    Secs::from(*duration).serialize(output)
}

pub(crate) fn mode<S: Serializer>(mode: &Mode, output: S) -> Result<S::Ok, S::Error> {
    let mut fields = output.serialize_map(None)?;
    let word = match mode {
        Mode::Exclusive => "exclusive",
        Mode::Shared | Mode::Slots(_) => "shared",
        Mode::Worker => "worker",
    };
    fields.serialize_entry("mode", word)?;
    if let Mode::Slots(slots) = mode {
        fields.serialize_entry("slots", slots)?;
    }
    fields.end()
}
