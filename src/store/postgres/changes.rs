//! Learning which leases have changed: by comparing their versions, or sooner from the notification that
//! each commit sends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tokio_postgres::Notification;

use super::address::Address;
use super::client::Client;
use super::statements;
use crate::core::{Name, Wake};
use crate::error::{Error, Result};
use crate::os::{Inbox, Source, lock};
use crate::store::Changes;

/// It has a connection of its own, for as long as it lasts.
pub(super) struct Subscription {
    client: Arc<Client>,
    listener: Listener,
    /// What the last comparison found.
    versions: BTreeMap<Name, String>,
}

#[derive(Clone)]
pub(super) struct Listener {
    only: Option<Name>,
    inbox: Inbox,
    /// The leases that notifications have named, or `None` if some may have been missed.
    heard: Arc<Mutex<Option<BTreeSet<Name>>>>,
}

impl Listener {
    /// Takes in a notification, or with `None` the loss of the connection.
    pub fn hear(&self, note: Option<Notification>) {
        let mut heard = lock(&self.heard);
        match (note.and_then(|note| Name::new(note.payload()).ok()), &mut *heard) {
            (Some(name), _) if self.only.as_ref().is_some_and(|only| *only != name) => return,
            (Some(name), Some(heard)) => _ = heard.insert(name),
            _ => *heard = None,
        }
        self.inbox.wake(Wake::Now);
    }
}

impl Subscription {
    pub fn new(address: Arc<Address>, only: Option<Name>) -> Result<Self> {
        let inbox = Inbox::private().map_err(|cause| Error::os("watch the store", cause))?;
        let listener = Listener { only, inbox, heard: Arc::default() };
        Ok(Self {
            client: Client::new(address, Some(listener.clone())),
            listener,
            versions: BTreeMap::new(),
        })
    }

    fn is_notified(&self) -> bool {
        self.client.welcome().is_some_and(|welcome| welcome.is_own_session)
    }
}

impl Changes for Subscription {
    fn source(&self) -> Option<Source<'_>> {
        self.is_notified().then(|| self.listener.inbox.source())
    }

    fn take(&mut self) -> Result<Vec<Name>> {
        self.listener.inbox.take();
        let heard = lock(&self.listener.heard).replace(BTreeSet::new());
        if let Some(heard) = heard
            && self.is_notified()
        {
            // Their versions are no longer known, so the next comparison names them again.
            self.versions.extend(heard.iter().map(|name| (name.clone(), String::new())));
            return Ok(heard.into_iter().collect());
        }
        // As a write it is sent after the LISTEN of a new connection, so that no change falls between the two.
        let now = self.client.ask(statements::leases(self.listener.only.as_ref()).writing())?;
        let before = std::mem::replace(&mut self.versions, now);
        let names: BTreeSet<_> = before.keys().chain(self.versions.keys()).collect();
        let has_changed = |name: &&Name| before.get(*name) != self.versions.get(*name);
        Ok(names.into_iter().filter(has_changed).cloned().collect())
    }
}
