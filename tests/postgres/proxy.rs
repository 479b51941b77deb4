//! A loopback proxy to a test's own server, which can add delay, cut its clients off or lose a message.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Everything is swallowed, and no connection closes.
    Silence,
    /// After this many commits, the next reaches the server and its reply is lost.
    LoseReply(usize),
    /// After this many commits, the next is lost on its way.
    LoseCommit(usize),
    /// The next commit's reply is lost, and then no connection is taken for this long.
    LoseReplyThenRefuse(Duration),
    RefuseUntil(Instant),
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    round_trips: usize,
}

/// One client's connection.
struct Link {
    state: Arc<Mutex<State>>,
    /// The delay in each direction.
    delay: Duration,
    /// The next message is lost, and the connection with it.
    is_doomed: AtomicBool,
    /// The client has heard from the server since its last statement.
    is_answered: AtomicBool,
}

impl Proxy {
    /// Adds `round_trip` to each exchange with the server at the port `server`.
    pub fn to(server: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = Arc::clone(&proxy.state);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let fault = state.lock().unwrap().fault;
                if matches!(fault, Some(Fault::RefuseUntil(end)) if Instant::now() < end) {
                    continue;
                }
                let Ok(upstream) = TcpStream::connect(("127.0.0.1", server)) else { continue };
                let link = Arc::new(Link {
                    state: Arc::clone(&state),
                    delay: round_trip / 2,
                    is_doomed: false.into(),
                    is_answered: false.into(),
                });
                let (client, upstream) = (Arc::new(client), Arc::new(upstream));
                Arc::clone(&link).carry(Arc::clone(&client), Arc::clone(&upstream), true);
                link.carry(upstream, client, false);
            }
        });
        proxy
    }

    pub fn set(&self, fault: Option<Fault>) {
        self.state.lock().unwrap().fault = fault;
    }

    /// A fault that strikes once is gone afterwards.
    pub fn fault(&self) -> Option<Fault> {
        self.state.lock().unwrap().fault
    }

    /// How often since the last call a client that had logged in has sent statements and waited for
    /// the answer. Heartbeats do not count, since nothing waits for them.
    pub fn take_round_trips(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().round_trips)
    }
}

impl Link {
    /// Passes on what arrives at `from`, in one thread that reads and one that waits and writes.
    fn carry(self: Arc<Self>, from: Arc<TcpStream>, to: Arc<TcpStream>, is_request: bool) {
        _ = to.set_nodelay(true);
        let (sender, in_flight) = mpsc::channel();
        let link = Arc::clone(&self);
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = (&*from).read(&mut buffer) {
                match link.passes(&buffer[..length], is_request) {
                    Some(true) => _ = sender.send((Instant::now(), buffer[..length].to_vec())),
                    Some(false) => {}
                    None => break,
                }
            }
        });
        std::thread::spawn(move || {
            for (sent, bytes) in in_flight {
                std::thread::sleep(self.delay.saturating_sub(sent.elapsed()));
                self.is_answered.fetch_or(!is_request, SeqCst);
                _ = (&*to).write_all(&bytes);
            }
            if self.state.lock().unwrap().fault != Some(Fault::Silence) {
                _ = to.shutdown(Shutdown::Both);
            }
        });
    }

    /// Whether a message goes through, or `None` if the connection ends here.
    fn passes(&self, bytes: &[u8], is_request: bool) -> Option<bool> {
        if self.is_doomed.load(SeqCst) {
            return None;
        }
        let is_statement = is_request && b"PQ".contains(&bytes[0]);
        let text = String::from_utf8_lossy(bytes);
        let has = |part| is_statement && text.contains(part);
        let State { fault, round_trips } = &mut *self.state.lock().unwrap();
        if has("BEGIN") && !has("WITH beat") && self.is_answered.swap(false, SeqCst) {
            *round_trips += 1;
        }
        match fault {
            Some(Fault::Silence) => return Some(false),
            _ if !has("WITH locked") => {}
            None | Some(Fault::RefuseUntil(_)) => {}
            Some(Fault::LoseReply(spared @ 1..) | Fault::LoseCommit(spared @ 1..)) => *spared -= 1,
            Some(Fault::LoseCommit(_)) => return fault.take().and(None),
            Some(Fault::LoseReply(_)) => self.is_doomed.store(fault.take().is_some(), SeqCst),
            Some(Fault::LoseReplyThenRefuse(outage)) => {
                *fault = Some(Fault::RefuseUntil(Instant::now() + *outage));
                self.is_doomed.store(true, SeqCst);
            }
        }
        Some(true)
    }
}
