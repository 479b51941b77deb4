//! The text of a cron expression. Its times are worked out elsewhere, and handed to the core.

use std::fmt;

/// The longest expression, in bytes. It is kept in place, so that a schedule can be copied.
const MAX_BYTES: usize = 190;

/// A cron expression of five fields, or one such as `@daily`, in local time. Parse an
/// [`Every`](crate::Every) to get one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cron {
    bytes: [u8; MAX_BYTES],
    length: u8,
}

impl Cron {
    /// Keeps `text` with one space between its fields. The error is a clause that says what is wrong.
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut bytes = [0; MAX_BYTES];
        let too_long = || format!("it is over the limit of {MAX_BYTES} bytes; use ranges or steps");
        bytes.get_mut(..text.len()).ok_or_else(too_long)?.copy_from_slice(text.as_bytes());
        Ok(Self { bytes, length: text.len() as u8 })
    }

    /// The expression.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
