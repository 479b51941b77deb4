//! The one function that changes a record on the server.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::hub::{self, Hub, key_of};
use super::link::{Fault, Link};
use super::schema::{self, CHANGES, Commit, Edit, LeaseRow, Receipt};
use crate::core::{
    Change, Effects, HEARTBEAT_TTL, Holder, Liveness, Name, Now, Record, Token, Unreadable, Waiter,
    Witness,
};
use crate::error::{Error, Result};
use crate::store::{Blob, Body, Stored, Write, history_lines};

/// How long after its turn a waiter that has not looked counts as gone. Its process may live on,
/// and it returns to its place if it does look.
const ABANDONED: Duration = Duration::from_secs(60);

/// The history is trimmed once in this many runs.
const TRIM_EVERY: u64 = 50;

/// What the server can tell of participants.
pub(super) struct Sight<'a> {
    link: &'a Link,
    deadline: Instant,
    now: Now,
    repaired: Option<i64>,
    /// Fetched when first needed, and `Some(None)` if that failed.
    present: Option<Option<BTreeSet<u64>>>,
}

impl Witness for Sight<'_> {
    /// A dropped connection is not a dead job. The core goes by the heartbeat.
    fn holder(&mut self, _: &Holder) -> Liveness {
        Liveness::Unknown
    }

    fn waiter(&mut self, waiter: &Waiter) -> Liveness {
        let present =
            self.present.get_or_insert_with(|| self.link.call(self.deadline, schema::present).ok());
        let is_abandoned = waiter
            .turn
            .and_then(|turn| self.now.since(turn))
            .is_some_and(|since| since > ABANDONED);
        match present {
            Some(hubs) if is_abandoned || !hubs.contains(&key_of(waiter.id)) => Liveness::Dead,
            Some(_) => Liveness::Alive,
            None => Liveness::Unknown,
        }
    }

    fn is_frozen(&mut self, _: &Waiter) -> bool {
        false
    }

    fn is_orphaned(&mut self, _: &Holder) -> bool {
        false
    }

    /// Holders that a damaged record named restore themselves at their next heartbeat, or stop.
    fn anyone_at_work(&mut self) -> bool {
        self.repaired.is_some_and(|repaired| {
            Duration::from_micros(self.now.steady.micros.abs_diff(repaired)) <= HEARTBEAT_TTL
        })
    }
}

/// Makes sense of a row: its record, what is wrong with the stored one, and a witness.
pub(super) fn interpret<'a>(
    row: &LeaseRow,
    name: &Name,
    link: &'a Link,
    deadline: Instant,
) -> Result<(Record, Option<String>, Sight<'a>)> {
    let fresh = || Record::new(name.clone());
    let (record, damage) = match row
        .record
        .as_ref()
        .filter(|text| !text.is_empty())
        .map(|text| Record::parse(text.as_bytes()))
    {
        None => (fresh(), None),
        Some(Ok(record)) => (Record { name: name.clone(), ..record }, None),
        Some(Err(Unreadable::Damaged(fault))) => {
            (Record { unlisted: true, ..fresh() }, Some(fault))
        }
        Some(Err(Unreadable::Newer(version))) => {
            return Err(Error::newer_format(format_args!("the record of {name}"), version));
        }
    };
    let repaired = damage.as_ref().map(|_| row.now.steady.micros).or(row.repaired);
    Ok((record, damage, Sight { link, deadline, now: row.now, repaired, present: None }))
}

/// What a transaction came to.
pub(super) struct Committed {
    pub effects: Effects,
    /// The caller's claim as the record now has it.
    pub own: Option<Holder>,
    /// A moment no later than the server's reading of its clock.
    pub began: Instant,
    pub repair: Option<String>,
}

/// A transaction, across however many tries it takes.
pub(super) struct Transaction<'a> {
    hub: &'a Hub,
    name: &'a Name,
    me: Token,
    writes: &'a [Write<'a>],
    /// Whether watchers are told.
    pub is_news: bool,
    /// A commit that was sent and not answered, with what it would mean.
    in_doubt: Option<(Receipt, Committed)>,
}

