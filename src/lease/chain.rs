//! The claims that the calling thread runs under, which cannot end while it waits.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use super::Guard;
use crate::core::Link;
use crate::store::CHAIN_VARIABLE;

/// The most claims that are taken from the environment. The innermost are kept.
const MAX_INHERITED: usize = 128;

thread_local! {
    /// The outermost [`Pinned`] frees it. A destructor would be registered at every start.
    static PINNED: RefCell<ManuallyDrop<Vec<Link>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Those of the jobs that this process is part of, then those of the closures that it is inside.
pub(super) fn current() -> Vec<Link> {
    static INHERITED: OnceLock<Vec<Link>> = OnceLock::new();
    let inherited = INHERITED.get_or_init(|| {
        let text = std::env::var(CHAIN_VARIABLE).unwrap_or_default();
        text.rsplit(' ').take(MAX_INHERITED).filter_map(Link::parse).collect()
    });
    let pinned = PINNED.with_borrow(|pinned| pinned.to_vec());
    inherited.iter().rev().cloned().chain(pinned).collect()
}

/// A guard's claims, tied to the thread that runs a closure under it.
pub(crate) struct Pinned(usize);

impl Pinned {
    pub fn to_thread(guard: &Guard) -> Self {
        PINNED.with_borrow_mut(|pinned| {
            let depth = pinned.len();
            pinned.extend(guard.links());
            Self(depth)
        })
    }

    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    /// The value of the chain's environment variable for a job that this thread starts.
    pub fn for_job(&self) -> String {
        current().iter().map(Link::to_string).collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        PINNED.with_borrow_mut(|pinned| {
            pinned.truncate(self.0);
            pinned.shrink_to_fit();
        });
    }
}
