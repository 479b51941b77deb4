//! Where a crowd waits inside one process.
//!
//! A waiter in a store's queue needs descriptors, and makes the record longer. So once this process
//! has many, further requests form a line for each lease, and only the front of a line is in the
//! store's queue. The others join it as they move up, one after another, at the place that their
//! arrival gave them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::core::span;
use crate::os;
use crate::path::Blockers;

/// How many requests may be under way before lines form.
const SEATS: usize = os::MAX_OWN_WAITERS;

/// How many of a line are in the store's queue.
const FRONT: usize = 8;

/// How long one at the front lets those before it go first. A future that nobody polls never goes.
pub(super) const GIVE_WAY: Duration = Duration::from_secs(5);

static CROWD: Mutex<Crowd> = Mutex::new(Crowd { seated: 0, tickets: 0, lines: BTreeMap::new() });

struct Crowd {
    seated: usize,
    tickets: u64,
    lines: BTreeMap<Arc<str>, Line>,
}

#[derive(Default)]
struct Line {
    /// By ticket, each with the way to wake it if it sleeps.
    members: BTreeMap<u64, Option<Waker>>,
    /// Members with lower tickets are in the store's queue, or were passed over.
    joined_below: u64,
    /// What its front last had to wait for.
    blockers: Option<Arc<Blockers>>,
    /// One moment by this machine's clock and by the store's.
    clocks: Option<(Instant, Timestamp)>,
}

impl Line {
    fn is_at_front(&self, ticket: u64) -> bool {
        self.members.keys().take(FRONT).any(|member| *member == ticket)
    }

    fn could_overtake(&self, ticket: u64) -> bool {
        self.members.range(self.joined_below..).next().is_some_and(|(next, _)| *next < ticket)
    }

    /// Takes the wakers of the first `count`.
    fn rouse(&mut self, count: usize) -> Vec<Waker> {
        self.members.values_mut().take(count).filter_map(Option::take).collect()
    }
}

/// A request's place in this process.
pub(super) enum Place {
    /// In this many seats.
    Seated(usize),
    InLine {
        kind: Arc<str>,
        ticket: u64,
    },
}

impl Place {
    /// A request takes `seats` of the [`SEATS`]. Those that give the same `kind` wait for the same things, and share a line.
    pub fn take(seats: usize, kind: impl FnOnce() -> String) -> Self {
        let mut crowd = os::lock(&CROWD);
        let has_seat = crowd.seated + seats <= SEATS;
        // The pid keeps a forked child out of its parent's lines.
        let kind = (!has_seat || !crowd.lines.is_empty())
            .then(|| Arc::<str>::from(format!("{} {}", os::pid(), kind())));
        let Some(kind) = kind.filter(|kind| !has_seat || crowd.lines.contains_key(kind)) else {
            crowd.seated += seats;
            return Self::Seated(seats);
        };
        crowd.tickets += 1;
        let ticket = crowd.tickets;
        crowd.lines.entry(Arc::clone(&kind)).or_default().members.insert(ticket, None);
        Self::InLine { kind, ticket }
    }

    fn in_line<T>(&self, act: impl FnOnce(&mut Line, u64) -> T) -> Option<T> {
        let Self::InLine { kind, ticket } = self else { return None };
        os::lock(&CROWD).lines.get_mut(kind).map(|line| act(line, *ticket))
    }

    /// Whether there is room for the request in the store's queue.
    pub fn is_at_front(&self) -> bool {
        self.in_line(|line, ticket| line.is_at_front(ticket)).unwrap_or(true)
    }

    /// Whether one before it has yet to reach the store, and so might be served later.
    pub fn could_overtake(&self) -> bool {
        self.in_line(|line, ticket| line.could_overtake(ticket)).unwrap_or(false)
    }

    /// Spares those further back from giving way to any that this request has left behind.
    pub fn pass_over_earlier(&self) {
        self.in_line(|line, ticket| line.joined_below = line.joined_below.max(ticket));
    }

    /// How long before the store's `now`, which was read after `asked`, a request `arrived`. A whole
    /// line goes by one comparison of the clocks, so that a slow answer cannot change its order.
    pub fn age(&self, arrived: Instant, asked: Instant, now: Timestamp) -> Duration {
        let clocks = self.in_line(|line, _| *line.clocks.get_or_insert((asked, now)));
        let (here, there) = clocks.unwrap_or((asked, now));
        (here + span(there, now)).saturating_duration_since(arrived)
    }

    pub fn blockers(&self) -> Option<Arc<Blockers>> {
        self.in_line(|line, _| line.blockers.clone())?
    }

    /// Says that the request is in the store's queue, and tells those further back what they are
    /// waiting for. All are woken the first time, and after that only the front.
    pub fn report(&self, blockers: &Blockers) {
        let sleepers = self.in_line(|line, ticket| {
            line.joined_below = line.joined_below.max(ticket + 1);
            let is_news = line.blockers.replace(blockers.clone().into()).is_none();
            line.rouse(if is_news { usize::MAX } else { FRONT })
        });
        sleepers.into_iter().flatten().for_each(Waker::wake);
    }

    /// Returns false if the request is at the front, unless it `gives_way` to one that is still before
    /// it, or if it `wants_blockers` and they are known. Otherwise `waker` is woken when that may have changed.
    pub fn sleep(&self, waker: &Waker, gives_way: bool, wants_blockers: bool) -> bool {
        let sleeps = self.in_line(|line, ticket| {
            line.members.insert(ticket, Some(waker.clone()));
            let stays = !line.is_at_front(ticket) || (gives_way && line.could_overtake(ticket));
            stays && !(wants_blockers && line.blockers.is_some())
        });
        sleeps == Some(true)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut crowd = os::lock(&CROWD);
        let (kind, ticket) = match self {
            Self::Seated(seats) => return crowd.seated -= *seats,
            Self::InLine { kind, ticket } => (kind, ticket),
        };
        let Some(line) = crowd.lines.get_mut(kind) else { return };
        let own = line.members.remove(ticket);
        let front = line.rouse(FRONT);
        if line.members.is_empty() {
            crowd.lines.remove(kind);
        }
        drop((crowd, own));
        front.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_gives_way_until_those_before_it_have_joined_gone_or_been_passed_over() {
        let take = || Place::take(SEATS + 1, || "giving way".into());
        let [joins, goes, _parked, passes, last] = std::array::from_fn(|_| take());
        assert!(!joins.could_overtake() && goes.could_overtake());
        joins.report(&Blockers::described("held".into()));
        assert!(!goes.could_overtake());
        drop(goes);
        assert!(passes.sleep(Waker::noop(), true, false));
        passes.pass_over_earlier();
        assert!(last.could_overtake());
        drop(passes);
        assert!(!last.sleep(Waker::noop(), true, false));
    }
}
