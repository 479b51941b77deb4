//! How a command ended, and how one is asked to.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::backend::STOP_SIGNALS;
use crate::error::Error;

/// How a job's command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this code, which on Unix is at most 255.
    Code(u32),
    /// This signal killed it.
    Signal(u8),
}

impl Exit {
    /// The code that a shell would report, with death by signal N as 128+N.
    pub fn code(self) -> u32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => (signal | 0x80).into(),
        }
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Windows's own codes are looked up in this form.
            Self::Code(code @ 0x8000_0000..) => write!(f, "exited with code {code:#X}"),
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}

/// A signal by which a job is asked to end. Parse one from its name, with or without `SIG`, or its number.
///
/// ```
/// assert_eq!("sigint".parse::<tenure::job::Signal>()?, "INT".parse()?);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(u8);

impl Signal {
    pub(crate) fn number(self) -> u8 {
        self.0
    }
}

impl FromStr for Signal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let given = text.trim().to_uppercase();
        let is_it = |(name, number): &(&str, i32)| {
            *name == given.trim_start_matches("SIG") || given.parse() == Ok(*number)
        };
        if let Some((_, number)) = STOP_SIGNALS.into_iter().find(is_it) {
            return Ok(Self(number as u8));
        }
        let names = STOP_SIGNALS.map(|(name, _)| name).join(", ");
        Err(Error::invalid(format_args!(
            "{text:?} is not a signal that stops a job; use one of {names}"
        )))
    }
}
