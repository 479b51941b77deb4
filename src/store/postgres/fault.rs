//! Why a call to the server failed, and whether to try again.

use std::error::Error as _;

use tokio_postgres::error::SqlState;

use super::address::Address;
use super::tls;
use crate::error::{Error, ErrorKind};

pub(super) enum Fault {
    /// Another try may work.
    Passing(String),
    /// The server is up, and has no connection to spare just now.
    Full(String),
    /// The server has said no.
    Refused(String),
    /// The store has never been used, and the caller only looks.
    NoTables,
    /// An error of our own, to be passed on as it is.
    Ours(Error),
}

impl Fault {
    pub fn silence() -> Self {
        Self::Passing("the server does not answer".into())
    }

    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::NoTables | Self::Ours(_))
    }

    pub fn into_error(self, address: &Address) -> Error {
        let store = &address.shown;
        let message = match self {
            Self::Ours(error) => return error,
            Self::NoTables => format!("the store {store} has no tables"),
            Self::Passing(cause) => {
                format!("cannot reach the store {store}: {cause}; check the server and the URL")
            }
            Self::Full(cause) | Self::Refused(cause) => {
                format!("cannot use the store {store}: {cause}")
            }
        };
        Error::new(ErrorKind::Io, message)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(report) = error.as_db_error() {
            // Only the message, because the detail may quote a row and so a value.
            let (code, message) = (report.code(), report.message().to_owned());
            // Connection faults, a transaction that was left idle, rollbacks and shutdowns.
            let is_passing =
                ["08", "25P03", "40", "57"].iter().any(|class| code.code().starts_with(class));
            return match *code {
                SqlState::TOO_MANY_CONNECTIONS => Self::Full(message),
                // A standby may be about to become the primary.
                SqlState::READ_ONLY_SQL_TRANSACTION => {
                    Self::Passing("the server is read-only, as a standby is".into())
                }
                // These are PgBouncer's words, which it gives no codes of their own.
                _ if message.contains("max_client_conn") => Self::Full(message),
                _ if message.ends_with("authentication failed")
                    || message.starts_with("no such ") =>
                {
                    Self::Refused(message)
                }
                _ if message.starts_with("unsupported startup parameter") => {
                    Self::Refused(format!(
                        "{message}; a pooler takes no options or PGOPTIONS, so name a schema with schema=SCHEMA"
                    ))
                }
                SqlState::LOCK_NOT_AVAILABLE => Self::Passing(message),
                _ if is_passing => Self::Passing(message),
                _ => Self::Refused(message),
            };
        }
        let message =
            error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
        match cause.map(|cause| cause.get_ref().and_then(|inner| inner.downcast_ref())) {
            Some(Some(refusal)) => Self::Refused(format!("{message}; {}", tls::remedy(refusal))),
            Some(None) => Self::Passing(message),
            None if error.is_closed() => Self::Passing(message),
            None => Self::Refused(message),
        }
    }
}
