//! What one process's participants share: a few connections, and the listening for their rings.
//!
//! Every connection listens on the hub's channel and holds its advisory lock, so any can do any job.
//! A process with one waiter needs one: it listens while the waiter sleeps, and is handed back with
//! the ring.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use postgres::Client;
use postgres::fallible_iterator::FallibleIterator;
use uuid::Uuid;

use super::address::Address;
use super::heartbeat::Pulse;
use super::link::{Fault, Link, spawn};
use super::schema;
use crate::core::{Name, Ring, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Doorbell;
use crate::sys;

/// How long a call keeps trying through an outage, and how long if the server has never answered.
pub(super) const OUTAGE: Duration = Duration::from_secs(10);
const FIRST_CONTACT: Duration = Duration::from_secs(4);

/// How long the first try may take before a new connection is tried.
const FIRST_TRY: Duration = Duration::from_secs(4);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How often a listener sees whether it is still wanted.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// The most connections that callers use at once. Heartbeats and listening never wait for one.
const MAX_LINKS: usize = 4;

/// The most threads that may be left waiting for a server that takes connections and never answers.
const MAX_CONNECTING: usize = 16;

pub(super) struct Hub {
    pub address: Arc<Address>,
    /// The first half of each of its tokens, which tells others whom to ring and whether it is there.
    pub key: u64,
    pid: u32,
    has_connected: AtomicBool,
    /// Each thread that is still connecting has a clone.
    connecting: Arc<()>,
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    idle: Vec<Link>,
    in_use: usize,
    is_listening: bool,
    pub is_beating: bool,
    pub members: BTreeMap<(Token, Name), Member>,
}

pub(super) struct Member {
    pub doorbell: Doorbell,
    pub sleep: Option<Sleep>,
    pub pulse: Option<Pulse>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleep {
    UntilRung,
    /// Nothing tells of a waiter's death here, so a lookout with one before it looks at each tick.
    Light,
}

pub(super) fn key_of(token: Token) -> u64 {
    token.as_u64_pair().0
}

/// The channel and payload that ring a participant.
pub(super) fn note(token: Token, name: &Name, ring: Ring) -> (String, String) {
    (
        schema::channel(key_of(token)),
        format!("{}{token}{}", char::from(Doorbell::byte_of(ring)), name.as_str()),
    )
}

fn read_note(payload: &str) -> Option<((Token, Name), Ring)> {
    let (token, name) = payload.get(1..)?.split_at_checked(36)?;
    Some(((token.parse().ok()?, Name::new(name).ok()?), Doorbell::ring_of(payload.bytes().next()?)))
}

/// The channel and payload of each notification that has arrived, after waiting up to `wait` for one.
pub(super) fn notes(
    client: &mut Client,
    wait: Option<Duration>,
) -> Result<Vec<(String, String)>, Fault> {
    let first =
        wait.map(|wait| client.notifications().timeout_iter(wait).next()).transpose()?.flatten();
    let all: Vec<_> =
        first.into_iter().chain(client.notifications().iter().collect::<Vec<_>>()?).collect();
    if all.is_empty() && client.is_closed() {
        return Err(Fault::Passing("the connection has closed".into()));
    }
    Ok(all.iter().map(|note| (note.channel().to_owned(), note.payload().to_owned())).collect())
}

impl Hub {
    pub fn new(address: Arc<Address>) -> Arc<Self> {
        let (key, pid) = (key_of(Uuid::new_v4()), sys::pid());
        Arc::new(Self {
            address,
            key,
            pid,
            has_connected: false.into(),
            connecting: Arc::default(),
            state: Mutex::default(),
            freed: Condvar::new(),
        })
    }

    pub fn is_ours(&self) -> bool {
        self.pid == sys::pid()
    }

    pub fn new_token(&self) -> Token {
        Uuid::from_u64_pair(self.key, Uuid::new_v4().as_u64_pair().1)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        sys::lock(&self.state)
    }

    pub fn connect(&self, deadline: Instant) -> Result<Link, Fault> {
        let (address, key) = (Arc::clone(&self.address), self.key);
        let connecting = Arc::clone(&self.connecting);
        if Arc::strong_count(&connecting) > MAX_CONNECTING {
            return Err(Fault::silence());
        }
        let link = Link::open(deadline, move || {
            let _counted = connecting;
            schema::connect(&address, key)
        })?;
        self.has_connected.store(true, Ordering::Relaxed);
        Ok(link)
    }

    /// Runs `work` on a connection once. After a fault the others are dropped too, since whatever
    /// broke one has likely broken them.
    pub fn try_once<T>(
        &self,
        deadline: Instant,
        work: impl FnOnce(&mut Link) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let idle = self.state().idle.pop();
        let mut link = idle.map_or_else(|| self.connect(deadline), Ok)?;
        let result = work(&mut link);
        match &result {
            Ok(_) => self.state().idle.push(link),
            Err(_) => self.state().idle.clear(),
        }
        result
    }

    /// Tries `work` until it gets an answer or `patience` runs out. It is told when to give up a try.
    pub fn persist<T>(
        &self,
        patience: Duration,
        mut work: impl FnMut(&mut Link, Instant) -> Result<T, Fault>,
    ) -> Result<T> {
        let started = Instant::now();
        let mut deadline = started + FIRST_TRY.min(patience);
        loop {
            let turn = self.take_turn();
            let fault = match self.try_once(deadline, |link| work(link, deadline)) {
                Ok(answer) => return Ok(answer),
                Err(fault) => fault,
            };
            drop(turn);
            deadline = started
                + if self.has_connected.load(Ordering::Relaxed) { patience } else { FIRST_CONTACT };
            match fault {
                Fault::Passing(_) if Instant::now() + 2 * RETRY_PAUSE < deadline => {
                    std::thread::sleep(RETRY_PAUSE)
                }
                fault => return Err(self.explain(fault)),
            }
        }
    }

    pub fn explain(&self, fault: Fault) -> Error {
        let store = &self.address.shown;
        match fault {
            Fault::Ours(error) => error,
            Fault::Passing(cause) => Error::new(
                ErrorKind::Io,
                format_args!(
                    "cannot reach the store {store}: {cause}; check the server and the URL"
                ),
            ),
            Fault::Refused(cause) => {
                Error::new(ErrorKind::Io, format_args!("cannot use the store {store}: {cause}"))
            }
        }
    }

    /// A query that changes nothing.
    pub fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Client) -> Result<T, Fault> + Clone + Send + 'static,
    ) -> Result<T> {
        self.persist(OUTAGE, |link, deadline| link.call(deadline, query.clone()))
    }

    fn take_turn(&self) -> impl Drop + '_ {
        struct Turn<'a>(&'a Hub);
        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                self.0.state().in_use -= 1;
                self.0.freed.notify_one();
            }
        }
        let waited = self.freed.wait_while(self.state(), |state| state.in_use >= MAX_LINKS);
        waited.unwrap_or_else(PoisonError::into_inner).in_use += 1;
        Turn(self)
    }

    /// Sees that someone listens for as long as any member sleeps. Returns false if nobody can.
    pub fn listen(self: &Arc<Self>) -> bool {
        let mut state = self.state();
        if !state.is_listening {
            let (hub, link) = (Arc::clone(self), state.idle.pop());
            state.is_listening = spawn(move || hub.keep_listening(link)).is_ok();
        }
        // A server takes few connections, so a process that only sleeps keeps just the one.
        if state.members.values().all(|member| member.sleep == Some(Sleep::UntilRung)) {
            state.idle.clear();
        }
        state.is_listening
    }

    fn keep_listening(&self, mut link: Option<Link>) {
        let mut last_tick = Instant::now();
        loop {
            let deadline = Instant::now() + OUTAGE;
            let heard =
                link.as_ref().map(|link| link.call(deadline, |client| notes(client, Some(TICK))));
            // Rings sent while there was no connection are lost, so all must look once it is back.
            let mut is_back = false;
            let heard = heard.and_then(Result::ok).unwrap_or_else(|| {
                link = self.connect(deadline).inspect_err(|_| std::thread::sleep(RETRY_PAUSE)).ok();
                is_back = link.is_some();
                Vec::new()
            });
            let is_tick = last_tick.elapsed() >= TICK;
            if is_tick {
                last_tick = Instant::now();
            }
            // Rung with the state locked, so that whoever wakes finds the connection handed back.
            let mut state = self.state();
            state.deliver(&heard);
            for member in state.members.values_mut() {
                if member.sleep.is_some_and(|sleep| {
                    is_back || (is_tick && sleep == Sleep::Light && link.is_some())
                }) {
                    member.ring(Ring::Now);
                }
            }
            if state.members.values().all(|member| member.sleep.is_none()) {
                state.idle.extend(link);
                state.is_listening = false;
                return;
            }
        }
    }
}

impl State {
    pub fn deliver(&mut self, notes: &[(String, String)]) {
        for (who, ring) in notes.iter().filter_map(|(_, payload)| read_note(payload)) {
            self.members.get_mut(&who).into_iter().for_each(|member| member.ring(ring));
        }
    }
}

impl Member {
    pub fn ring(&mut self, ring: Ring) {
        self.sleep = self.sleep.filter(|_| ring <= Ring::Soon);
        self.doorbell.ring(ring);
    }
}
