//! Keeping a process's claims alive, and giving them up in time when that fails.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::hub::{Hub, OUTAGE, RETRY_PAUSE};
use super::link::{Fault, Link, spawn};
use super::transaction::{Committed, Transaction};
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
        if due.is_empty() {
            return;
        }
        // Those in good health go first, so that a stuck lease takes no other with it. No try
        // outlasts its claim's lapse, so each is told on time.
        due.sort_by_key(|(last, ..)| std::cmp::Reverse(*last));
        let missed = due.iter().filter(|(last, who, holder)| {
            let deadline = (*last + HEARTBEAT_LAPSE).min(Instant::now() + TRY_TIME);
            deadline <= Instant::now() || !beat(&hub, who, holder, deadline)
        });
        pause = if missed.count() == 0 {
            INTERVAL.saturating_sub(started.elapsed())
        } else {
            RETRY_PAUSE
        };
    }
}

fn send(
    hub: &Hub,
    (token, name): &(Token, Name),
    holder: &Holder,
    link: &mut Link,
    deadline: Instant,
) -> Result<Result<Committed>, Fault> {
    let mut transaction = Transaction::new(hub, name, *token, &[]);
    transaction.is_news = false;
    transaction.attempt(link, deadline, &mut |change: &mut Change<'_>| {
        change.beat(holder);
        Ok(())
    })
}

/// The pulse of a claim granted at `began`, or `None` if it has been lost since. A grant that was
/// slow to be confirmed may be near its lapse, so it beats before any work begins under it.
pub(super) fn first_pulse(
    hub: &Hub,
    who: &(Token, Name),
    holder: Holder,
    began: Instant,
) -> Result<Option<Pulse>> {
    let (mut own, mut began) = (Some(holder), began);
    if let Some(holder) = own.as_ref().filter(|_| began.elapsed() > INTERVAL) {
        Committed { own, began, .. } =
            hub.persist(OUTAGE, |link, deadline| send(hub, who, holder, link, deadline))??;
    }
    Ok(own.map(|holder| Pulse { holder, last: began, is_over: false, follower: None }))
}

/// Returns whether the server answered.
fn beat(hub: &Hub, who: &(Token, Name), holder: &Holder, deadline: Instant) -> bool {
    let Ok(Ok(committed)) = hub.try_once(deadline, |link| send(hub, who, holder, link, deadline))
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
