//! The times by which a claim lives.

use std::time::{Duration, Instant};

use super::parameters::refuse;
use crate::core::{Heartbeat, parse_duration};
use crate::error::Result;
use crate::store::Lapse;

/// `lease_timeout`: how long after a holder's last heartbeat others may take its lease. Every other
/// time of a claim is a fixed part of it.
#[derive(Clone, Copy)]
pub(super) struct Timeout(Duration);

impl Timeout {
    pub const DEFAULT: Duration = Duration::from_secs(60);

    pub fn parse(text: Option<&String>) -> Result<Self> {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
        let timeout = text.map_or(Some(Self::DEFAULT), |text| parse_duration(text).ok());
        let refusal = || refuse("needs a lease_timeout from 1s to 24h, such as lease_timeout=90s");
        timeout.filter(|timeout| allowed.contains(timeout)).map(Self).ok_or_else(refusal)
    }

    pub fn get(self) -> Duration {
        self.0
    }

    /// The time between heartbeats.
    pub fn interval(self) -> Duration {
        Heartbeat::interval(self.0)
    }

    /// How long the server has to answer before a new connection is tried.
    pub fn try_time(self) -> Duration {
        self.interval().max(Duration::from_secs(1))
    }

    /// When a try to follow the heartbeat sent at `sent` is given up. None outlasts the claim, so that
    /// its holder is told on time. And a fresh one begins when the longest outage that is promised to
    /// be survived would be over, since one from before may hang.
    pub fn end_of_try(self, sent: Instant) -> Instant {
        let last_call = sent + self.interval() + self.0 * 2 / 3;
        if Instant::now() < last_call { last_call } else { self.lapse(sent).stop }
    }

    /// What becomes of a claim if the heartbeat that was sent at `sent` is its last.
    pub fn lapse(self, sent: Instant) -> Lapse {
        Lapse { stop: sent + self.0 * 8 / 10, kill: sent + self.0 * 9 / 10 }
    }
}
