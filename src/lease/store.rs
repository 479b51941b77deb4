//! The handle on a store.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::handle::Lease;
use crate::core::Name;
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
    pub(crate) backend: Arc<dyn Backend>,
    observer: Option<Arc<Observer>>,
}

impl Store {
    /// Opens the store in a folder, or with the `postgres` feature at a `postgres://` URL. One that
    /// cannot be used gives its error at first use.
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

    /// A handle on the lease called `name`. Keep it if you use the lease often: it keeps files open.
    ///
    /// # Errors
    ///
    /// A name is 1 to 200 bytes of text without control characters.
    pub fn lease(&self, name: &str) -> Result<Lease> {
        Ok(self.lease_named(Name::new(name)?))
    }

    /// Every lease that the store has a record of, in order of name.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// for lease in store.leases()? {
    ///     println!("{} is {}", lease.name(), lease.status()?.state.as_str());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn leases(&self) -> Result<impl Iterator<Item = Lease> + use<>> {
        let mut names = self.backend.names()?;
        names.sort_unstable();
        let store = self.clone();
        Ok(names.into_iter().map(move |name| store.lease_named(name)))
    }

    pub(crate) fn lease_named(&self, name: Name) -> Lease {
        Lease::new(self.clone(), name)
    }

    /// Removes each lease that has been idle for `older_than`, with its history and logs, and
    /// returns their names. It keeps a lease that has a value, a schedule, a key, unfinished work,
    /// a disable or a crash that its failure hook has yet to hear of. Later fences still rise.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let store = tenure::Store::open(folder.path())?;
    /// store.lease("index")?.acquire()?.release()?;
    /// assert_eq!(store.prune(std::time::Duration::ZERO)?, ["index"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It goes on past a lease that it cannot read or remove, and then gives the first such error.
    pub fn prune(&self, older_than: Duration) -> Result<Vec<String>> {
        let prune = |lease: Lease| {
            lease.prune(older_than).map(|is_gone| is_gone.then(|| lease.name().to_owned()))
        };
        let results: Vec<_> = self.leases()?.map(prune).filter_map(Result::transpose).collect();
        results.into_iter().collect()
    }

    /// The store's folder, or its URL without any password.
    pub fn location(&self) -> String {
        self.backend.location()
    }

    /// What `TENURE_STORE` must be for another process to use it. It may hold a password.
    #[doc(hidden)]
    pub fn address(&self) -> &OsStr {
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
