//! What a process's users of one store share: a connection, opened whenever it is needed.
//!
//! One is enough, because every statement is a transaction by itself and none waits for a lease's row.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout, timeout_at};
use tokio_postgres::Notification;
use uuid::Uuid;

use super::address::Address;
use super::changes::Listener;
use super::connection::{Connection, wait_for};
use super::fault::Fault;
use super::participants::Participants;
use super::pulse::LATENESS;
use super::schema::{self, Welcome, key_of};
use super::statements::{CHANGES, Statement};
use crate::core::Token;
use crate::error::Result;
use crate::os;

/// How long a host has to take a connection, unless the URL says, and how long a process keeps
/// trying a store that it has never reached.
const CONNECT_TIME: Duration = Duration::from_secs(4);

/// The bounds of the pause between tries.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How many statements may be on their way at once, besides a heartbeat. More would only wait at the server,
/// where that counts against their time.
const MOST_IN_FLIGHT: usize = 32;
/// How long a connection that is not to be kept stays open for a further statement.
const LINGER: Duration = Duration::from_millis(50);

pub(super) struct Client {
    pub address: Arc<Address>,
    /// The first half of each of its tokens, which tells others whom to wake.
    pub key: u64,
    /// Has the background task look at the participants and the connection again.
    pub wake: Arc<Notify>,
    /// Why the last heartbeat failed, if it did.
    pub heartbeat_fault: Mutex<Option<String>>,
    pid: u32,
    /// When it last failed to reach the server.
    last_outage: Mutex<Option<Instant>>,
    participants: Mutex<Participants>,
    in_flight: Semaphore,
    /// Locked while a connection is being opened.
    slot: tokio::sync::Mutex<Option<Open>>,
    /// What the latest connection was told.
    welcome: Mutex<Option<Welcome>>,
    /// The host to try first.
    host: AtomicUsize,
    /// Present if it serves a watch, and no participants.
    pub listener: Option<Listener>,
}

struct Open {
    connection: Arc<Connection>,
    last_used: Instant,
}

/// A random part of `most`, so that those who failed together do not try again together.
pub(super) fn jitter(most: Duration) -> Duration {
    most.mul_f64(f64::from(Uuid::new_v4().as_bytes()[0]) / 255.0)
}

impl Client {
    pub fn new(address: Arc<Address>, listener: Option<Listener>) -> Arc<Self> {
        Arc::new(Self {
            address,
            key: key_of(Uuid::new_v4()),
            wake: Arc::default(),
            heartbeat_fault: None.into(),
            pid: os::pid(),
            last_outage: None.into(),
            participants: Mutex::default(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
            slot: None.into(),
            welcome: None.into(),
            host: 0.into(),
            listener,
        })
    }

    pub fn is_ours(&self) -> bool {
        self.pid == os::pid()
    }

    pub fn new_token(&self) -> Token {
        Uuid::from_u64_pair(self.key, Uuid::new_v4().as_u64_pair().1)
    }

    pub fn participants(&self) -> MutexGuard<'_, Participants> {
        os::lock(&self.participants)
    }

    pub fn welcome(&self) -> Option<Welcome> {
        *os::lock(&self.welcome)
    }

    /// Whether it could not reach the server a moment ago, so that others may have yet to.
    pub fn is_just_back(&self) -> bool {
        os::lock(&self.last_outage).is_some_and(|time| time.elapsed() < LATENESS)
    }

