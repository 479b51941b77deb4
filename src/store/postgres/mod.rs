//! The store on a PostgreSQL server, for leases that hosts share.
//!
//! A lease is a row, changed by compare-and-set, so no lock is held while a message travels. The server's
//! clock is the only one that counts. The server cannot see processes, so holders and waiters are known to
//! live by their heartbeats, whose answers also show them what has changed. NOTIFY only tells them sooner.
//!
//! A pooler may give each transaction another session, so nothing is left in one that is not our own.

mod address;
mod archive;
mod changes;
mod client;
mod connection;
mod fault;
mod heartbeat;
mod parameters;
mod participants;
mod passfile;
mod pulse;
mod row;
mod schema;
mod session;
mod statements;
mod timeout;
mod tls;
mod transaction;
mod update;
mod url;

use std::ffi::OsStr;
use std::sync::{Arc, Mutex};

use self::address::Address;
use self::client::Client;
use super::{Backend, Changes, Session};
use crate::core::{Name, Token};
use crate::error::Result;
use crate::os::lock;

pub(super) struct PostgresStore {
    address: Arc<Address>,
    client: Mutex<Arc<Client>>,
}

impl PostgresStore {
    pub fn new(url: &str) -> Result<Self> {
        let address = Arc::new(Address::parse(url)?);
        Ok(Self { client: Mutex::new(Client::new(Arc::clone(&address), None)), address })
    }

    /// A forked child must leave its parent's connection alone, so it gets a client of its own.
    fn client(&self) -> Arc<Client> {
        let mut client = lock(&self.client);
        if !client.is_ours() {
            let own = Client::new(Arc::clone(&self.address), None);
            std::mem::forget(std::mem::replace(&mut *client, own));
        }
        Arc::clone(&client)
    }
}

impl Backend for PostgresStore {
    fn address(&self) -> &OsStr {
        self.address.url.as_ref()
    }

    fn location(&self) -> String {
        self.address.shown.clone()
    }

    fn admit_local(&self, what: &str, instead: &str) -> Result<()> {
        Err(crate::Error::invalid(format_args!(
            "{what} is on one host, but this store is shared between hosts; {instead}, or use a local store for this lease"
        )))
    }

    /// Each of its looks is a round trip, and may outdate those of the others.
    fn waiter_cost(&self) -> usize {
        8
    }

    fn heartbeat_fault(&self) -> Option<String> {
        lock(&self.client().heartbeat_fault).clone()
    }

    fn new_token(&self) -> Token {
        self.client().new_token()
    }

    fn session(self: Arc<Self>, name: Name, token: Token) -> Box<dyn Session> {
        Box::new(session::PostgresSession::new(self.client(), name, token))
    }

    fn names(&self) -> Result<Vec<Name>> {
        Ok(self.client().read(statements::leases(None))?.into_keys().collect())
    }

    fn changes(self: Arc<Self>, only: Option<Name>) -> Result<Box<dyn Changes>> {
        Ok(Box::new(changes::Subscription::new(Arc::clone(&self.address), only)?))
    }
}
