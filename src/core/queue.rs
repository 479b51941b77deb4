//! Who goes next, and who is told.
//!
//! A waiter claims for itself. When its turn comes it is rung, and if it has not claimed within
//! [`TURN`] those behind it may pass. So that someone notices a waiter that does not answer or a
//! holder that dies, the first two waiters that are awake act as *lookouts*. The rest sleep, each
//! watching only the waiter in front.

use std::time::Duration;

use super::{Change, Mode, Now, Rank, Ring, Token, Waiter};

/// How long a waiter has to take its turn.
pub(super) const TURN: Duration = Duration::from_secs(2);

const LOOKOUTS: usize = 2;

/// Claims pass the guard one at a time, so a crowd that is woken together only fights for it. A few
/// are called, and each that claims calls another.
const CALLED_AT_ONCE: usize = 4;

/// After this, a waiter that has been called no longer keeps another from being called.
const LATE: Duration = Duration::from_millis(50);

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
}

impl Change<'_> {
    pub(super) fn place_of(&self, token: Token) -> Option<usize> {
        self.record.waiters.iter().position(|waiter| waiter.id == token)
    }

    /// The place of the first waiter that cannot be granted yet, or that is `far_enough`. All before
    /// it can be, together, unless they are passed over.
    fn first_blocked(&mut self, mut far_enough: impl FnMut(&Waiter) -> bool) -> usize {
        let now = self.now;
        let firm = self.record.holders.iter().filter(|holder| !holder.is_displaceable(&now));
        let mut room = Room::holding(firm.map(|holder| holder.mode));
        let mut place = 0;
        while place < self.record.waiters.len() {
            if self.drop_if_dead(place) {
                continue;
            }
            let waiter = &self.record.waiters[place];
            if !waiter.is_passed_over(&now) {
                if self.record.unlisted || !room.admits(waiter.mode) || far_enough(waiter) {
                    break;
                }
                room = room.with(waiter.mode);
            }
            place += 1;
        }
        place
    }

    /// Where the caller, who is in the queue, stands.
    pub(super) fn standing(&mut self) -> Standing {
        let (me, mut is_admitted) = (self.me, false);
        let blocked = self.first_blocked(|waiter| {
            is_admitted = waiter.id == me;
            is_admitted
        });
        match self.place_of(me).unwrap_or_default() {
            place if is_admitted => Standing::Admitted(place),
            place => Standing::Blocked { place, is_first: place == blocked },
        }
    }

    /// Rings those whose turn has come and alerts the lookouts. Every change to the holders or the
    /// queue ends with this. Returns the place of the first waiter behind the lookouts.
    pub(super) fn call_next(&mut self) -> usize {
        let (now, mut on_their_way) = (self.now, 0);
        let blocked = self.first_blocked(|waiter| {
            on_their_way +=
                usize::from(waiter.turn.is_none_or(|turn| now.left(turn, LATE).is_some()));
            on_their_way > CALLED_AT_ONCE
        });
        let mut called = 0;
        for place in 0..blocked {
            if !self.record.waiters[place].is_passed_over(&self.now) {
                self.give_turn(place);
                called += 1;
            }
        }
        // Someone must be ready to pass those just called, however many they are.
        let mut wanted = LOOKOUTS.saturating_sub(called).max(1);
        let mut place = blocked;
        while wanted > 0 && place < self.record.waiters.len() {
            // `first_blocked` has just seen that the first of them lives.
            if place > blocked && self.drop_if_dead(place) {
                continue;
            }
            let waiter = &self.record.waiters[place];
            if waiter.id == self.me {
                wanted -= 1;
            } else if waiter.is_passed_over(&self.now) {
                // It has been rung already, and will look when it wakes.
            } else if !self.witness.is_frozen(waiter) {
                wanted -= 1;
                if self.stirred {
                    self.alert(place);
                }
            } else if called > 0 {
                // The turns of a row of frozen waiters run together, and not one after another.
                self.give_turn(place);
            } else if self.stirred {
                self.alert(place);
            }
            place += 1;
        }
        place
    }

    fn give_turn(&mut self, place: usize) {
        let waiter = &mut self.record.waiters[place];
        if waiter.turn.is_none() && waiter.id != self.me {
            waiter.turn = Some(self.now.steady);
            self.effects.rings.push((waiter.id, Ring::Now));
            self.stirred = true;
        }
    }

    pub(super) fn alert(&mut self, place: usize) {
        if let Some(waiter) = self.record.waiters.get_mut(place).filter(|waiter| !waiter.alerted) {
            waiter.alerted = true;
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
