//! The claims that the calling thread runs under, which cannot end while it waits.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use super::Guard;
use crate::core::Link;
use crate::store::CHAIN_VARIABLE;

/// The most words that are taken from the environment. The innermost are kept.
const MAX_INHERITED: usize = 128;

thread_local! {
    /// The outermost [`Pinned`] frees it. A destructor would be registered at every start.
    static PINNED: RefCell<ManuallyDrop<Vec<Link>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// The words of the chain that this process was started with: links, and the marks of sweeps' items.
fn inherited() -> &'static [String] {
    static INHERITED: OnceLock<Vec<String>> = OnceLock::new();
    INHERITED.get_or_init(|| {
        let text = std::env::var(CHAIN_VARIABLE).unwrap_or_default();
        let words: Vec<_> = text.split_whitespace().map(String::from).collect();
        words[words.len().saturating_sub(MAX_INHERITED)..].to_vec()
    })
}

/// Those of the jobs that this process is part of, then those of the closures that it is inside.
pub(super) fn current() -> Vec<Link> {
    let pinned = PINNED.with_borrow(|pinned| pinned.to_vec());
    inherited().iter().filter_map(|word| Link::parse(word)).chain(pinned).collect()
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

    /// The value of the chain's environment variable for a job that this thread starts. It begins
    /// with this process's own, which is how an outer supervisor knows to leave that job to this one.
    pub fn for_job(&self) -> String {
        let pinned: Vec<_> =
            PINNED.with_borrow(|pinned| pinned.iter().map(Link::to_string).collect());
        [inherited(), &pinned].concat().join(" ")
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
