//! Mutexes.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks even after a panic elsewhere, since a lease must still be released while unwinding.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
