//! When a holder or a waiter of this process sends heartbeats, and what their answers tell it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::row::Row;
use super::schema::Welcome;
use super::timeout::Timeout;
use crate::core::{Holder, Mode, Name, Wake};
use crate::store::HeartbeatFollower;
use crate::store::seam::RECHECK;

/// How long after joining a queue a waiter sends its next heartbeat, at the latest.
pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// How late a waiter's heartbeat may be before it counts as dead.
pub(super) const LATENESS: Duration = Duration::from_secs(5);

/// A claim that this process holds.
pub(super) struct Pulse {
    /// As the record last had it, or `None` once it is lost.
    pub holder: Option<Holder>,
    /// The lease as it was last seen, which is the guess for the holder's next change.
    pub row: Option<Arc<Row>>,
    timeout: Timeout,
    /// When the last heartbeat that the server took was sent.
    pub last: Instant,
    follower: Option<HeartbeatFollower>,
}

impl Pulse {
    pub fn new(holder: Holder, timeout: Timeout, sent: Instant) -> Self {
        Self { holder: Some(holder), row: None, timeout, last: sent, follower: None }
    }

    /// When it must be given up, unless another heartbeat is taken or it is lost already.
    pub fn lapses_at(&self) -> Option<Instant> {
        self.holder.as_ref().map(|_| self.timeout.lapse(self.last).stop)
    }

    /// Once true it stays true, because the holder's job is being stopped by then.
    pub fn has_lapsed(&self) -> bool {
        self.lapses_at().is_some_and(|lapse| lapse <= Instant::now())
    }

    pub fn follow(&mut self, follower: HeartbeatFollower) {
        follower(self.timeout.lapse(self.last));
        self.follower = Some(follower);
    }

    /// Takes in the answer to a heartbeat, and returns what the holder must be told. The notification that
    /// should have told it may have found no connection.
    pub fn confirm(&mut self, row: Row, name: &Name) -> Option<Wake> {
        let own = self.holder.as_ref().filter(|_| !self.has_lapsed())?;
        let (record, _) = row.record(name).ok()?;
        let wake = match record.holders.into_iter().find(|holder| holder.fence == own.fence) {
            Some(listed) => {
                let has_changed = self.row.as_ref().is_none_or(|last| last.version != row.version);
                let is_news = listed.stop().is_some()
                    || listed.ttl != own.ttl
                    || (own.mode == Mode::Worker && has_changed);
                self.holder = Some(listed);
                is_news.then_some(Wake::Now)
            }
            // The heartbeats keep others out until the holder has restored its claim.
            None if record.is_incomplete => Some(Wake::Now),
            None => {
                self.holder = None;
                return Some(Wake::Evicted);
            }
        };
        self.last = self.last.max(row.sent);
        if let Some(follower) = &self.follower {
            follower(self.timeout.lapse(self.last));
        }
        self.row = Some(row.into());
        wake
    }
}

/// A request of this process that is in a queue.
pub(super) struct Waiting {
    pub stays_connected: bool,
    /// The time between its heartbeats, and when the next is due.
    pub pause: Duration,
    pub next: Instant,
    /// That of the lease when it last looked.
    pub version: Option<String>,
    /// It has been woken and has not begun to look. It sends no heartbeat meanwhile, so that a future which
    /// nobody polls holds nobody up.
    pub owes_look: bool,
}

impl Waiting {
    /// For one at `place` in the queue, which has promised a heartbeat `by` then.
    pub fn new(place: usize, welcome: Welcome, by: Instant, version: Option<String>) -> Self {
        let stays_connected = place < welcome.seats && !welcome.is_crowded;
        let millis = match (stays_connected, welcome.is_own_session) {
            // A notification will wake it.
            (true, true) => 1000 + 100 * place,
            (true, false) => 100 + 100 * place,
            // Squared, so that the connections of a queue add up to 50 a second, however long it is.
            (false, _) => (20 + place.saturating_sub(welcome.seats)).pow(2),
        };
        let pause = Duration::from_millis(millis as u64).min(RECHECK);
        Self {
            stays_connected,
            pause,
            next: by.min(Instant::now() + pause),
            version,
            owes_look: false,
        }
    }

    /// Takes in the answer to a heartbeat, and returns what the waiter must be told.
    pub fn confirm(&mut self, row: &Row) -> Option<Wake> {
        self.next = row.sent + self.pause;
        self.owes_look = row.version != self.version || row.has_silence();
        self.owes_look.then_some(Wake::Now)
    }
}
