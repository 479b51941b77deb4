//! Reading JSON one level at a time, so that each value stays as it was written.

use std::collections::{BTreeMap, VecDeque};

use serde_json::value::RawValue;

/// The members of an object, or the elements of an array by index.
pub(super) struct Fields<'a>(BTreeMap<String, &'a RawValue>);

/// Each object's members that hold no others, as [`Fields::text`] gives them, by the object's dotted
/// path with a dot at its end. Null is blank.
pub(super) type Objects = BTreeMap<String, BTreeMap<String, String>>;

/// Bounds on what [`objects_in`] looks at, which no set of credentials comes near.
const MOST_OBJECTS: usize = 1000;
const LONGEST_PATH: usize = 256;

/// The objects and arrays in a value, which has none if it is not JSON.
pub(super) fn objects_in(json: &[u8]) -> Objects {
    let (mut objects, mut queue) = (Objects::new(), VecDeque::from([(String::new(), json)]));
    while let Some((path, json)) = queue.pop_front() {
        let Some(fields) = Fields::parse(json) else { continue };
        let mut members = BTreeMap::new();
        for (key, raw) in &fields.0 {
            if !raw.get().starts_with(['{', '[']) {
                members.insert(key.clone(), fields.text(key).unwrap_or_default());
            } else if objects.len() + queue.len() < MOST_OBJECTS
                && path.len() + key.len() < LONGEST_PATH
            {
                queue.push_back((format!("{path}{key}."), raw.get().as_bytes()));
            }
        }
        objects.insert(path, members);
    }
    objects
}

impl<'a> Fields<'a> {
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        let by_index = || {
            let elements = serde_json::from_slice::<Vec<&RawValue>>(json).ok()?;
            Some((0..).map(|index: usize| index.to_string()).zip(elements).collect())
        };
        serde_json::from_slice(json).ok().or_else(by_index).map(Self)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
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
