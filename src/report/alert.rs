//! Telling someone, once, that a lease is unwell or has recovered.

use super::outlook::Problem;
use super::reading::look;
use super::status::Status;
use super::words;
use crate::core::{Owner, Trouble, printable};
use crate::error::{Result, RunError};
use crate::lease::Lease;
use crate::os;

/// A change in a lease's health, for [`Lease::notify`] to deliver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alert {
    /// The word for its first [`Problem`](crate::Problem), or `recovered`.
    pub event: String,
    /// A few lines for a person, with the end of a failed run's log.
    pub message: String,
}

impl Alert {
    fn of(lease: &Lease, status: &Status) -> Self {
        let said: Vec<_> = status.problems.iter().map(|it| words::problem(*it, status)).collect();
        let said = if said.is_empty() { "has recovered".into() } else { said.join(", and ") };
        let first = format!("'{}' {said}.", status.name);
        let place = format!("Seen from {}, in the store {}.", os::host(), lease.store().location());
        let log = words::last_lines(lease, status).unwrap_or_default();
        Self {
            event: status.problems.first().map_or("recovered".into(), ToString::to_string),
            message: format!("{}\n{}\n{log}", printable(&first), printable(&place)),
        }
    }
}

/// What the first problem is about. Those of the work come first.
fn trouble(status: &Status) -> Option<Trouble> {
    status.problems.first().map(|problem| match problem {
        Problem::Disabled { .. } | Problem::Dangling => Trouble::Setup,
        _ => Trouble::Work,
    })
}

/// Whether [`Lease::notify`] would have anything to deliver.
pub fn owes_alert(lease: &Lease) -> Result<bool> {
    look(lease).map(|(status, account)| account.news(trouble(&status)).is_some())
}

pub(super) fn notify<E>(
    lease: &Lease,
    mut deliver: impl FnMut(&Alert) -> Result<(), E>,
) -> Result<(), RunError<E>> {
    // The lease may have changed again during a delivery, when others left the telling to this caller.
    loop {
        let (status, account) = look(lease)?;
        let Some(news) = account.news(trouble(&status)) else { return Ok(()) };
        let process = os::place().map(|place| Owner { pid: os::pid(), place });
        let is_gone =
            |other: Owner| os::process_at(other.pid, Some(other.place)).is_some_and(os::is_gone);
        let id = uuid::Uuid::new_v4();
        if !lease.update(|change| change.begin_telling(id, account.alert, process, is_gone))? {
            return Ok(());
        }
        let delivered = deliver(&Alert::of(lease, &status));
        let ended =
            lease.update(|change| change.end_telling(id, delivered.is_ok().then_some(news)));
        delivered.map_err(RunError::Work)?;
        ended?;
    }
}
