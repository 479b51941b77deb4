//! Asking whether work is due, and recording that it was done.

use crate::core::{Every, Ledger, Purpose, Success};
use crate::error::{Error, Result};
use crate::lease::{Guard, Lease, Reader};
use crate::os;

/// The ledger, with any scheduled success that only the record has.
pub(super) fn successes(reader: &mut Reader<'_>) -> Result<(Ledger, jiff::Timestamp)> {
    let snapshot = reader.record()?;
    let mut ledger = if snapshot.exists { reader.ledger()? } else { Ledger::default() };
    let recorded = snapshot.record.scheduled.and_then(|results| results.last_success);
    recorded.into_iter().for_each(|success| ledger.add(success));
    Ok((ledger, snapshot.now.wall))
}

/// Whether work on a schedule is due.
pub(crate) fn is_due(lease: &Lease, reader: &mut Reader<'_>, every: Every) -> Result<bool> {
    let (ledger, now) = successes(reader)?;
    Ok(is_due_by(lease, &ledger, now, every))
}

pub(super) fn is_due_by(
    lease: &Lease,
    ledger: &Ledger,
    now: jiff::Timestamp,
    every: Every,
) -> bool {
    let due = every.is_due(ledger, now, os::machine(), os::zone);
    match ledger.last {
        Some(last) => lease.explain(format_args!(
            "{}due ({every}); the last success began at {:.0}",
            if due { "" } else { "not " },
            last.started
        )),
        None => lease.explain(format_args!("due ({every}); it has never succeeded")),
    }
    due
}

pub(super) fn edited_ledger(guard: &Guard, edit: impl FnOnce(&mut Ledger)) -> Result<Vec<u8>> {
    let mut ledger = guard.read(|reader| reader.ledger())?;
    edit(&mut ledger);
    serde_json::to_vec(&ledger).map_err(|cause| Error::os("record the success", cause))
}

/// The ledger once `guard`'s run has succeeded. If that run has a schedule, it counts from `began`
/// or else from its grant.
pub(crate) fn ledger_with(guard: &Guard, began: Option<jiff::Timestamp>) -> Result<Vec<u8>> {
    let holder = guard.holder();
    edited_ledger(guard, |ledger| {
        ledger.unfinished = None;
        if holder.purpose == Purpose::Scheduled {
            let started = began.unwrap_or(holder.since);
            // This is the later one, even if a lost record and a wrong clock say otherwise.
            ledger.last = None;
            ledger.add(Success { started, fence: holder.fence, boot: os::boot() });
            ledger.host = Some(os::host().to_owned());
        }
    })
}
