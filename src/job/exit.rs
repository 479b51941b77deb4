//! How a job ended.

use std::fmt::{self, Display};

use rustix::process::Signal;

use crate::core::{Ending, Outcome};
use crate::sys;

/// How a job's command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It exited with this code.
    Code(u8),
    /// This signal killed it.
    Signal(u8),
}

impl Exit {
    /// The code that a shell would report, with death by signal N as 128+N.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal | 0x80,
        }
    }

    /// [`Exit::code`], except that if the job died of INT, so does this process. A shell goes on
    /// with its loop after Ctrl-C unless the command that it waits for dies of it.
    pub fn pass_on(self) -> u8 {
        if self == Self::by(Signal::INT) {
            sys::die_by(Signal::INT);
        }
        self.code()
    }

    pub(super) fn by(signal: Signal) -> Self {
        Self::Signal(signal.as_raw() as u8)
    }

    /// How to record it. A job that was `told` to stop has not succeeded, whatever it exits with.
    pub(super) fn ending(self, told: bool) -> Ending {
        let outcome = match self {
            Self::Signal(_) => Outcome::Killed,
            _ if told => Outcome::Killed,
            Self::Code(0) => Outcome::Succeeded,
            Self::Code(_) => Outcome::Failed,
        };
        Ending::Ran { outcome, exit_code: Some(self.code()) }
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}
