//! Keeping a process's claims alive, and giving them up in time when that fails.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::hub::{Hub, RETRY_PAUSE};
use super::link::spawn;
use super::transaction::Transaction;
use crate::core::{Change, Holder, Name, Ring, Token};
use crate::error::Result;
use crate::store::{HEARTBEAT_LAPSE, HeartbeatFollower};

const INTERVAL: Duration = Duration::from_secs(1);

/// How long one try may take, so that a dead connection leaves time for another.
const TRY_TIME: Duration = Duration::from_millis(3500);

/// The heartbeat of one claim.
pub(super) struct Pulse {
    holder: Holder,
    /// When the last heartbeat that the server took was sent.
    last: Instant,
    /// There is nothing more to do for it.
    is_over: bool,
    follower: Option<HeartbeatFollower>,
}

impl Pulse {
    pub fn new(holder: Holder, began: Instant) -> Self {
        Self { holder, last: began, is_over: false, follower: None }
    }

    /// Once true it stays true, because the holder's job is being stopped by then.
    pub fn has_lapsed(&self) -> bool {
        self.left() == Some(Duration::ZERO)
    }

    /// The time until it lapses, unless another heartbeat is taken.
    pub fn left(&self) -> Option<Duration> {
        (!self.is_over).then(|| HEARTBEAT_LAPSE.saturating_sub(self.last.elapsed()))
    }

    pub fn follow(&mut self, follower: HeartbeatFollower) {
        follower(self.last);
        self.follower = Some(follower);
    }

    /// Keeps the copy from which a damaged record is restored up to date.
    pub fn remember(&mut self, holder: Holder) {
        self.holder = holder;
    }
}

/// Sees that a thread beats for as long as the hub has claims.
pub(super) fn start(hub: &Arc<Hub>) -> Result<()> {
    let mut state = hub.state();
    if !state.is_beating {
        let hub = Arc::downgrade(hub);
        spawn(move || keep_beating(&hub))?;
        state.is_beating = true;
    }
    Ok(())
}

fn keep_beating(hub: &Weak<Hub>) {
    let mut pause = INTERVAL;
    loop {
        std::thread::sleep(pause);
        let (started, Some(hub)) = (Instant::now(), hub.upgrade()) else { return };
        let mut state = hub.state();
        let mut due = Vec::new();
        for (who, member) in &mut state.members {
            match member.pulse.as_ref().filter(|pulse| !pulse.is_over) {
                Some(pulse) if pulse.has_lapsed() => member.ring(Ring::Evicted),
                Some(pulse) => due.push((pulse.last, who.clone(), pulse.holder.clone())),
                None => {}
            }
        }
        state.is_beating = !due.is_empty();
        drop(state);
        // The nearest to lapsing go first, and no try outlasts it, so each is told on time.
        due.sort_by_key(|(last, ..)| *last);
        if due.is_empty() {
            return;
        }
        let all_taken = due.iter().all(|(last, who, holder)| {
            beat(&hub, who, holder, (*last + HEARTBEAT_LAPSE).min(Instant::now() + TRY_TIME))
        });
        pause = if all_taken { INTERVAL.saturating_sub(started.elapsed()) } else { RETRY_PAUSE };
    }
}

/// Returns whether the server answered.
fn beat(
    hub: &Hub,
    who @ (token, name): &(Token, Name),
    holder: &Holder,
    deadline: Instant,
) -> bool {
    let mut transaction = Transaction::new(hub, name, *token, &[]);
    transaction.is_news = false;
    let mut body = |change: &mut Change<'_>| {
        change.beat(holder);
        Ok(())
    };
    let Ok(Ok(committed)) =
        hub.try_once(deadline, |link| transaction.attempt(link, deadline, &mut body))
    else {
        return false;
    };
    let mut state = hub.state();
    let Some(member) = state.members.get_mut(who) else { return true };
    let Some(pulse) = member.pulse.as_mut().filter(|pulse| !pulse.has_lapsed()) else {
        return true;
    };
    // The ring that told of these may have gone to a connection that has since dropped.
    let ring = match &committed.own {
        None => Some(Ring::Evicted),
        Some(own) => (own.stop().is_some() || own.ttl != pulse.holder.ttl).then_some(Ring::Now),
    };
    match committed.own {
        None => pulse.is_over = true,
        Some(own) => {
            (pulse.last, pulse.holder) = (committed.began, own);
            pulse.follower.iter().for_each(|follower| follower(committed.began));
        }
    }
    ring.into_iter().for_each(|ring| member.ring(ring));
    true
}
