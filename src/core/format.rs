//! The version of what a store holds, and telling a newer one from damage.

use serde::Deserialize;

use super::without_bom;

/// The version of everything that a store holds.
pub(crate) const FORMAT_VERSION: u64 = 2;

/// Why some bytes are not a record.
#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    /// They must be left alone.
    Newer(u64),
    Damaged(String),
}

impl Unreadable {
    /// Reads JSON that must be of the present version, telling a newer format from damage whatever its shape.
    pub fn check<'a, T: Deserialize<'a>>(
        bytes: &'a [u8],
        version: impl Fn(&T) -> u64,
    ) -> Result<T, Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = str::from_utf8(without_bom(bytes))
            .map_err(|_| Self::Damaged("it is not text".into()))?;
        let fault = match serde_json::from_str(text) {
            Ok(whole) if version(&whole) == FORMAT_VERSION => return Ok(whole),
            Ok(_) => "its version is unknown".into(),
            Err(error) => {
                format!("it cannot be read at line {}, column {}", error.line(), error.column())
            }
        };
        match serde_json::from_str(text) {
            Ok(Versioned { version }) if version > FORMAT_VERSION => Err(Self::Newer(version)),
            _ => Err(Self::Damaged(fault)),
        }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
