//! Telling whether two calls do the same work, without storing what that work is.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::{Error, Result};

/// Names some work, or one version of it. It may hold a secret, so it is neither stored nor shown.
#[derive(Clone)]
pub(crate) struct WorkId(pub Vec<u8>);

impl fmt::Debug for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkId").finish_non_exhaustive()
    }
}

impl WorkId {
    /// Refuses a blank key.
    pub fn check(&self) -> Result<()> {
        match self.0.trim_ascii() {
            [] => Err(Error::invalid(
                "the key is empty, so it would never change; check the command that makes it",
            )),
            _ => Ok(()),
        }
    }
}

/// A salted hash of a [`WorkId`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Digest {
    salt: Uuid,
    hash: Uuid,
}

impl Digest {
    pub fn new(work: &WorkId) -> Self {
        let salt = Uuid::new_v4();
        Self { salt, hash: Uuid::new_v5(&salt, &work.0) }
    }

    pub fn matches(self, work: &WorkId) -> bool {
        Uuid::new_v5(&self.salt, &work.0) == self.hash
    }
}

/// Which work a run was at, so that only those who waited for the same work share its failure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttemptedWork {
    pub fence: u64,
    /// Its path and its key.
    pub work: Digest,
}
