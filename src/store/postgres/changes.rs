//! Learning which leases have changed, from the notification that each commit sends.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_postgres::Notification;

use super::client::Client;
use super::connection::{Connection, runtime, wait_for};
use super::fault::Fault;
use super::statements::{self, CHANGES};
use crate::core::{Name, Ring};
use crate::error::{Error, Result};
use crate::store::{Changes, Doorbell};
use crate::sys::lock;

/// It has a connection of its own, for as long as it lasts.
pub(super) struct Subscription {
    inbox: Arc<Inbox>,
    task: JoinHandle<()>,
}

struct Inbox {
    client: Arc<Client>,
    only: Option<Name>,
    doorbell: Doorbell,
    /// `None` if any lease may have changed.
    changed: Mutex<Option<BTreeSet<Name>>>,
    /// Why nothing more will be heard.
    failure: Mutex<Option<Error>>,
    disconnected: Notify,
}

impl Subscription {
    pub fn new(client: Arc<Client>, only: Option<Name>) -> Result<Self> {
        let inbox = Arc::new(Inbox {
            client,
            only,
            doorbell: Doorbell::private().map_err(|cause| Error::os("watch the store", cause))?,
            changed: Mutex::new(None),
            failure: Mutex::new(None),
            disconnected: Notify::new(),
        });
        let connection = wait_for(Arc::clone(&inbox).subscribe())?;
        let task = runtime()?.spawn(Arc::clone(&inbox).stay_subscribed(connection));
        Ok(Self { inbox, task })
    }
}

impl Inbox {
    async fn subscribe(self: Arc<Self>) -> Result<Connection> {
        let (client, listen) = (&self.client, Arc::new(statements::listen_for_changes()));
        let attempt = || async {
            let inbox = Arc::clone(&self);
            match client.connect(move |note| inbox.hear(note), Some(&listen)).await? {
                (connection, Some(())) => Ok(connection),
                (connection, None) => listen.run(&connection.driver).await.map(|()| connection),
            }
        };
        let connection: Result<_, Fault> = client.persist(client.deadline(), attempt).await;
        connection.map_err(|fault| fault.into_error(&client.address))
    }

    async fn stay_subscribed(self: Arc<Self>, mut connection: Connection) {
        loop {
            while !connection.driver.is_closed() {
                self.disconnected.notified().await;
            }
            match Arc::clone(&self).subscribe().await {
                Ok(new) => connection = new,
                Err(error) => {
                    *lock(&self.failure) = Some(error);
                    return self.doorbell.ring(Ring::Now);
                }
            }
            // What changed while there was no connection went unannounced.
            *lock(&self.changed) = None;
            self.doorbell.ring(Ring::Now);
        }
    }

    fn hear(&self, note: Option<Notification>) {
        let Some(note) = note else { return self.disconnected.notify_one() };
        let name = Name::new(note.payload()).ok().filter(|_| note.channel() == CHANGES);
        if let Some(name) = name.filter(|name| self.only.as_ref().is_none_or(|only| only == name)) {
            lock(&self.changed).as_mut().map(|changed| changed.insert(name));
            self.doorbell.ring(Ring::Now);
        }
    }
}

impl Changes for Subscription {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.inbox.doorbell.as_fd())
    }

    fn take(&mut self) -> Result<Vec<Name>> {
        let Inbox { client, only, doorbell, changed, failure, .. } = &*self.inbox;
        doorbell.answer();
        lock(failure).take().map_or(Ok(()), Err)?;
        let changed = lock(changed).replace(BTreeSet::new());
        match (changed, only) {
            (Some(changed), _) => Ok(changed.into_iter().collect()),
            (None, Some(only)) => Ok(vec![only.clone()]),
            (None, None) => client.ask(statements::names()),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}
