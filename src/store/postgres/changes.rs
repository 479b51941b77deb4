//! Learning which leases have changed, from the notification that each commit sends.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_postgres::Notification;

use super::client::Client;
use super::connection::{Connection, runtime, wait_for};
use super::fault::Fault;
use super::statements::{self, CHANGES};
use crate::core::{Name, Wake};
use crate::error::{Error, Result};
use crate::os::{Inbox, Source, lock};
use crate::store::seam::Changes;

/// It has a connection of its own, for as long as it lasts.
pub(super) struct Subscription {
    listener: Arc<Listener>,
    task: JoinHandle<()>,
}

struct Listener {
    client: Arc<Client>,
    only: Option<Name>,
    inbox: Inbox,
    /// `None` if any lease may have changed.
    changed: Mutex<Option<BTreeSet<Name>>>,
    /// Why nothing more will be heard.
    failure: Mutex<Option<Error>>,
    disconnected: Notify,
}

impl Subscription {
    pub fn new(client: Arc<Client>, only: Option<Name>) -> Result<Self> {
        let listener = Arc::new(Listener {
            client,
            only,
            inbox: Inbox::private().map_err(|cause| Error::os("watch the store", cause))?,
            changed: Mutex::new(None),
            failure: Mutex::new(None),
            disconnected: Notify::new(),
        });
        let connection = wait_for(Arc::clone(&listener).subscribe())?;
        let task = runtime()?.spawn(Arc::clone(&listener).stay_subscribed(connection));
        Ok(Self { listener, task })
    }
}

impl Listener {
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
                    return self.inbox.wake(Wake::Now);
                }
            }
            // What changed while there was no connection went unannounced.
            *lock(&self.changed) = None;
            self.inbox.wake(Wake::Now);
        }
    }

    fn hear(&self, note: Option<Notification>) {
        let Some(note) = note else { return self.disconnected.notify_one() };
        let name = Name::new(note.payload()).ok().filter(|_| note.channel() == CHANGES);
        if let Some(name) = name.filter(|name| self.only.as_ref().is_none_or(|only| only == name)) {
            lock(&self.changed).as_mut().map(|changed| changed.insert(name));
            self.inbox.wake(Wake::Now);
        }
    }
}

impl Changes for Subscription {
    fn source(&self) -> Option<Source<'_>> {
        Some(self.listener.inbox.source())
    }

    fn take(&mut self) -> Result<Vec<Name>> {
        let Listener { client, only, inbox, changed, failure, .. } = &*self.listener;
        inbox.take();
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
