//! Handles on a store and on a lease in it.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::{Guard, Request};
use crate::core::{Name, Token};
use crate::error::{Error, Result};
use crate::notice::{Notice, NoticeKind};
use crate::store::{self, Backend, FileStore, Session};
use crate::sys;

/// How many idle sessions a [`Lease`] keeps for its next requests.
const KEPT_SESSIONS: usize = 4;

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
    /// Opens the store in a folder, or with the `postgres` feature at a `postgres://` URL.
    ///
    /// # Errors
    ///
    /// Refuses an empty path, and a URL of a kind that this build cannot use.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        let location = location.as_ref();
        let text = location.to_string_lossy();
        // A URL with a slip in it must not become a folder, or each host would have its own store.
        let is_url = !text.starts_with(['/', '.'])
            && (text.contains("://")
                || text.starts_with("postgres:")
                || text.starts_with("postgresql:"));
        let backend = match () {
            () if is_url => store::open_url(text.trim())?,
            () if text.is_empty() => {
                return Err(Error::invalid("the store's path is empty; name a folder"));
            }
            () => Arc::new(FileStore::new(location)?),
        };
        Ok(Self { backend, observer: None })
    }

    /// Opens the store that the command uses: `TENURE_STORE`, else `/var/lib/tenure` for root and
    /// `~/.local/state/tenure` for anyone else.
    pub fn open_default() -> Result<Self> {
        match std::env::var_os("TENURE_STORE").filter(|location| !location.is_empty()) {
            Some(location) => Self::open(location),
            None => Self::open(store::default_path()?),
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
        names.sort();
        let store = self.clone();
        Ok(names.into_iter().map(move |name| store.lease_named(name)))
    }

    pub(crate) fn lease_named(&self, name: Name) -> Lease {
        Lease(Arc::new(Shared { store: self.clone(), name, idle: Mutex::default() }))
    }

    pub(crate) fn address(&self) -> &OsStr {
        self.backend.address()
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

/// A named lease in a [`Store`]. Cloning it is cheap, and threads that share one exclude each other
/// just as processes do.
#[derive(Clone)]
pub struct Lease(Arc<Shared>);

struct Shared {
    store: Store,
    name: Name,
    idle: Mutex<Vec<Seat>>,
}

/// A session, with who it belongs to.
pub(crate) struct Seat {
    pub session: Box<dyn Session>,
    pub token: Token,
    pub pid: u32,
}

impl Seat {
    /// False in a forked child, which must not act for its parent.
    pub fn is_ours(&self) -> bool {
        self.pid == sys::pid()
    }
}

impl Lease {
    /// The name that the lease was opened by.
    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    /// The store that it is in.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Starts a request, which is for an exclusive hold with no TTL and waits as long as it takes
    /// until told otherwise.
    pub fn request(&self) -> Request {
        Request::new(self.clone())
    }

    /// Waits for the lease. Short for [`Request::acquire`].
    pub fn acquire(&self) -> Result<Guard> {
        self.request().acquire()
    }

    /// Takes the lease if it is free. Short for [`Request::try_acquire`].
    pub fn try_acquire(&self) -> Result<Guard> {
        self.request().try_acquire()
    }

    pub(crate) fn key(&self) -> &Name {
        &self.0.name
    }

    /// Passes on a decision about this lease.
    pub(crate) fn explain(&self, text: fmt::Arguments<'_>) {
        self.store().tell(NoticeKind::Decision, format_args!("{}: {text}", self.key()));
    }

    pub(crate) fn warn(&self, text: fmt::Arguments<'_>) {
        self.store().tell(NoticeKind::Warning, text);
    }

    pub(crate) fn new_seat(&self, token: Token) -> Seat {
        let session = Arc::clone(&self.store().backend).session(self.key().clone(), token);
        Seat { session, token, pid: sys::pid() }
    }

    pub(crate) fn take_seat(&self) -> Seat {
        let idle = sys::lock(&self.0.idle).pop();
        idle.filter(Seat::is_ours)
            .unwrap_or_else(|| self.new_seat(self.store().backend.new_token()))
    }

    /// Keeps a seat that no record names, for the next request.
    pub(crate) fn return_seat(&self, mut seat: Seat) {
        self.report_repair(&mut seat);
        if seat.session.is_reusable() {
            let mut idle = sys::lock(&self.0.idle);
            if idle.len() < KEPT_SESSIONS {
                idle.push(seat);
            }
        }
    }

    pub(crate) fn report_repair(&self, seat: &mut Seat) {
        if let Some(fault) = seat.session.take_repair() {
            self.warn(format_args!(
                "the record of {} was damaged and has been started afresh: {fault}",
                self.key()
            ));
        }
    }

    /// Lends `guard`'s session if there is one, which saves opening another.
    pub(crate) fn look<T>(
        &self,
        guard: Option<&Guard>,
        work: impl FnOnce(&mut dyn Session) -> Result<T>,
    ) -> Result<T> {
        match guard {
            Some(guard) => work(guard.held().main.session()?),
            None => self.visit(work),
        }
    }

    /// Lends a session for work that claims nothing.
    pub(crate) fn visit<T>(&self, work: impl FnOnce(&mut dyn Session) -> Result<T>) -> Result<T> {
        let mut seat = self.take_seat();
        let result = work(&mut *seat.session);
        self.return_seat(seat);
        result
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("store", self.store()).field("name", &self.name()).finish()
    }
}
