//! The background task, which keeps a process's claims alive and opens and closes its connection.

use std::sync::{Arc, Weak};
use std::time::Instant;

use tokio::sync::Notify;

use super::client::{Client, jitter};
use super::connection::runtime;
use super::participants::{Attendance, Participant};
use super::statements;
use crate::core::{Name, Token, Wake};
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
    let (mut claims, mut oldest) = (Vec::new(), None::<Instant>);
    let (is_behind, is_listening, is_polling) = {
        let mut participants = client.participants();
        for (who, Participant { inbox, role }) in &participants.all {
            match role {
                Attendance::Holding(claim) if claim.has_lapsed() => inbox.wake(Wake::Evicted),
                Attendance::Holding(claim) if claim.holder.is_some() => {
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
    let answer = client.try_once(&statement, timeout.try_time()).await;
    let answer = answer.map_err(|fault| fault.into_error(&client.address).to_string());
    *os::lock(&client.heartbeat_fault) = answer.as_ref().err().cloned();
    let Ok(rows) = answer else { return false };
    let (mut participants, mut is_well) = (client.participants(), true);
    for (who, row) in claims.iter().zip(rows) {
        let Some(Participant { inbox, role: Attendance::Holding(claim) }) =
            participants.all.get_mut(who)
        else {
            continue;
        };
        let sent = row.sent;
        if let Some(wake) = claim.confirm(row, &who.1) {
            inbox.wake(wake);
        }
        is_well &= claim.last >= sent;
    }
    is_well
}
