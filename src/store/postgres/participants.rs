//! This process's holders and waiters, and waking them.

use std::collections::BTreeMap;

use super::pulse::Pulse;
use super::schema::{self, key_of};
use crate::core::{Name, Token, Wake};
use crate::os::Inbox;

#[derive(Default)]
pub(super) struct Participants {
    pub all: BTreeMap<(Token, Name), Participant>,
    /// Whether the task that sends heartbeats has been started.
    pub is_tended: bool,
    /// A holder's record has changed, so the next heartbeat, which fetches it, is due now.
    pub is_behind: bool,
}

pub(super) struct Participant {
    pub inbox: Inbox,
    pub role: Attendance,
}

pub(super) enum Attendance {
    /// Neither in the queue nor holding.
    Outside,
    /// Near the front of the queue, where it needs a connection to be woken on.
    Listening,
    /// Further back, where it connects only to look.
    Polling,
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
    pub fn deliver(&mut self, payload: &str) {
        let Some((who, wake)) = parse(payload) else { return };
        match self.all.get(&who) {
            Some(Participant { role: Attendance::Holding(_), .. }) if wake < Wake::Now => {
                self.is_behind = true
            }
            Some(participant) => participant.inbox.wake(wake),
            None => {}
        }
    }

    /// Has everyone look who may have missed a wake-up.
    pub fn wake_listeners(&mut self) {
        for participant in self.all.values() {
            match participant.role {
                Attendance::Outside | Attendance::Listening => participant.inbox.wake(Wake::Soon),
                Attendance::Holding(_) => self.is_behind = true,
                Attendance::Polling => {}
            }
        }
    }

    pub fn any_listening(&self) -> bool {
        self.all.values().any(|participant| matches!(participant.role, Attendance::Listening))
    }

    pub fn are_all_polling(&self) -> bool {
        !self.all.is_empty()
            && self.all.values().all(|participant| matches!(participant.role, Attendance::Polling))
    }
}
