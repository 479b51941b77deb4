//! Losing a lease.

use serde::{Deserialize, Serialize};

/// Why a lease is no longer its holder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Loss {
    /// Its TTL ran out.
    Expired,
    /// Someone stole it, or released it by force.
    Stolen,
    /// A store that hosts share went too long without its heartbeat.
    Silent,
    /// The store has no such claim: it was released already, never granted, or its record is gone.
    Gone,
}

impl Loss {
    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::Expired => "its TTL ran out",
            Self::Stolen => "it was stolen or released by force",
            Self::Silent => "its heartbeat did not reach the store in time",
            Self::Gone => "the store has no such claim",
        }
    }
}
