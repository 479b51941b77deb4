//! Reading JSON one level at a time, so that each value stays as it was written.

use std::collections::BTreeMap;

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

    /// Whether `other` has keys, and none of them is here.
    pub fn is_unlike(&self, other: &Fields<'_>) -> bool {
        !other.0.is_empty() && !other.0.keys().any(|key| self.0.contains_key(key))
    }

    /// Whether it has an `error`, as an OAuth server's refusal does.
    pub fn is_error(&self) -> bool {
        self.text("error").is_some_and(|error| !matches!(&*error, "" | "false" | "0"))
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
