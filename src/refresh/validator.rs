//! How a caller reads a value.

use super::fault::Fault;
use crate::store::Stored;

/// Makes sense of a value's bytes.
pub(crate) trait Validator {
    type Value;

    /// The value if it is usable. `is_ours` tells that `stored.obtained` is when it was issued. An
    /// error is a clause that says what is wrong without quoting the value.
    fn usable(&mut self, stored: &Stored, is_ours: bool) -> Result<Option<Self::Value>, Fault>;

    /// The value if it still works, though it may be due for a refresh.
    fn unexpired(&mut self, stored: &Stored) -> Option<Self::Value>;

    /// When it expires, if that can be told.
    fn expires_at(&self, _stored: &Stored) -> Option<jiff::Timestamp> {
        None
    }

    /// Whether its expiry counts from `stored.obtained`.
    fn goes_by_age(&self, _stored: &Stored) -> bool {
        false
    }

    /// The dotted path of the one field that the caller uses, if it uses only one.
    fn field(&self) -> Option<&str> {
        None
    }

    /// Whether a draft that its writer never finished with is a whole successor to `old`. It
    /// `has_receipt` if that writer was a command, and exited 0.
    fn is_whole(&self, draft: &Stored, old: Option<&Stored>, has_receipt: bool) -> bool;
}
