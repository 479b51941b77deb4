//! The participants in this process, which hear of each other's end without a descriptor for each.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::core::{Token, Wake};
use crate::error::Result;
use crate::os::{self, Folder, Inbox, Presence};

/// A pid, which keeps a forked child from taking its parent's participants for its own, then a
/// lease's folder and a token. One request for several leases has one token.
type Address = (u32, Arc<Path>, Token);

static INBOXES: Mutex<BTreeMap<Address, Inbox>> = Mutex::new(BTreeMap::new());

/// Past this many participants, each closes what it can open again.
const CROWD: usize = 16;

fn address(folder: &Folder, token: Token) -> Address {
    (os::pid(), folder.path().into(), token)
}

pub(super) fn is_crowded() -> bool {
    os::lock(&INBOXES).len() > CROWD
}

pub(super) fn contains(folder: &Folder, token: Token) -> bool {
    os::lock(&INBOXES).contains_key(&address(folder, token))
}

/// Has all of this process's participants in a lease look at it, because one has left without a word.
pub(super) fn wake_all(folder: &Folder) {
    let all = address(folder, Token::nil())..=address(folder, Token::max());
    os::lock(&INBOXES).range(all).for_each(|(_, inbox)| inbox.wake(Wake::Soon));
}

/// A presence that the others in this process know of.
pub(super) struct LocalPresence {
    pub presence: Presence,
    address: Address,
}

impl LocalPresence {
    pub fn create(folder: &Folder, token: Token) -> Result<Self> {
        let (presence, address) = (Presence::create(folder, token)?, address(folder, token));
        os::lock(&INBOXES).insert(address.clone(), presence.inbox().clone());
        Ok(Self { presence, address })
    }
}

impl Drop for LocalPresence {
    fn drop(&mut self) {
        if self.address.0 == os::pid() {
            os::lock(&INBOXES).remove(&self.address);
        }
    }
}
