//! A claim that this process holds, and what its heartbeats have shown.

use std::sync::Arc;
use std::time::Instant;

use super::row::Row;
use super::timeout::Timeout;
use crate::core::{Holder, Name, Wake};
use crate::store::HeartbeatFollower;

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
                let is_news = listed.stop().is_some() || listed.ttl != own.ttl;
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
