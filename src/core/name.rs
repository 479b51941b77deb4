//! Lease names, and their spelling in folder names and the environment.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::{Error, Result};

const MAX_BYTES: usize = 200;

/// UTF-8 text of 1 to 200 bytes without control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name(Arc<str>);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        let fault = match text.len() {
            0 => "is empty".to_owned(),
            length if length > MAX_BYTES => format!("is {length} bytes long"),
            _ if text.contains(char::is_control) => format!("{text:?} has a control character"),
            _ => return Ok(Self(text.into())),
        };
        Err(Error::invalid(format_args!(
            "the lease name {fault}; use 1 to {MAX_BYTES} bytes of text without control characters"
        )))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A spelling that differs for every name even where a filesystem ignores case or normalises
    /// Unicode, and that holds no slash, space or leading dot.
    pub fn escaped(&self) -> String {
        let mut escaped = String::with_capacity(self.0.len() + 8);
        for byte in self.0.bytes() {
            match byte {
                b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' => escaped.push(byte.into()),
                b'.' if !escaped.is_empty() => escaped.push('.'),
                _ => _ = write!(escaped, "%{byte:02x}"),
            }
        }
        escaped
    }

    /// The name whose [`Name::escaped`] is exactly `escaped`.
    pub fn unescape(escaped: &str) -> Option<Self> {
        let mut parts = escaped.split('%');
        let mut bytes = parts.next()?.as_bytes().to_vec();
        for part in parts {
            let (hex, rest) = part.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(hex, 16).ok()?);
            bytes.extend(rest.bytes());
        }
        Self::new(str::from_utf8(&bytes).ok()?).ok().filter(|name| name.escaped() == escaped)
    }
}

/// The name in quotes, for messages.
impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.0)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(input)?).map_err(serde::de::Error::custom)
    }
}
