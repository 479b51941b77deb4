//! Naming a claim from outside its lease.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::{Holder, Name, Token};

/// One claim that a process runs under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClaimRef {
    pub id: Token,
    pub name: Name,
}

/// The form that it has in a job's environment.
impl Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.name.escaped())
    }
}

impl ClaimRef {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, name) = text.split_once(':')?;
        Some(Self { id: id.parse().ok()?, name: Name::unescape(name)? })
    }

    /// Whether this is the claim of `holder` on the lease `name`.
    pub fn is(&self, name: &Name, holder: &Holder) -> bool {
        self.name == *name && Some(self.id) == holder.token()
    }
}
