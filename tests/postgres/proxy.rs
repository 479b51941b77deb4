//! A loopback proxy to a test's own server, which can cut its clients off or lose a message.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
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
    fault: Arc<Mutex<Option<Fault>>>,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), fault: Arc::default() };
        let fault = Arc::clone(&proxy.fault);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if matches!(*fault.lock().unwrap(), Some(Fault::RefuseUntil(end)) if Instant::now() < end)
                {
                    continue;
                }
                let upstream = TcpStream::connect(("127.0.0.1", server)).unwrap();
                let doomed = Arc::new(AtomicBool::new(false));
                for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                    let (from, to, fault, doomed) = (
                        from.try_clone().unwrap(),
                        to.try_clone().unwrap(),
                        Arc::clone(&fault),
                        Arc::clone(&doomed),
                    );
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || pump(from, to, &fault, &doomed));
                }
            }
        });
        proxy
    }

    pub fn set(&self, fault: Option<Fault>) {
        *self.fault.lock().unwrap() = fault;
    }

    /// A fault that strikes once is gone afterwards.
    pub fn fault(&self) -> Option<Fault> {
        *self.fault.lock().unwrap()
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, fault: &Mutex<Option<Fault>>, doomed: &AtomicBool) {
    let mut buffer = [0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && !doomed.load(Ordering::SeqCst)
    {
        let bytes = &buffer[..length];
        let is_commit = bytes.starts_with(b"Q") && bytes.ends_with(b"COMMIT\0");
        let mut fault = fault.lock().unwrap();
        match &mut *fault {
            Some(Fault::Silence) => continue,
            Some(Fault::LoseReply(spared @ 1..) | Fault::LoseCommit(spared @ 1..)) if is_commit => {
                *spared -= 1
            }
            Some(Fault::RefuseUntil(_)) => {}
            Some(Fault::LoseReplyThenRefuse(outage)) if is_commit => {
                *fault = Some(Fault::RefuseUntil(Instant::now() + *outage));
                doomed.store(true, Ordering::SeqCst);
            }
            Some(_) if is_commit => match fault.take() {
                Some(Fault::LoseReply(_)) => doomed.store(true, Ordering::SeqCst),
                _ => break,
            },
            _ => {}
        }
        drop(fault);
        if to.write_all(bytes).is_err() {
            break;
        }
    }
    if *fault.lock().unwrap() != Some(Fault::Silence) {
        _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
