//! The seam between the rules and wherever leases are kept.
//!
//! A store hands the core a record, the time and a way to ask who is alive, writes what the core
//! decided, and wakes whom it named. It holds no lease logic of its own. To add one, implement
//! [`Backend`] and [`Session`], and name it in [`open`].

mod file;
mod logs;
#[cfg(feature = "postgres")]
mod postgres;
mod seam;
mod wakeups;

use std::path::Path;
use std::sync::Arc;

pub(crate) use logs::{Archive, LogName, Logs};
pub(crate) use seam::*;
pub(crate) use wakeups::{SOON, Wakeups};

use crate::error::{Error, Result};

/// Opens the store in a folder or at a URL, and touches nothing yet.
pub(crate) fn open(location: &Path) -> Result<Arc<dyn Backend>> {
    let text = location.to_string_lossy();
    // A URL with a slip in it must not become a folder, or each host would have its own store.
    let is_url =
        text.contains("://") || text.starts_with("postgres:") || text.starts_with("postgresql:");
    let may_be_server = !text.starts_with(['/', '.']) && !location.is_absolute();
    if may_be_server && is_url {
        open_url(text.trim())
    } else if may_be_server && is_connection_string(&text) {
        Err(Error::invalid(
            "the store looks like a connection string; write it as postgres://USER@HOST/DATABASE, or start a folder's name with ./",
        ))
    } else if text.is_empty() {
        Err(Error::invalid("the store's path is empty; name a folder"))
    } else {
        Ok(Arc::new(file::FileStore::new(location)?))
    }
}

/// Whether `text` has a setting such as `host=db`, as libpq's or .NET's connection strings do.
fn is_connection_string(text: &str) -> bool {
    const KEYWORDS: [&str; 9] =
        ["host", "hostaddr", "server", "port", "dbname", "database", "service", "user", "password"];
    text.match_indices('=').any(|(at, _)| {
        let word = text[..at].trim_end().rsplit([' ', '\t', '\n', ';', ':', '"', '\'']).next();
        word.is_some_and(|word| KEYWORDS.contains(&&*word.to_lowercase()))
    })
}

/// The URL is never shown, since it may hold a password.
fn open_url(url: &str) -> Result<Arc<dyn Backend>> {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    Err(Error::invalid(match scheme.as_deref() {
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => return Ok(Arc::new(postgres::PostgresStore::new(url)?)),
        #[cfg(not(feature = "postgres"))]
        Some("postgres" | "postgresql") => {
            "this build of tenure cannot use a PostgreSQL store; install it with the cargo feature 'postgres' (--features postgres)"
        }
        _ => {
            "the store looks like a URL, but does not start with postgres://; name a folder, or such a URL with no quotes around it"
        }
    }))
}
