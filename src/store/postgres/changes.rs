//! Learning which leases have changed, from the notification that each commit sends.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::hub::{Hub, OUTAGE, RETRY_PAUSE, TICK, notes};
use super::link::{Fault, Link, spawn};
use super::schema::{self, CHANGES};
use crate::core::{Name, Ring};
use crate::error::{Error, Result};
use crate::store::{Changes, Doorbell};
use crate::sys::lock;

pub(super) struct Subscription(Arc<Inbox>);

struct Inbox {
    hub: Arc<Hub>,
    only: Option<Name>,
    doorbell: Doorbell,
    /// `None` if any lease may have changed.
    changed: Mutex<Option<BTreeSet<Name>>>,
    /// Why nothing more will be heard.
    failure: Mutex<Option<Error>>,
}

fn subscribe(hub: &Hub) -> Result<Link, Fault> {
    let deadline = Instant::now() + OUTAGE;
    let link = hub.connect(deadline)?;
    link.call(deadline, |client| Ok(client.batch_execute(&format!("LISTEN {CHANGES}"))?))
        .map(|()| link)
}

impl Subscription {
    pub fn new(hub: Arc<Hub>, only: Option<Name>) -> Result<Self> {
        let link = subscribe(&hub).map_err(|fault| hub.explain(fault))?;
        let doorbell = Doorbell::private().map_err(|cause| Error::os("watch the store", cause))?;
        let inbox = Arc::new(Inbox {
            hub,
            only,
            doorbell,
            changed: Mutex::new(None),
            failure: Mutex::new(None),
        });
        let weak = Arc::downgrade(&inbox);
        spawn(move || relay(&weak, Some(link))).map(|()| Self(inbox))
    }
}

fn relay(inbox: &Weak<Inbox>, mut link: Option<Link>) {
    let mut last_contact = Instant::now();
    while let Some(inbox) = inbox.upgrade() {
        let heard = link.as_ref().and_then(|link| {
            link.call(Instant::now() + OUTAGE, |client| notes(client, Some(TICK))).ok()
        });
        let is_news = if let Some(heard) = heard {
            let names = heard
                .iter()
                .filter(|(channel, _)| channel == CHANGES)
                .filter_map(|(_, name)| Name::new(name).ok());
            let names: Vec<_> =
                names.filter(|name| inbox.only.as_ref().is_none_or(|only| only == name)).collect();
            lock(&inbox.changed)
                .iter_mut()
                .for_each(|changed| changed.extend(names.iter().cloned()));
            !names.is_empty()
        } else {
            link = match subscribe(&inbox.hub) {
                Ok(link) => Some(link),
                Err(Fault::Passing(_)) if last_contact.elapsed() < OUTAGE => {
                    std::thread::sleep(RETRY_PAUSE);
                    None
                }
                Err(fault) => {
                    *lock(&inbox.failure) = Some(inbox.hub.explain(fault));
                    return inbox.doorbell.ring(Ring::Now);
                }
            };
            // What changed while there was no connection went unannounced.
            link.iter().for_each(|_| *lock(&inbox.changed) = None);
            link.is_some()
        };
        if link.is_some() {
            last_contact = Instant::now();
        }
        if is_news {
            inbox.doorbell.ring(Ring::Now);
        }
    }
}

impl Changes for Subscription {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.doorbell.as_fd())
    }

    fn take(&mut self) -> Result<Vec<Name>> {
        let Inbox { hub, only, doorbell, changed, failure } = &*self.0;
        doorbell.answer();
        lock(failure).take().map_or(Ok(()), Err)?;
        let changed = lock(changed).replace(BTreeSet::new());
        match (changed, only) {
            (Some(changed), _) => Ok(changed.into_iter().collect()),
            (None, Some(only)) => Ok(vec![only.clone()]),
            (None, None) => hub.read(schema::names),
        }
    }
}
