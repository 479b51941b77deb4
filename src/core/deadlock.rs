//! Waits that could never end.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::queue::Room;
use super::{Name, Rank, Record, Token};

/// One claim that a process runs under.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub id: Token,
    pub name: Name,
}

/// The form that a link has in a job's environment.
impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.name.escaped())
    }
}

impl Link {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, name) = text.split_once(':')?;
        Some(Self { id: id.parse().ok()?, name: Name::unescape(name)? })
    }
}

/// Finds whether the waiter `me` of the lease `start` waits for itself, and returns the leases on
/// the way, from `start` back to it: each one's holder waits for the next. `load` gives a
/// lease's record without its dead.
///
/// A claim is *stuck* if it cannot end before `me` is granted: it is one that `me` runs under, or
/// one that a stuck waiter does. A waiter is stuck if it is behind `me` or a stuck waiter, or if the
/// stuck holders alone leave it no room. So a lease with a slot that someone else will free raises
/// no alarm.
pub(crate) fn find_cycle(
    start: &Name,
    me: Token,
    mut load: impl FnMut(&Name) -> Option<Record>,
) -> Option<Vec<Name>> {
    let mut records = BTreeMap::from([(start.clone(), load(start)?)]);
    // Each stuck claim, with the leases from its own to `start`.
    let mut stuck: Vec<(Link, Vec<Name>)> = Vec::new();
    loop {
        let mut found = Vec::new();
        for (name, record) in &records {
            let held = record.holders.iter().filter_map(|holder| {
                let is_this = |link: &Link| link.name == *name && Some(link.id) == holder.token();
                Some((holder.mode, &stuck.iter().find(|(link, _)| is_this(link))?.1))
            });
            let room = Room::holding(held.clone().map(|(mode, _)| mode));
            let through_holder = held.map(|(_, path)| path.clone()).next();
            let mut blocked_by = None;
            for waiter in record.waiters.iter().filter(|waiter| waiter.rank != Rank::Outbid) {
                if blocked_by.is_none() && waiter.rank != Rank::Thief && !room.admits(waiter.mode) {
                    blocked_by.clone_from(&through_holder);
                }
                if waiter.id == me && name == start {
                    if blocked_by.is_some() {
                        return blocked_by;
                    }
                    blocked_by = Some(vec![start.clone()]);
                }
                let Some(path) = &blocked_by else { continue };
                for link in
                    waiter.under.iter().filter(|link| stuck.iter().all(|(known, _)| known != *link))
                {
                    found.push((link.clone(), [std::slice::from_ref(&link.name), path].concat()));
                }
            }
        }
        if found.is_empty() {
            return None;
        }
        for (link, _) in &found {
            if let Entry::Vacant(entry) = records.entry(link.name.clone()) {
                entry.insert(load(&link.name).unwrap_or_else(|| Record::new(link.name.clone())));
            }
        }
        stuck.extend(found);
    }
}
