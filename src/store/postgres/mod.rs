//! The store on a PostgreSQL server, for leases that hosts share.
//!
//! A row lock is the guard, NOTIFY is the doorbell, and the server's clock is the only one that
//! counts. The server cannot see processes, so a holder is known to live by its heartbeat. A waiter
//! has no work to protect, and is known by its connection.

mod address;
mod changes;
mod heartbeat;
mod hub;
mod link;
mod schema;
mod session;
mod tls;
mod transaction;

use std::ffi::OsStr;
use std::sync::{Arc, Mutex};

use self::address::Address;
use self::hub::Hub;
use super::{Backend, Changes, Session};
use crate::core::{Name, Token};
use crate::error::Result;
use crate::sys::lock;

pub(super) struct PostgresStore {
    address: Arc<Address>,
    hub: Mutex<Arc<Hub>>,
}

impl PostgresStore {
    pub fn new(url: &str) -> Result<Self> {
        let address = Arc::new(Address::parse(url)?);
        Ok(Self { hub: Mutex::new(Hub::new(Arc::clone(&address))), address })
    }

    /// A forked child has none of its parent's threads, so it gets a hub of its own.
    fn hub(&self) -> Arc<Hub> {
        let mut hub = lock(&self.hub);
        if !hub.is_ours() {
            std::mem::forget(std::mem::replace(&mut *hub, Hub::new(Arc::clone(&self.address))));
        }
        Arc::clone(&hub)
    }
}

impl Backend for PostgresStore {
    fn address(&self) -> &OsStr {
        self.address.url.as_ref()
    }

    fn location(&self) -> String {
        self.address.shown.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn new_token(&self) -> Token {
        self.hub().new_token()
    }

    fn session(self: Arc<Self>, name: Name, token: Token) -> Box<dyn Session> {
        Box::new(session::PostgresSession::new(self.hub(), name, token))
    }

    fn names(&self) -> Result<Vec<Name>> {
        self.hub().read(schema::names)
    }

    fn changes(self: Arc<Self>, only: Option<Name>) -> Result<Box<dyn Changes>> {
        Ok(Box::new(changes::Subscription::new(self.hub(), only)?))
    }
}
