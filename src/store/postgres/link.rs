//! One connection, on a thread of its own.
//!
//! The `postgres` client blocks with no time limit, and cannot be called from inside an async
//! runtime. With a thread between, a caller gives up at its deadline and leaves the thread behind.

use std::error::Error as _;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;

use postgres::Client;
use postgres::error::SqlState;
use uuid::Uuid;

use crate::error::Error;

/// Why a call to the server failed.
pub(super) enum Fault {
    /// Another try may work.
    Passing(String),
    /// The server has said no.
    Refused(String),
    /// The caller's own error, to be passed on as it is.
    Ours(Error),
}

impl Fault {
    pub fn silence() -> Self {
        Self::Passing("the server does not answer".into())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl From<postgres::Error> for Fault {
    fn from(error: postgres::Error) -> Self {
        if let Some(report) = error.as_db_error() {
            // Only the message, because the detail may quote a row and so a value.
            let (code, message) = (report.code(), report.message().to_owned());
            let passing = [
                SqlState::TOO_MANY_CONNECTIONS,
                SqlState::LOCK_NOT_AVAILABLE,
                SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            ];
            // The classes of connection faults, rollbacks and shutdowns.
            let is_passing = passing.contains(code)
                || ["08", "40", "57"].iter().any(|class| code.code().starts_with(class));
            return if is_passing { Self::Passing(message) } else { Self::Refused(message) };
        }
        let message =
            error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        match error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>()) {
            Some(cause) if cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                Self::Refused(format!(
                    "{message}; name its CA with ?sslrootcert=FILE, and connect by the name in its certificate"
                ))
            }
            Some(_) => Self::Passing(message),
            None if error.is_closed() => Self::Passing(message),
            None => Self::Refused(message),
        }
    }
}

type Call = Box<dyn FnOnce(&mut Client) + Send>;

/// Dropping it closes the connection once any call in progress returns.
pub(super) struct Link {
    calls: Sender<Call>,
    pub id: Uuid,
    /// How many commits have been sent over it.
    pub commits: i64,
}

fn answer<T>(answers: &mpsc::Receiver<Result<T, Fault>>, deadline: Instant) -> Result<T, Fault> {
    let answer = answers.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    answer.unwrap_or_else(|_| Err(Fault::silence()))
}

impl Link {
    pub fn open(
        deadline: Instant,
        connect: impl FnOnce() -> Result<Client, Fault> + Send + 'static,
    ) -> Result<Self, Fault> {
        let ((calls, queue), (report, connected)) = (mpsc::channel::<Call>(), mpsc::channel());
        spawn(move || match connect() {
            Ok(mut client) => {
                _ = report.send(Ok(()));
                queue.iter().for_each(|call| call(&mut client));
            }
            Err(fault) => _ = report.send(Err(fault)),
        })?;
        answer(&connected, deadline).map(|()| Self { calls, id: Uuid::new_v4(), commits: 0 })
    }

    /// After a fault the connection's state is unknown, and the link must be dropped.
    pub fn call<T: Send + 'static>(
        &self,
        deadline: Instant,
        call: impl FnOnce(&mut Client) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (report, answers) = mpsc::channel();
        _ = self.calls.send(Box::new(move |client| _ = report.send(call(client))));
        answer(&answers, deadline)
    }
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let spawned = std::thread::Builder::new().name("tenure-postgres".into()).spawn(work);
    spawned.map(drop).map_err(|cause| Error::os("start a thread for the store", cause))
}