    /// When a call that begins now gives up on an outage.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.address.timeout.get()
    }

    /// [`Client::ask_until`] the usual deadline.
    pub fn ask<T: Send + 'static>(self: &Arc<Self>, statement: Statement<T>) -> Result<T> {
        self.ask_until(self.deadline(), statement)
    }

    /// Sends a statement until it is answered or refused, or the deadline passes.
    pub fn ask_until<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        statement: Statement<T>,
    ) -> Result<T> {
        self.send(deadline, statement)?.map_err(|fault| fault.into_error(&self.address))
    }

    /// [`Client::ask_until`] for a statement that creates no tables. Where there are none, it has no answer.
    pub fn look<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        mut statement: Statement<T>,
    ) -> Result<Option<T>> {
        statement.sets_up = false;
        match self.send(deadline, statement)? {
            Err(Fault::NoTables) => Ok(None),
            answer => answer.map(Some).map_err(|fault| fault.into_error(&self.address)),
        }
    }

    /// [`Client::look`] until the usual deadline, for what is empty in a store that has never been used.
    pub fn read<T: Default + Send + 'static>(
        self: &Arc<Self>,
        statement: Statement<T>,
    ) -> Result<T> {
        self.look(self.deadline(), statement).map(Option::unwrap_or_default)
    }

    fn send<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        statement: Statement<T>,
    ) -> Result<Result<T, Fault>> {
        let (client, statement) = (Arc::clone(self), Arc::new(statement));
        wait_for(async move {
            // A connection may die in silence, so a try gets little time at first, and more later
            // in case the server is only slow.
            let mut limit = client.address.timeout.try_time() / 2;
            let attempt = || {
                limit = limit.saturating_mul(2).min(client.address.timeout.get());
                let (client, statement) = (&client, &statement);
                async move {
                    let _permit = client.in_flight.acquire().await;
                    client.try_once(statement, limit).await
                }
            };
            Ok(client.persist(deadline, attempt).await)
        })
    }

    /// Repeats `attempt` through an outage.
    async fn persist<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        deadline: Instant,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Fault> {
        let (mut last_seen, mut pause, mut last) =
            (Instant::now(), SHORTEST_PAUSE, Fault::silence());
        let mut is_retry = false;
        loop {
            last = match timeout_at(deadline.into(), attempt()).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(fault)) => fault,
                Err(_) => return Err(last),
            };
            if matches!(last, Fault::Full(_)) {
                last_seen = Instant::now();
            }
            // A store that has never answered is more likely misspelt than failing over.
            let is_unknown = std::mem::replace(&mut is_retry, true)
                && self.welcome().is_none()
                && last_seen.elapsed() >= CONNECT_TIME;
            if last.is_final() || is_unknown {
                return Err(last);
            }
            _ = timeout_at(deadline.into(), sleep(jitter(pause))).await;
            pause = (pause * 2).min(LONGEST_PAUSE).min(self.address.timeout.interval() / 2);
        }
    }

    /// Sends a statement once, and gives the server `limit` to answer.
    pub async fn try_once<T: Send + 'static>(
        self: &Arc<Self>,
        statement: &Arc<Statement<T>>,
        limit: Duration,
    ) -> Result<T, Fault> {
        let answer = self.exchange(statement, limit).await;
        if matches!(answer, Err(Fault::Passing(_))) {
            *os::lock(&self.last_outage) = Some(Instant::now());
        }
        answer
    }

    async fn exchange<T: Send + 'static>(
        self: &Arc<Self>,
        statement: &Arc<Statement<T>>,
        limit: Duration,
    ) -> Result<T, Fault> {
        let mut slot = self.slot.lock().await;
        let connection = match slot.as_ref().filter(|open| !open.connection.driver.is_closed()) {
            Some(open) => Arc::clone(&open.connection),
            None => {
                let early = Some(statement).filter(|statement| statement.is_read_only);
                let (connection, answer) = self.connect(early).await?;
                let connection = Arc::new(connection);
                *slot = Some(Open { connection: connection.clone(), last_used: Instant::now() });

                if let Some(answer) = answer {
                    self.wake.notify_one();
                    return Ok(answer);
                }
                connection
            }
        };
        drop(slot);
        let answer = timeout(limit, statement.run(&connection.driver, &self.address)).await;
        let answer = answer.unwrap_or_else(|_| Err(Fault::silence()));
        // If the slot is locked, this connection is being replaced already.
        if let Ok(mut slot) = self.slot.try_lock()
            && let Some(open) =
                slot.as_mut().filter(|open| Arc::ptr_eq(&open.connection, &connection))
        {
            open.last_used = Instant::now();
            if answer.as_ref().is_err_and(|fault| !fault.is_final()) {
                *slot = None;
                self.hear(None);
            }
        }
        self.wake.notify_one();
        answer
    }

    /// Takes in a notification, or with `None` the loss of the connection.
    fn hear(&self, note: Option<Notification>) {
        match (&self.listener, note) {
            (Some(listener), note) => listener.hear(note),
            (None, Some(note)) => self.participants().deliver(note.payload()),
            (None, None) => {}
        }
    }

    /// Connects to the first host that is the primary. An `early` statement travels with the
    /// greeting, which saves a round trip, and its answer is returned if it had one.
    async fn connect<T: Send + 'static>(
        self: &Arc<Self>,
        early: Option<&Arc<Statement<T>>>,
    ) -> Result<(Connection, Option<T>), Fault> {
        let (servers, mut worst) = (&self.address.servers, None::<Fault>);
        let sets_up = early.is_none_or(|statement| statement.sets_up);
        for _ in servers {
            // Moved on beforehand, so that a try which is cut short does not meet this host again.
            let host = self.host.fetch_add(1, Relaxed) % servers.len();
            let attempt = async {
                let client = Arc::downgrade(self);
                let hear = move |note| {
                    if let Some(client) = client.upgrade() {
                        client.hear(note)
                    }
                };
                let connection = Connection::open(&servers[host], hear).await?;
                let (driver, early, address) =
                    (Arc::clone(&connection.driver), early.cloned(), Arc::clone(&self.address));
                let answer = tokio::spawn(async move { early?.run(&driver, &address).await.ok() });
                let is_first = self.welcome().is_none();
                let welcome =
                    schema::greet(&connection.driver, &self.address, is_first, sets_up).await?;
                *os::lock(&self.welcome) = Some(welcome);
                if welcome.is_own_session {
                    let channel = if self.listener.is_some() {
                        CHANGES.into()
                    } else {
                        schema::channel(self.key)
                    };
                    // One poll queues it, ahead of any later statement. Nothing need wait for its answer.
                    _ = connection
                        .driver
                        .batch_execute(&format!("LISTEN {channel}"))
                        .now_or_never();
                }
                let answer = answer.await.ok().flatten();
                Ok((connection, if welcome.was_set_up { None } else { answer }))
            };
            let limit = servers[host].config.get_connect_timeout().unwrap_or(&CONNECT_TIME);
            match timeout(*limit, attempt).await.unwrap_or_else(|_| Err(Fault::silence())) {
                Ok(connected) => {
                    self.host.store(host, Relaxed);
                    return Ok(connected);
                }
                // What a server has said tells more than the silence of another.
                Err(fault) => {
                    worst = worst.filter(|said| !matches!(said, Fault::Passing(_))).or(Some(fault))
                }
            }
        }
        Err(worst.unwrap_or_else(Fault::silence))
    }

    /// Closes the connection if it is idle, and otherwise returns when to try again.
    pub fn close_when_idle(&self) -> Option<Instant> {
        let Ok(mut slot) = self.slot.try_lock() else { return Some(Instant::now() + LINGER) };
        let open = slot.as_ref().filter(|open| Arc::strong_count(&open.connection) == 1)?;
        let due = open.last_used + LINGER;
        if Instant::now() < due {
            return Some(due);
        }
        *slot = None;
        None
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.wake.notify_one();
    }
}
