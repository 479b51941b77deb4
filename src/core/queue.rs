//! Who goes next, and who is told.
//!
//! A waiter claims for itself. When its turn comes it is rung, and if it has not claimed within
//! [`TURN`] those behind it may pass. So that someone notices a waiter that does not answer or a
//! holder that dies, the first two waiters that are awake and have no room yet act as *lookouts*.
//! The rest sleep, each watching only the waiter in front.

use std::time::Duration;

use super::{Change, Mode, Now, Queued, Rank, Ring, Token, Waiter};

/// How long a waiter has to take its turn.
pub(super) const TURN: Duration = Duration::from_secs(2);

const LOOKOUTS: usize = 2;

/// Claims pass the guard one at a time, so a crowd that wakes together only fights for it. Of those
/// whose turn has come, this many at the front are told to come now, and the rest as they move up.
const FRONT: usize = 4;

/// When one that has not moved up comes all the same, since those before it may be frozen.
pub(crate) const LATER: Duration = Duration::from_secs(1);

/// How long a call is new, so that what the caller found out still holds.
const JUST_NOW: Duration = Duration::from_millis(50);

/// When a change finds out whether its lookouts are dead or frozen. Asking is slow, so a hand-over
/// leaves it to the old holder, once the new one is on its way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Vetting {
    Now,
    /// They are trusted, and listed in [`Effects::unvetted`](super::Effects::unvetted).
    Afterwards,
    /// The caller takes the lease alone, and whoever has just called it has the same lookouts to vet.
    ByCaller,
}

/// A waiter's place in the queue, and whether there is room for it and for all before it.
#[derive(Clone, Copy)]
pub(super) enum Standing {
    Admitted(usize),
    Blocked { place: usize, is_first: bool },
}

/// Counts holders against the smallest capacity among them.
#[derive(Clone, Copy)]
pub(super) struct Room {
    taken: usize,
    capacity: usize,
}

impl Room {
    pub fn holding(modes: impl Iterator<Item = Mode>) -> Self {
        modes.fold(Self { taken: 0, capacity: usize::MAX }, Self::with)
    }

    pub fn with(self, mode: Mode) -> Self {
        Self { taken: self.taken + 1, capacity: self.capacity.min(mode.capacity()) }
    }

    pub fn admits(self, mode: Mode) -> bool {
        self.taken < self.capacity.min(mode.capacity())
    }
}

impl Waiter {
    /// Whether those behind it may go first.
    pub(super) fn is_passed_over(&self, now: &Now) -> bool {
        self.rank == Rank::Outbid || self.turn.is_some_and(|turn| now.left(turn, TURN).is_none())
    }

    pub(super) fn was_just_called(&self, now: &Now) -> bool {
        self.turn.is_some_and(|turn| now.left(turn, JUST_NOW).is_some())
    }
}

