//! The background task, which keeps a process's claims alive and opens and closes its connection.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::client::{Client, jitter};
use super::connection::runtime;
use super::participants::{Participant, Role};
use super::row::Row;
use super::statements;
use super::url::refuse;
use crate::core::{Holder, Name, Token, Wake, parse_duration};
use crate::error::Result;
use crate::os::{HeartbeatFollower, Lapse};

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
        (self.0 / 20).min(Duration::from_secs(3))
    }

    /// How long the server has to answer before a new connection is tried.
    pub fn try_time(self) -> Duration {
        self.interval().max(Duration::from_secs(1))
    }

    /// When a try to follow the heartbeat sent at `sent` is given up. None outlasts the claim, so that
    /// its holder is told on time. And a fresh one begins when the longest outage that is promised to
    /// be survived would be over, since one from before may hang.
    fn end_of_try(self, sent: Instant) -> Instant {
        let last_call = sent + self.interval() + self.0 * 2 / 3;
        if Instant::now() < last_call { last_call } else { self.lapse(sent).stop }
    }

    /// What becomes of a claim if the heartbeat that was sent at `sent` is its last.
    fn lapse(self, sent: Instant) -> Lapse {
        Lapse { stop: sent + self.0 * 8 / 10, kill: sent + self.0 * 9 / 10 }
    }
}

/// A claim that this process holds.
pub(super) struct Claim {
    /// As the record last had it, or `None` once it is lost.
    pub holder: Option<Holder>,
    /// The lease as it was last seen, which is the guess for the holder's next change.
    pub row: Option<Arc<Row>>,
    timeout: Timeout,
    /// When the last heartbeat that the server took was sent.
    last: Instant,
    follower: Option<HeartbeatFollower>,
}

impl Claim {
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

    /// Takes in the answer to a heartbeat, and returns what the holder must be told. The ring that
    /// should have told it may have found no connection.
    fn confirm(&mut self, row: Row, name: &Name) -> Option<Wake> {
        let own = self.holder.as_ref().filter(|_| !self.has_lapsed())?;
        let (record, _) = row.record(name).ok()?;
        let ring = match record.holders.into_iter().find(|holder| holder.fence == own.fence) {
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
        self.follower.iter().for_each(|follower| follower(self.timeout.lapse(self.last)));
        self.row = Some(row.into());
        ring
    }
}

/// Sees that the task runs, until the client is dropped.
pub(super) fn start(client: &Arc<Client>) -> Result<()> {
    let mut participants = client.participants();
    if !participants.is_tended {
        runtime()?.spawn(run(Arc::downgrade(client), Arc::clone(&client.wake)));
        participants.is_tended = true;
    }
    Ok(())
}

async fn run(client: Weak<Client>, wake: Arc<Notify>) {
    while let Some(client) = client.upgrade() {
        let next = step(&client).await;
        drop(client);
        match next {
            Some(next) => _ = tokio::time::timeout_at(next.into(), wake.notified()).await,
            None => wake.notified().await,
        }
    }
}

/// Does what is due, and returns when more will be.
async fn step(client: &Arc<Client>) -> Option<Instant> {
    let (timeout, now) = (client.address.timeout, Instant::now());
    let (mut claims, mut oldest) = (Vec::new(), None::<Instant>);
    let (is_behind, is_listening, is_polling) = {
        let mut participants = client.participants();
        for (who, Participant { inbox, role }) in &participants.all {
            match role {
                Role::Holding(claim) if claim.has_lapsed() => inbox.wake(Wake::Evicted),
                Role::Holding(claim) if claim.holder.is_some() => {
                    claims.push(who.clone());
                    oldest = oldest.into_iter().chain([claim.last]).min();
                }
                _ => {}
            }
        }
        let is_behind = std::mem::take(&mut participants.is_behind);
        (is_behind, participants.any_listening(), participants.are_all_polling())
    };
    let due = oldest.map(|last| if is_behind { now } else { last + timeout.interval() });
    // A heartbeat for no claims serves to connect again.
    if due.is_some_and(|due| due <= now) || (is_listening && client.is_disconnected()) {
        let deadline = oldest.map_or(client.deadline(), |last| timeout.end_of_try(last));
        if tokio::time::timeout_at(deadline.into(), beat(client, claims)).await != Ok(true) {
            let pause = jitter(timeout.interval() / 4);
            tokio::time::sleep_until(deadline.min(Instant::now() + pause).into()).await;
        }
        return Some(now);
    }
    let is_kept = is_listening || !(is_polling || client.is_crowded());
    due.into_iter().chain(if is_kept { None } else { client.close_when_idle() }).min()
}

/// Returns whether all went well.
async fn beat(client: &Arc<Client>, claims: Vec<(Token, Name)>) -> bool {
    let timeout = client.address.timeout;
    let statement = Arc::new(statements::heartbeat(&claims, timeout.get()));
    let Ok(rows) = client.try_once(&statement, timeout.try_time()).await else { return false };
    let (mut participants, mut is_well) = (client.participants(), true);
    for (who, row) in claims.iter().zip(rows) {
        let Some(Participant { inbox, role: Role::Holding(claim) }) = participants.all.get_mut(who)
        else {
            continue;
        };
        let sent = row.sent;
        claim.confirm(row, &who.1).into_iter().for_each(|ring| inbox.wake(ring));
        is_well &= claim.last >= sent;
    }
    is_well
}
