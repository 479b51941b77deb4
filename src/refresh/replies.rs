//! Telling a new value from a server's error that a command such as `curl` passed on.

use std::collections::BTreeMap;

use super::fields::{Fields, objects_in};
use super::formats::ERROR_WORDS;

/// How much a value looks like a credential, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Looks {
    Error,
    Unknown,
    /// It has a token, or the field that the caller wants.
    Token,
    /// It states an expiry.
    Dated,
}

/// A command's output, or the value that it would replace.
pub(super) struct Reply<'a> {
    text: &'a [u8],
    fields: Option<Fields<'a>>,
    tokens: BTreeMap<String, String>,
    has_wanted_field: bool,
    looks: Looks,
}

impl<'a> Reply<'a> {
    pub fn new(text: &'a [u8], is_dated: bool, has_wanted_field: bool) -> Self {
        let (fields, tokens) = (Fields::parse(text), members(text, |key| key.ends_with("token")));
        let is_errors = |key: &str| ERROR_WORDS.iter().any(|it| key.to_lowercase().contains(it));
        let looks = match &fields {
            _ if is_dated => Looks::Dated,
            _ if has_wanted_field || tokens.values().any(|token| !token.is_empty()) => Looks::Token,
            Some(fields) if fields.keys().any(is_errors) => Looks::Error,
            _ => Looks::Unknown,
        };
        Self { text, fields, tokens, has_wanted_field, looks }
    }

    /// Why it must not replace `old`, if it must not.
    ///
    /// `old` may itself be an error that was saved for want of a value to compare it with. So what
    /// looks more like a credential need not be like it.
    pub fn objection(&self, old: &Self) -> Option<&'static str> {
        let is_word = !self.text.trim_ascii().iter().any(|byte| b" <\n".contains(byte));
        let (new, was) = match (&self.fields, &old.fields) {
            (None, Some(_)) if old.looks == Looks::Error => return None,
            (None, Some(_)) if old.looks == Looks::Unknown && is_word => return None,
            (None, Some(_)) => return Some("is not JSON, as the old value is"),
            (None, None) => return None,
            (Some(new), was) => (new, was.as_ref()),
        };
        let drops_a_key = was.is_none_or(|was| was.keys().any(|key| new.text(key).is_none()));
        if self.looks <= old.looks && was.is_some_and(|was| new.is_unlike(was)) {
            Some("shares no key with the old value, so it is taken for an error response")
        } else if self.has_lost_a_token_of(old) {
            Some("lacks a token that the old value has, and has no new one")
        } else if self.looks == Looks::Error && old.looks != Looks::Error && drops_a_key {
            Some("is taken for an error response; have the command fail on one, as curl -f does")
        } else {
            None
        }
    }

    /// A token that is only left out may have moved to a key of another kind, if there is an expiry.
    fn has_lost_a_token_of(&self, old: &Self) -> bool {
        let is_lost = |path: &String| match self.tokens.get(path) {
            Some(token) => token.is_empty(),
            None => self.looks != Looks::Dated,
        };
        let is_new = |(path, token): (&String, &String)| {
            !token.is_empty() && old.tokens.get(path) != Some(token)
        };
        !self.has_wanted_field
            && old.tokens.iter().any(|(path, token)| !token.is_empty() && is_lost(path))
            && !self.tokens.iter().any(is_new)
    }
}

/// Why `old` is worth keeping when `new` replaces it, if it is. It follows "the new value".
pub(super) fn what_is_lost(old: &[u8], new: &[u8]) -> Option<&'static str> {
    let is_refresh_token = |key: &str| {
        key.ends_with("refresh") && !key.contains("last")
            || key.contains("refresh") && key.ends_with("token")
    };
    let after = members(new, is_refresh_token);
    let is_lost = |(path, token): (String, String)| {
        !token.is_empty()
            && after.get(&path).is_none_or(String::is_empty)
            && !after.values().any(|kept| *kept == token)
    };
    if members(old, is_refresh_token).into_iter().any(is_lost) {
        return Some("lacks a refresh token of the one before it");
    }
    let has_changed_form = Fields::parse(old).is_some() != Fields::parse(new).is_some();
    has_changed_form.then_some("has another form than the one before it")
}

/// The members at any depth whose keys, in lower case, pass `test`, by their dotted paths.
fn members(json: &[u8], test: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for (path, members) in objects_in(json) {
        let members = members.into_iter().filter(|(key, _)| test(&key.to_lowercase()));
        found.extend(members.map(|(key, text)| (format!("{path}{key}"), text.trim().into())));
    }
    found
}