impl Change<'_> {
    pub(super) fn place_of(&self, token: Token) -> Option<usize> {
        self.record.waiters.iter().position(|waiter| waiter.id == token)
    }

    /// The place of the first waiter that cannot be granted yet, or else of `goal`, and whether it has
    /// room. All before it can be granted together, unless they are passed over. In a `hurry`, those
    /// who have been called are taken to be alive.
    fn walk(&mut self, goal: Option<Token>, hurry: bool) -> (usize, bool) {
        let now = self.now;
        let firm = self.record.holders.iter().filter(|holder| !holder.is_displaceable(&now));
        let mut room = Room::holding(firm.map(|holder| holder.mode));
        let mut place = 0;
        while let Some(waiter) = self.record.waiters.get_mut(place) {
            // One that could not hear its call has not missed its turn.
            if waiter.turn.is_some()
                && waiter.is_passed_over(&now)
                && self.witness.is_polling(waiter)
            {
                waiter.turn = Some(now.steady);
            }
            let (mode, counts) = (waiter.mode, !waiter.is_passed_over(&now));
            let has_room = !self.record.unlisted && room.admits(mode);
            let stops = counts && (!has_room || Some(waiter.id) == goal);
            let is_trusted = (hurry && waiter.turn.is_some()) || (stops && self.is_trusted(place));
            if !is_trusted && self.drop_if_dead(place) {
                continue;
            } else if stops {
                return (place, has_room);
            } else if counts {
                room = room.with(mode);
            }
            place += 1;
        }
        (place, false)
    }

    /// Where the caller, who is in the queue, stands. In a `hurry` it may seem blocked by the dead.
    pub(super) fn standing(&mut self, hurry: bool) -> Standing {
        match (self.walk(Some(self.me), hurry), self.place_of(self.me).unwrap_or_default()) {
            ((_, true), place) => Standing::Admitted(place),
            ((blocked, false), place) => Standing::Blocked { place, is_first: place == blocked },
        }
    }

    /// [`Change::call_next`] after the caller has become or ceased to be a holder in `mode`.
    ///
    /// While a crowd of readers is on its way in, one reader more or less is not worth a walk through
    /// it. The lookouts behind look when its turn ends, if the last of it has not alerted them by then.
    pub(super) fn call_next_after(&mut self, mode: Option<Mode>) {
        let is_coming = |waiter: &Queued| {
            waiter.mode == Mode::Shared
                && waiter.turn.is_some()
                && !waiter.is_passed_over(&self.now)
        };
        let is_amid_crowd = mode == Some(Mode::Shared)
            && self.effects.dead.is_empty()
            && self.record.waiters.get(..FRONT).is_some_and(|front| front.iter().all(is_coming));
        let has_died =
            |place: usize| self.record.waiters[place].deferred && self.drop_if_dead(place);
        if is_amid_crowd && !(0..FRONT).any(has_died) {
            (0..FRONT).for_each(|place| self.give_turn(place, Ring::Now));
        } else {
            self.call_next();
        }
    }

    /// Rings those whose turn has come and alerts the lookouts. Every change to the holders or the
    /// queue ends with this. Returns the place of the first waiter behind the lookouts.
    pub(super) fn call_next(&mut self) -> usize {
        let (blocked, _) = self.walk(None, false);
        let mut called = 0;
        for place in 0..blocked {
            if !self.record.waiters[place].is_passed_over(&self.now) {
                self.give_turn(place, if called < FRONT { Ring::Now } else { Ring::Later });
                called += 1;
            }
        }
        let (mut wanted, mut place) = (LOOKOUTS, blocked);
        while wanted > 0 && place < self.record.waiters.len() {
            let is_trusted = self.is_trusted(place);
            // The walk has just seen to the first of them.
            if !is_trusted && place > blocked && self.drop_if_dead(place) {
                continue;
            }
            let waiter = &self.record.waiters[place];
            if waiter.id == self.me {
                wanted -= 1;
            } else if waiter.is_passed_over(&self.now) {
                // It has been rung already, and will look when it wakes.
            } else if is_trusted || !self.witness.is_frozen(waiter) {
                if is_trusted && self.vetting == Vetting::Afterwards {
                    self.effects.unvetted.push(Waiter::clone(waiter));
                }
                wanted -= 1;
                if self.stirred {
                    self.alert(place);
                }
            } else if called > 0 {
                // The turns of a row of frozen waiters run together, and not one after another.
                self.give_turn(place, Ring::Now);
            } else if self.stirred {
                self.alert(place);
            }
            place += 1;
        }
        place
    }

    /// Whether a would-be lookout is taken to be alive and awake, without asking.
    fn is_trusted(&self, place: usize) -> bool {
        let waiter = &self.record.waiters[place];
        match self.vetting {
            Vetting::Now => false,
            Vetting::Afterwards => waiter.turn.is_none(),
            Vetting::ByCaller => waiter.turn.is_none() && waiter.alerted,
        }
    }

    /// Chooses the lookouts anew, because one that was not vetted has turned out dead or frozen.
    pub fn recall(&mut self) {
        (self.stirred, self.vetting) = (true, Vetting::Now);
        self.call_next();
    }

    fn give_turn(&mut self, place: usize, ring: Ring) {
        let waiter = &mut self.record.waiters[place];
        let is_news = waiter.turn.is_none() || (waiter.deferred && ring == Ring::Now);
        if is_news && waiter.id != self.me {
            self.stirred |= waiter.turn.is_none();
            waiter.turn.get_or_insert(self.now.steady);
            waiter.deferred = ring == Ring::Later;
            self.effects.rings.push((waiter.id, ring));
        }
    }

    pub(super) fn alert(&mut self, place: usize) {
        if let Some(waiter) = self.record.waiters.get_mut(place).filter(|waiter| !waiter.alerted) {
            waiter.alerted = !self.witness.are_rings_cheap();
            self.effects.rings.push((waiter.id, Ring::Soon));
        }
    }

    /// Takes the caller out of the queue, counting it as turned away if `skipped`.
    pub fn leave(&mut self, skipped: bool) {
        self.reap();
        if let Some(place) = self.place_of(self.me) {
            self.record.waiters.remove(place);
            // The waiter behind was watching this one, which may also have been a lookout.
            self.alert(place);
            self.stirred = true;
        }
        self.record.busy_skips = self.record.busy_skips.saturating_add(skipped.into());
        self.call_next();
    }
}
