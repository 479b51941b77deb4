//! Who goes next, and who is told.
//!
//! A waiter claims for itself. When its turn comes it is *called*, and if it has not claimed within
//! [`TURN`] those behind it may pass. The next two waiters that are awake are the *watchers*: they
//! notice a holder that dies or expires, and a waiter that does not answer. The rest sleep, each
//! watching only the waiter in front.

use std::time::Duration;

use super::change::{Change, Participation, Wake};
use super::holder::{Holder, Token};
use super::waiter::{Rank, Waiter};
use crate::core::mode::{Purpose, Room};
use crate::core::time::Now;

/// How long a waiter has to take its turn.
pub(in crate::core) const TURN: Duration = Duration::from_secs(2);

/// The most waiters that have been called and have yet to claim. Each that claims calls another.
const CALLED: usize = 4;

const WATCHERS: usize = 2;

impl Waiter {
    /// Whether those behind it may go first.
    pub(super) fn is_passed_over(&self, now: &Now) -> bool {
        self.rank == Rank::Superseded
            || self.turn.is_some_and(|turn| now.left(turn, TURN).is_none())
    }
}

impl Change<'_> {
    pub(super) fn place_of(&self, token: Token) -> Option<usize> {
        let mut buffer = Token::encode_buffer();
        let text = token.hyphenated().encode_lower(&mut buffer);
        self.record.waiters.iter().position(|waiter| waiter.is(token, text))
    }

    /// Goes through the queue for as long as there is room for everyone, dropping the dead. Returns
    /// the place of the first waiter that has no room or that `is_goal`, and whether it has room.
    pub(super) fn walk(&mut self, mut is_goal: impl FnMut(&Waiter) -> bool) -> (usize, bool) {
        let now = self.now;
        let staying = self.record.holders.iter().filter(|holder| !holder.is_displaceable(&now));
        let mut room = Room::holding(staying.map(Holder::seat));
        let mut place = 0;
        while place < self.record.waiters.len() {
            if self.drop_if_dead(place) {
                continue;
            }
            let waiter = &mut self.record.waiters[place];
            // One that could not hear its call has not missed its turn.
            if waiter.turn.is_some() && waiter.is_passed_over(&now) && self.peers.is_polling(waiter)
            {
                waiter.turn = Some(now.steady);
            }
            if !waiter.is_passed_over(&now) {
                // A steal that is in the queue of a disabled lease has given its order already.
                let is_barred = !self.record.holds.is_empty()
                    && waiter.rank != Rank::Steal
                    && waiter.purpose != Purpose::Evicts;
                let has_room =
                    !self.record.is_incomplete && !is_barred && room.admits(waiter.seat());
                if !has_room || is_goal(waiter) {
                    return (place, has_room);
                }
                room = room.with(waiter.seat());
            }
            place += 1;
        }
        (place, false)
    }

    /// Calls those whose turn has come and alerts the watchers. Every change to the holders or the
    /// queue ends with this. Returns the place of the first waiter behind the watchers.
    pub(super) fn call_next(&mut self) -> usize {
        let mut with_room = 0;
        let (first_uncalled, _) = self.walk(|_| {
            with_room += 1;
            with_room > CALLED
        });
        for place in 0..first_uncalled {
            if !self.record.waiters[place].is_passed_over(&self.now) {
                self.call(place);
            }
        }
        let (mut wanted, mut place) = (WATCHERS, first_uncalled);
        while wanted > 0 && place < self.record.waiters.len() {
            // The walk has just seen that the first of them is alive.
            if place > first_uncalled && self.drop_if_dead(place) {
                continue;
            }
            let waiter = &self.record.waiters[place];
            if waiter.id == self.me {
                wanted -= 1;
            } else if !waiter.is_passed_over(&self.now) {
                let is_frozen = self.peers.is_frozen(waiter);
                wanted -= usize::from(!is_frozen);
                if is_frozen && with_room > 0 {
                    // The turns of a row of frozen waiters run together, and not one after another.
                    self.call(place);
                } else if self.has_news {
                    self.alert(place);
                }
            }
            place += 1;
        }
        place
    }

    fn call(&mut self, place: usize) {
        let waiter = &mut self.record.waiters[place];
        if waiter.turn.is_none() && waiter.id != self.me {
            waiter.turn = Some(self.now.steady);
            self.effects.wakes.push((waiter.id, Wake::Now));
            self.has_news = true;
        }
    }

    pub(super) fn alert(&mut self, place: usize) {
        if let Some(waiter) = self.record.waiters.get_mut(place).filter(|waiter| !waiter.alerted) {
            waiter.alerted = true;
            self.effects.wakes.push((waiter.id, Wake::Soon));
        }
    }

    /// Takes the caller out of the queue, counting it as turned away if `skipped`.
    pub fn leave(&mut self, skipped: bool) {
        self.reap();
        if let Some(place) = self.place_of(self.me) {
            self.record.waiters.remove(place);
            // The waiter behind was watching this one, which may also have been a watcher.
            self.alert(place);
            self.has_news = true;
        }
        self.effects.participation = Some(Participation::Outside);
        if skipped {
            self.count_refusal();
        }
        self.call_next();
    }

    pub(super) fn count_refusal(&mut self) {
        self.record.busy_skips = self.record.busy_skips.saturating_add(1);
    }
}
