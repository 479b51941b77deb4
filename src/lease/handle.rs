//! The handle on a lease.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::chain;
use super::detached::Detached;
use super::guard::Guard;
use super::participant::Participant;
use super::reader::Reader;
use super::request::Request;
use super::store::Store;
use crate::core::{Change, Claimant, Holder, Name, Outcome};
use crate::error::Result;
use crate::notice::NoticeKind;
use crate::os;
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

impl Lease {
    pub(super) fn new(store: Store, name: Name) -> Self {
        static HANDLES: AtomicU64 = AtomicU64::new(0);
        let number = HANDLES.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Shared { store, name, number }))
    }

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

    /// Waits for the lease. Short for [`Request::acquire_async`].
    #[cfg(feature = "tokio")]
    pub async fn acquire_async(&self) -> Result<Guard> {
        self.request().acquire_async().await
    }

    /// The claim that has this id: a detached one, or to renew it, that of a job or a guard.
    pub fn detached(&self, id: &str) -> Result<Detached> {
        Detached::new(self, id)
    }

    /// The claim on this lease of a job that this process is part of.
    pub fn enclosing_claim(&self) -> Option<Detached> {
        let link = chain::current().into_iter().rfind(|link| link.name == *self.valid_name())?;
        self.detached(&link.id.to_string()).ok()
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

    pub(crate) fn read<T>(&self, work: impl FnOnce(&mut Reader<'_>) -> Result<T>) -> Result<T> {
        self.with_participant(|it| {
            work(&mut Reader { session: &mut *it.session, name: self.valid_name() })
        })
    }

    /// Ends the claim of a job that is gone, and whose supervisor has died. Failing that, it ends at its timeout.
    pub(crate) fn report_crash(&self, holder: &Holder) {
        let mut participant =
            Participant::new(self.store(), self.valid_name(), holder.token().unwrap_or_default());
        _ = participant.update(&Plan::default(), |change| {
            Ok(change.release(Claimant::Own(holder), Outcome::Crashed.into(), None, os::boot()))
        });
    }

    /// Applies an operation of the core for a caller that has no claim.
    pub(crate) fn update<T>(&self, mut operation: impl FnMut(&mut Change<'_>) -> T) -> Result<T> {
        self.with_participant(|it| it.update(&Plan::default(), |change| Ok(operation(change))))
    }

    /// The same for what only reports need, and the next call would write again. So a store that is locked or
    /// read-only is no error.
    pub(crate) fn note(&self, operation: impl Fn(&mut Change<'_>)) {
        let plan = Plan { lock_wait: LockWait::Interruptible, ..Plan::default() };
        _ = self.with_participant(|it| {
            it.update(&plan, |change| {
                operation(change);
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
