//! The handle on a store.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::error::Result;
use crate::notice::{Notice, NoticeKind};
use crate::os;
use crate::store::{self, Backend};

type Observer = dyn Fn(Notice<'_>) + Send + Sync;

/// A place where leases are kept. Cloning it is cheap.
///
/// Opening a store touches nothing: it is created when a lease is first asked for.
#[derive(Clone)]
pub struct Store {
    pub(super) backend: Arc<dyn Backend>,
    observer: Option<Arc<Observer>>,
}

impl Store {
    /// Opens the store in a folder, or with the `postgres` feature at a `postgres://` URL.
    ///
    /// # Errors
    ///
    /// Refuses an empty path, and a URL of a kind that this build cannot use.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { backend: store::open(location.as_ref())?, observer: None })
    }

    /// Opens the store that the command uses: `TENURE_STORE`, else `/var/lib/tenure` for root and
    /// `~/.local/state/tenure` for anyone else. On Windows it is `%LOCALAPPDATA%\tenure`.
    pub fn open_default() -> Result<Self> {
        match std::env::var_os("TENURE_STORE").filter(|location| !location.is_empty()) {
            Some(location) => Self::open(location),
            None => Self::open(os::default_store()?),
        }
    }

    /// Has `observer` called with each [`Notice`] about leases taken from the returned handle.
    /// Without one, the library says nothing.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// let store = store.observe(|notice| {
    ///     if notice.kind() >= tenure::NoticeKind::Waiting {
    ///         eprintln!("{notice}");
    ///     }
    /// });
    /// store.lease("index")?.acquire()?.release()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn observe(self, observer: impl Fn(Notice<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// The store's folder, or its URL without any password.
    pub fn location(&self) -> String {
        self.backend.location()
    }

    pub(crate) fn address(&self) -> &OsStr {
        self.backend.address()
    }

    /// Fails if a caller could not see `what`, which is on this machine. `instead` says what would work.
    pub(crate) fn admit_local(&self, what: &str, instead: &str) -> Result<()> {
        self.backend.admit_local(what, instead)
    }

    pub(crate) fn heartbeat_fault(&self) -> Option<String> {
        self.backend.heartbeat_fault()
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.observer.is_some()
    }

    pub(crate) fn tell(&self, kind: NoticeKind, text: fmt::Arguments<'_>) {
        if let Some(observer) = &self.observer {
            observer(Notice { kind, text });
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
