//! The background task, which keeps a process's claims and waits alive, and closes its connection when that is idle.

use std::sync::{Arc, Weak};
use std::time::Instant;

use tokio::sync::Notify;

use super::client::{Client, jitter};
use super::connection::runtime;
use super::participants::{Attendance, Participant};
use super::pulse::LATENESS;
use super::statements::{self, Beat};
use crate::core::Wake;
use crate::error::Result;
use crate::os;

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
    let (mut beats, mut dues, mut oldest) = (Vec::new(), Vec::new(), None::<Instant>);
    for (who, Participant { inbox, role }) in &client.participants().all {
        match role {
            Attendance::Holding(claim) if claim.has_lapsed() => inbox.wake(Wake::Evicted),
            Attendance::Holding(claim) if claim.holder.is_some() => {
                beats.push(Beat { who: who.clone(), is_holder: true, timeout: timeout.get() });
                dues.push(claim.last + timeout.interval());
                oldest = oldest.into_iter().chain([claim.last]).min();
            }
            Attendance::Waiting(waiting) if !waiting.owes_look => {
                // Its answer may make a waiter look, so it goes with another's only when nearly due.
                if waiting.next <= now + waiting.pause / 2 {
                    let timeout = waiting.pause + LATENESS;
                    beats.push(Beat { who: who.clone(), is_holder: false, timeout });
                }
                dues.push(waiting.next);
            }
            _ => {}
        }
    }
    let due = dues.into_iter().min();
    if due.is_some_and(|due| due <= now) {
        let deadline = oldest.map_or(client.deadline(), |last| timeout.end_of_try(last));
        if tokio::time::timeout_at(deadline.into(), beat(client, beats)).await != Ok(true) {
            let pause = jitter(timeout.interval() / 4);
            tokio::time::sleep_until(deadline.min(Instant::now() + pause).into()).await;
        }
        return Some(now);
    }
    let is_crowded = client.welcome().is_some_and(|welcome| welcome.is_crowded);
    let is_kept = client.participants().need_connection(is_crowded);
    due.into_iter().chain(if is_kept { None } else { client.close_when_idle() }).min()
}

/// Returns whether all went well.
async fn beat(client: &Arc<Client>, beats: Vec<Beat>) -> bool {
    let statement = Arc::new(statements::heartbeat(&beats));
    let answer = client.try_once(&statement, client.address.timeout.try_time()).await;
    let answer = answer.map_err(|fault| fault.into_error(&client.address).to_string());
    *os::lock(&client.heartbeat_fault) = answer.as_ref().err().cloned();
    let (mut participants, mut is_well) = (client.participants(), answer.is_ok());
    let mut rows = answer.into_iter().flatten();
    for Beat { who, is_holder, .. } in beats {
        let (row, Some(Participant { inbox, role })) =
            (rows.next(), participants.all.get_mut(&who))
        else {
            continue;
        };
        let wake = match (role, row) {
            (Attendance::Holding(claim), Some(row)) if is_holder => {
                let sent = row.sent;
                let wake = claim.confirm(row, &who.1);
                is_well &= claim.last >= sent;
                wake
            }
            (Attendance::Waiting(waiting), Some(row)) => waiting.confirm(&row),
            // Its own look waits an outage out, and says what is wrong if that does not end.
            (Attendance::Waiting(_), None) => Some(Wake::Now),
            _ => None,
        };
        if let Some(wake) = wake {
            inbox.wake(wake);
        }
    }
    is_well
}