impl<'a> Transaction<'a> {
    pub fn new(hub: &'a Hub, name: &'a Name, me: Token, writes: &'a [Write<'a>]) -> Self {
        Self { hub, name, me, writes, is_news: true, in_doubt: None }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt.is_some()
    }

    /// Lock, read, decide, write. The inner error is the body's, and leaves the link fit for use.
    pub fn attempt(
        &mut self,
        link: &mut Link,
        deadline: Instant,
        body: &mut Body<'_>,
    ) -> Result<Result<Committed>, Fault> {
        let (began, name) = (Instant::now(), self.name.clone());
        let doubt = self.in_doubt.as_ref().map(|(receipt, _)| *receipt);
        let (row, went_through) = link.call(deadline, move |client| {
            let row = schema::lock(client, &name)?;
            Ok((
                row,
                doubt.map_or(Ok(false), |receipt| schema::has_receipt(client, &name, receipt))?,
            ))
        })?;
        link.commits += 1;
        let receipt = Receipt { link: link.id, serial: link.commits };
        let (result, commit) = match self.in_doubt.take().filter(|_| went_through) {
            Some((_, committed)) => (Ok(committed), None),
            None => match self.decide(&row, (link, deadline), (receipt, began), body) {
                Ok((committed, commit)) => (Ok(committed), commit),
                Err(error) => (Err(error), None),
            },
        };
        let (name, changes) = (self.name.clone(), commit.is_some());
        let ended = link.call(deadline, move |client| {
            match commit {
                Some(commit) => schema::commit(client, &name, &commit)?,
                None => client.batch_execute("ROLLBACK")?,
            }
            Ok(hub::notes(client, None).unwrap_or_default())
        });
        match (ended, result) {
            (Ok(notes), result) => {
                self.hub.state().deliver(&notes);
                Ok(result)
            }
            (Err(fault), Ok(committed)) => {
                // A rollback decides nothing, but an answer already found must not be forgotten.
                let receipt = if changes { Some(receipt) } else { doubt.filter(|_| went_through) };
                self.in_doubt = receipt.map(|receipt| (receipt, committed));
                Err(fault)
            }
            (Err(fault), Err(_)) => Err(fault),
        }
    }

    /// Runs the body, and returns what to write if it changed anything.
    fn decide(
        &self,
        row: &LeaseRow,
        (link, deadline): (&Link, Instant),
        (receipt, began): (Receipt, Instant),
        body: &mut Body<'_>,
    ) -> Result<(Committed, Option<Commit>)> {
        let (mut record, damage, mut sight) = interpret(row, self.name, link, deadline)?;
        let mut change = Change::new(&mut record, row.now, &mut sight, self.me);
        body(&mut change)?;
        // Asking after one waiter here tells of them all, so there is nothing to gain by putting it off.
        if change.effects.needs_recall(change.witness) {
            change.recall();
        }
        let effects = change.effects;
        let writes = if effects.may_write { self.writes } else { &[] };
        let mut edits =
            Vec::from_iter(damage.as_ref().map(|_| Edit::Repair(row.now.steady.micros)));
        edits.extend(writes.iter().flat_map(edits_for));
        if !effects.finished.is_empty() {
            edits.push(Edit::Append(Blob::History, history_lines(&effects.finished)));
            edits.extend(
                (record.runs % TRIM_EVERY < effects.finished.len() as u64)
                    .then_some(Edit::TrimHistory),
            );
        }
        let mut bytes = Vec::new();
        record.write(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let is_same =
            row.record.as_ref() == Some(&text) && edits.is_empty() && effects.rings.is_empty();
        let rings = effects.rings.iter().map(|(token, ring)| hub::note(*token, self.name, *ring));
        let notes = rings
            .chain(self.is_news.then(|| (CHANGES.to_owned(), self.name.as_str().to_owned())))
            .collect();
        let commit = match writes.iter().any(|write| matches!(write, Write::Erase)) {
            true => Some(Commit::Erase),
            false => (!is_same).then_some(Commit::Write { record: text, edits, notes, receipt }),
        };
        let own = record.holders.into_iter().find(|holder| holder.token() == Some(self.me));
        let repair =
            damage.map(|fault| format!("{fault}; the old one is kept in the column 'damaged'"));
        Ok((Committed { effects, own, began, repair }, commit))
    }
}

fn edits_for(write: &Write<'_>) -> Vec<Edit> {
    let replace = |blob, bytes: &[u8]| vec![Edit::Clear(blob), Edit::Append(blob, bytes.to_vec())];
    match *write {
        Write::Ledger(bytes) => replace(Blob::Ledger, bytes),
        Write::Journal(bytes) => replace(Blob::Journal, bytes),
        Write::AppendJournal { bytes: [], .. } | Write::Erase => Vec::new(),
        Write::AppendJournal { bytes, .. } => vec![Edit::Append(Blob::Journal, bytes.to_vec())],
        Write::Value(_, Stored { bytes, obtained }) => {
            vec![Edit::Value(Stored { bytes: bytes.clone(), obtained: *obtained })]
        }
    }
}
