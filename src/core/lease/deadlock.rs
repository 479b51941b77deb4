//! Waits that could never end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::core::mode::Room;
use crate::core::{Holder, Name, Rank, Record, Token};

/// Finds whether the waiter `me` of the lease `start` waits for itself, and returns the leases on
/// the way, from `start` back to it: each one's holder waits for the next. `load` gives a
/// lease's record without its dead.
///
/// It plays the queues forward, supposing that every claim ends unless a waiter runs under it. So a
/// lease with a slot that someone else will free raises no alarm. Those still waiting after that
/// can never be served, and `me` is to blame if they lead back to it.
pub(crate) fn find_cycle(
    start: &Name,
    me: Token,
    load: impl FnMut(&Name) -> Option<Record>,
) -> Option<Vec<Name>> {
    let mut records = gather(start, load);
    while serve(&mut records) {}
    let own_place = records.get(start)?.waiters.iter().position(|waiter| waiter.id == me)?;

    // Nobody is served before the first waiter of a lease, and that one waits for its holders.
    let mut seen = BTreeSet::from([start]);
    let mut paths = VecDeque::from([vec![start]]);
    while let Some(path) = paths.pop_front() {
        let held = &records[path[path.len() - 1]];
        for (name, record) in &records {
            let waits_here = |from: usize| {
                let mut links = record.waiters[from..].iter().flat_map(|waiter| &waiter.under);
                links.any(|link| held.holders.iter().any(|holder| link.is(&held.name, holder)))
            };
            let longer = || [&path[..], &[name]].concat();
            if name == start && waits_here(own_place) {
                return Some(longer().into_iter().cloned().collect());
            } else if waits_here(0) && seen.insert(name) {
                paths.push_back(longer());
            }
        }
    }
    None
}

/// The lease `start`, the leases that its waiters run under, and so on.
fn gather(start: &Name, mut load: impl FnMut(&Name) -> Option<Record>) -> BTreeMap<Name, Record> {
    let (mut records, mut wanted) = (BTreeMap::new(), vec![start.clone()]);
    while let Some(name) = wanted.pop() {
        records.entry(name).or_insert_with_key(|name| {
            let mut record = load(name).unwrap_or_else(|| Record::new(name.clone()));
            // A thief waits for nobody, and a job under orders to stop ends whatever it waits for.
            record.waiters.retain(|waiter| matches!(waiter.rank, Rank::Priority(_)));
            record.holders.retain(|holder| holder.stop().is_none());
            let links = record.waiters.iter().flat_map(|waiter| &waiter.under);
            wanted.extend(links.map(|link| link.name.clone()));
            record
        });
    }
    records
}

/// Ends the claims that no waiter runs under, serves those whom that lets in, and returns whether
/// there were any.
fn serve(records: &mut BTreeMap<Name, Record>) -> bool {
    let waiters = records.values().flat_map(|record| &record.waiters);
    let links: Vec<_> = waiters.flat_map(|waiter| waiter.under.clone()).collect();
    let mut any = false;
    for (name, Record { holders, waiters, .. }) in records {
        holders.retain(|holder| links.iter().any(|link| link.is(name, holder)));
        let room = Room::holding(holders.iter().map(Holder::seat));
        let served = waiters.iter().take_while(|waiter| room.admits(waiter.seat())).count();
        any |= waiters.drain(..served).count() > 0;
    }
    any
}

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
