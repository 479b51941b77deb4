//! What is wrong with a value.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Hint};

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
