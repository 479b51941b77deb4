//! Reading JSON one level at a time, so that each value stays as it was written.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// The members of an object, or the elements of an array by index.
pub(super) struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        let by_index = || {
            let elements = serde_json::from_slice::<Vec<&RawValue>>(json).ok()?;
            Some((0..).map(|index: usize| index.to_string()).zip(elements).collect())
        };
        serde_json::from_slice(json).ok().or_else(by_index).map(Self)
    }

    pub fn shares_a_key_with(&self, other: &Fields<'_>) -> bool {
        other.0.keys().any(|key| self.0.contains_key(key))
    }

    /// The text of the field at a dotted path: a string unquoted, and anything else as written.
    pub fn text(&self, path: &str) -> Option<String> {
        let raw = self.get(path)?;
        Some(serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned()))
    }

    /// The object or array at a dotted path.
    pub fn child(&self, path: &str) -> Option<Self> {
        Self::parse(self.get(path)?.as_bytes())
    }

    /// The object or array that is all that this one holds.
    pub fn only_child(&self) -> Option<Self> {
        self.child(self.0.keys().next().filter(|_| self.0.len() == 1)?)
    }

    /// A key may itself hold dots, and null is no field.
    fn get(&self, path: &str) -> Option<&'a str> {
        let direct = self.0.get(path).map(|raw| raw.get()).filter(|raw| *raw != "null");
        direct.or_else(|| {
            path.match_indices('.').find_map(|(dot, _)| {
                Self::parse(self.0.get(&path[..dot])?.get().as_bytes())?.get(&path[dot + 1..])
            })
        })
    }
}

/// Where a syntax error is. serde's own message may quote the value, so it is not passed on.
pub(super) fn place_of(error: &serde_json::Error) -> String {
    format!(" (line {}, column {})", error.line(), error.column())
}

/// Whether `old` has keys at its top level, and `new` has none of them.
pub(super) fn is_unlike(new: &[u8], old: &[u8]) -> bool {
    let old = Fields::parse(old).filter(|old| !old.0.is_empty());
    old.is_some_and(|old| !Fields::parse(new).is_some_and(|new| new.shares_a_key_with(&old)))
}

/// Why `old` is worth keeping when `new` replaces it, if it is. It follows "the new value".
pub(super) fn what_is_lost(old: &[u8], new: &[u8]) -> Option<&'static str> {
    let json = |text| {
        serde_json::from_slice(text).ok().filter(|it: &Value| it.is_object() || it.is_array())
    };
    let is_jwt = |text: &[u8]| {
        text.trim_ascii().split(|byte| *byte == b'.').count() == 3
            && text.trim_ascii().starts_with(b"eyJ")
    };
    match (json(old), json(new)) {
        (Some(old), Some(new)) => {
            lacks_a_key(&old, &new).then_some("lacks a key of the one before it")
        }
        (None, None) if !is_jwt(old) || is_jwt(new) => None,
        _ => Some("has another form than the one before it"),
    }
}

/// A key that has become null or blank is lacking too.
fn lacks_a_key(old: &Value, new: &Value) -> bool {
    let is_blank =
        |value: &Value| value.is_null() || value.as_str().is_some_and(|it| it.trim().is_empty());
    let is_lost = |old, new: Option<&Value>| new.is_none_or(|new| lacks_a_key(old, new));
    match old {
        Value::Object(members) => members.iter().any(|(key, old)| is_lost(old, new.get(key))),
        Value::Array(items) => items.iter().enumerate().any(|(at, old)| is_lost(old, new.get(at))),
        _ => !is_blank(old) && is_blank(new),
    }
}
