//! This process's holders and waiters, and waking them.

use std::collections::BTreeMap;

use super::pulse::{Pulse, Waiting};
use super::schema::{self, key_of};
use crate::core::{Name, Token, Wake};
use crate::os::Inbox;

#[derive(Default)]
pub(super) struct Participants {
    pub all: BTreeMap<(Token, Name), Participant>,
    /// Whether the task that sends heartbeats has been started.
    pub is_tended: bool,
}

pub(super) struct Participant {
    pub inbox: Inbox,
    pub role: Attendance,
}

pub(super) enum Attendance {
    /// Neither in the queue nor holding.
    Outside,
    Waiting(Waiting),
    Holding(Box<Pulse>),
}

impl Participant {
    pub fn claim(&mut self) -> Option<&mut Pulse> {
        if let Attendance::Holding(claim) = &mut self.role { Some(claim) } else { None }
    }
}

/// The channel and payload that wake a participant.
pub(super) fn notification(token: Token, name: &Name, wake: Wake) -> (String, String) {
    let payload = format!("{}{token}{}", char::from(wake.to_byte()), name.as_str());
    (schema::channel(key_of(token)), payload)
}

fn parse(payload: &str) -> Option<((Token, Name), Wake)> {
    let (token, name) = payload.get(1..)?.split_at_checked(36)?;
    Some(((token.parse().ok()?, Name::new(name).ok()?), Wake::from_byte(payload.bytes().next()?)))
}

impl Participants {
    pub fn deliver(&self, payload: &str) {
        if let Some((who, wake)) = parse(payload) {
            self.wake(&who, wake);
        }
    }

    pub fn wake(&self, who: &(Token, Name), wake: Wake) {
        if let Some(participant) = self.all.get(who) {
            participant.inbox.wake(wake);
        }
    }

    /// Whether the connection is worth keeping between statements, on a server that `is_crowded` or is not.
    pub fn need_connection(&self, is_crowded: bool) -> bool {
        let needs_it = |participant: &Participant| match &participant.role {
            Attendance::Waiting(waiting) => waiting.stays_connected,
            Attendance::Outside | Attendance::Holding(_) => !is_crowded,
        };
        self.all.values().any(needs_it) || (self.all.is_empty() && !is_crowded)
    }
}
