//! What a caller makes of a value's bytes, apart from its test of usability.

use std::fmt::Display;
use std::sync::Arc;

use jiff::Timestamp;

use super::credential::Credential;
use super::fields::{Fields, is_unlike};
use crate::error::{Error, ErrorKind, Hint};
use crate::path::Stored;

/// A stored value, with what is known of its age.
pub(crate) struct Seen {
    pub stored: Stored,
    /// When its lifetime began.
    pub began: Timestamp,
    /// It is known to have been new at `began`.
    pub was_issued: bool,
}

#[derive(Clone)]
pub(crate) enum Judge {
    /// The caller runs a command.
    Command(Arc<Credential>),
    /// The caller has a type, and this tells whether a value is of it.
    Typed(fn(&Stored) -> bool),
    /// The caller edits bytes.
    Bytes,
}

impl Judge {
    pub(super) fn credential(&self) -> Option<&Credential> {
        if let Self::Command(credential) = self { Some(credential) } else { None }
    }

    /// Whether what a command printed before its caller was killed is to replace `old`.
    /// `has_succeeded` is known if anyone saw that command exit. Otherwise only JSON shows that it is whole.
    pub fn adopts(&self, new: &Stored, old: Option<&Stored>, has_succeeded: Option<bool>) -> bool {
        let is_whole = has_succeeded.unwrap_or_else(|| Fields::parse(new.text()).is_some());
        let is_like = !old.is_some_and(|old| is_unlike(new.text(), old.text()));
        match self {
            Self::Command(credential) if credential.check_output(new, old).is_ok() => {
                has_succeeded.unwrap_or(is_whole && is_like)
            }
            // It may be the output of another lease that shares the file, and that wants another field.
            Self::Command(credential) => {
                is_whole
                    && is_like
                    && old.is_some_and(|it| credential.check_output(it, old).is_err())
            }
            Self::Typed(is_of_type) => has_succeeded != Some(false) && is_of_type(new) && is_like,
            Self::Bytes => is_whole && is_like,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    /// Follows the value's name, as in "is not JSON".
    pub text: String,
    pub hint: Option<Hint>,
}

impl Fault {
    pub fn hinting(hint: Hint, text: impl Into<String>) -> Self {
        Self { text: text.into(), hint: Some(hint) }
    }

    /// The error whose message is `before`, this, and `after`.
    pub fn into_error(self, before: impl Display, after: &str) -> Error {
        let error = Error::new(ErrorKind::BadValue, format_args!("{before} {}{after}", self.text));
        self.hint.into_iter().fold(error, Error::with_hint)
    }
}

impl<T: Into<String>> From<T> for Fault {
    fn from(text: T) -> Self {
        Self { text: text.into(), hint: None }
    }
}
