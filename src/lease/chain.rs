//! The claims that the calling thread runs under, which cannot end while it waits.

use std::cell::RefCell;
use std::sync::OnceLock;

use super::Guard;
use crate::core::ClaimRef;
use crate::os::CHAIN_VARIABLE;

/// The most words that are taken from the environment. The innermost are kept.
const MAX_INHERITED: usize = 128;

thread_local! {
    static HELD_HERE: RefCell<Vec<ClaimRef>> = const { RefCell::new(Vec::new()) };
}

/// The words of the chain that this process was started with: claims, and the marks of sweeps' items.
fn inherited() -> &'static [String] {
    static INHERITED: OnceLock<Vec<String>> = OnceLock::new();
    INHERITED.get_or_init(|| {
        let text = std::env::var(CHAIN_VARIABLE).unwrap_or_default();
        let words: Vec<_> = text.split_whitespace().map(String::from).collect();
        words[words.len().saturating_sub(MAX_INHERITED)..].to_vec()
    })
}

/// Those of the jobs that this process is part of, then those of the closures that it is inside.
pub(super) fn current() -> Vec<ClaimRef> {
    inherited()
        .iter()
        .filter_map(|word| ClaimRef::parse(word))
        .chain(ThreadClaims::here())
        .collect()
}

/// A guard's claims, tied to the thread that runs a closure under it.
pub(crate) struct ThreadClaims(usize);

impl ThreadClaims {
    pub fn of(guard: &Guard) -> Self {
        Self::enter(&guard.claim_refs())
    }

    /// All that the calling thread runs under, for another that works on its behalf.
    pub fn here() -> Vec<ClaimRef> {
        HELD_HERE.with_borrow(Vec::clone)
    }

    pub fn enter(claims: &[ClaimRef]) -> Self {
        HELD_HERE.with_borrow_mut(|held| {
            let depth = held.len();
            held.extend_from_slice(claims);
            Self(depth)
        })
    }

    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Ties `guard`'s claims to whichever thread polls `work`, for as long as it does.
    pub async fn during_async<T>(guard: &Guard, work: impl Future<Output = T>) -> T {
        Self::enter_async(&guard.claim_refs(), work).await
    }

    pub async fn enter_async<T>(claims: &[ClaimRef], work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|context| Self::enter(claims).during(|| work.as_mut().poll(context)))
            .await
    }

    /// The value of the chain's environment variable for a job that this thread starts. It begins
    /// with this process's own, which is how an outer supervisor knows to leave that job to this one.
    pub fn for_job(&self) -> String {
        let held: Vec<_> = Self::here().iter().map(ClaimRef::to_string).collect();
        [inherited(), &held].concat().join(" ")
    }
}

impl Drop for ThreadClaims {
    fn drop(&mut self) {
        HELD_HERE.with_borrow_mut(|held| held.truncate(self.0));
    }
}
