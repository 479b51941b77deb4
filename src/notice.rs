//! What a store has to say that is not an error.

use std::fmt::{self, Display};

use crate::core::printable;

/// One line for a person, passed to the function given to [`Store::observe`](crate::Store::observe).
#[derive(Clone, Copy, Debug)]
pub struct Notice<'a> {
    pub(crate) kind: NoticeKind,
    pub(crate) text: fmt::Arguments<'a>,
}

/// How much a [`Notice`] matters, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A decision, and the reason for it.
    Decision,
    /// A job is about to start its command.
    Started,
    /// Work was not due or is put off by a splay, and this is until when.
    NotDue,
    /// A request has waited for a second, and this is for whom.
    Waiting,
    /// A cron expression is new to its lease, and this is when the work will first run. Or a run has
    /// outlasted its period.
    Scheduled,
    /// Something went wrong that did not fail the call, such as a damaged record being set aside.
    Warning,
}

impl Notice<'_> {
    /// How much it matters.
    pub fn kind(&self) -> NoticeKind {
        self.kind
    }
}

impl Display for Notice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.text.to_string()))
    }
}
