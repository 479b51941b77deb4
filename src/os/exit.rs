//! How a command ended.

use std::fmt::{self, Display};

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
