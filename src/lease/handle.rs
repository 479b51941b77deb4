//! The handle on a lease.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::participant::Participant;
use super::store::Store;
use crate::core::{Name, Terms};
use crate::error::Result;
use crate::notice::NoticeKind;
use crate::store::{LockWait, Plan};

/// A named lease in a [`Store`]. Cloning it is cheap, and threads that share one exclude each other
/// just as processes do.
#[derive(Clone)]
pub struct Lease(Arc<Shared>);

struct Shared {
    store: Store,
    name: Name,
    /// Tells this handle's idle participants from those of others.
    number: u64,
}

impl Drop for Shared {
    fn drop(&mut self) {
        while Participant::kept_for(self.number).is_some() {}
    }
}

impl Store {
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
        static HANDLES: AtomicU64 = AtomicU64::new(0);
        let number = HANDLES.fetch_add(1, Ordering::Relaxed);
        Lease(Arc::new(Shared { store: self.clone(), name, number }))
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

    /// The name as the core takes it. It is quoted when displayed.
    pub(crate) fn valid_name(&self) -> &Name {
        &self.0.name
    }

    /// Passes on a decision about this lease.
    pub(crate) fn explain(&self, text: fmt::Arguments<'_>) {
        self.store().tell(NoticeKind::Decision, format_args!("{}: {text}", self.valid_name()));
    }

    pub(crate) fn warn(&self, text: fmt::Arguments<'_>) {
        self.store().tell(NoticeKind::Warning, text);
    }

    pub(super) fn take_participant(&self) -> Participant {
        let idle = Participant::kept_for(self.0.number).filter(Participant::is_ours);
        let store = self.store();
        idle.unwrap_or_else(|| {
            Participant::new(store, self.valid_name(), store.backend.new_token())
        })
    }

    /// Keeps a participant that no record names, for the next request.
    pub(super) fn return_participant(&self, participant: Participant) {
        participant.keep_for(self.0.number);
    }

    /// Lends a participant for work that claims nothing.
    pub(super) fn with_participant<T>(
        &self,
        work: impl FnOnce(&mut Participant) -> Result<T>,
    ) -> Result<T> {
        #[cfg(feature = "tokio")]
        super::blocking::await_releases(self.valid_name(), crate::store::LockWait::Normal);
        let mut participant = self.take_participant();
        let result = work(&mut participant);
        self.return_participant(participant);
        result
    }

    /// Writes down the terms of a call that has not asked for the lease. Unless they must be `lasting`, they
    /// are only for reports and the next call tries again, so a store that is locked or read-only is no error.
    pub(crate) fn keep_terms(&self, terms: &Terms, lasting: bool) -> Result<()> {
        let lock_wait = if lasting { LockWait::Normal } else { LockWait::Interruptible };
        let kept = self.with_participant(|it| {
            it.update(&Plan { lock_wait, ..Plan::default() }, |change| {
                if lasting {
                    change.keep_lasting_terms(terms)
                } else {
                    change.keep_terms(terms)
                }
                Ok(())
            })
        });
        if lasting { kept } else { Ok(()) }
    }

    /// Writes down that work which had failed has been found done, if the store lets it.
    pub(crate) fn note_done(&self, is_scheduled: bool) {
        let plan = Plan { lock_wait: LockWait::Interruptible, ..Plan::default() };
        _ = self.with_participant(|it| {
            it.update(&plan, |change| {
                change.note_done(is_scheduled);
                Ok(())
            })
        });
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("store", self.store()).field("name", &self.name()).finish()
    }
}
