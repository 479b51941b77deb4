//! The error of a refresh by a closure.

use std::fmt::{self, Debug, Display};

use crate::error::Error;

/// Why a refresh gave no value. Its `Debug` and `Display` forms never show one.
///
/// As with a [`RunError`](crate::RunError), `?` keeps only the message of the closure's error, and
/// [`RefreshError::flatten`] keeps its causes too.
pub enum RefreshError<T, E> {
    /// The lease could not be taken, or the stored value cannot be read.
    Lease(Error),
    /// The closure's own error. The stored value is as it was.
    Work(E),
    /// The closure made a value that could not be saved. The error says where a copy is kept.
    Unsaved {
        /// The new value, which may hold the only token that still works.
        value: T,
        /// Why it was not saved.
        error: Error,
    },
}

impl<T, E> RefreshError<T, E> {
    /// As [`RunError::flatten`](crate::RunError::flatten). An unsaved value is dropped.
    pub fn flatten(self) -> E
    where
        E: From<Error>,
    {
        self.convert()
    }

    /// As [`RunError::convert`](crate::RunError::convert). An unsaved value is dropped.
    pub fn convert<F: From<Error> + From<E>>(self) -> F {
        match self {
            Self::Lease(error) | Self::Unsaved { error, .. } => error.into(),
            Self::Work(error) => error.into(),
        }
    }
}

impl<T, E> From<Error> for RefreshError<T, E> {
    fn from(error: Error) -> Self {
        Self::Lease(error)
    }
}

impl<T, E: Debug> Debug for RefreshError<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease(error) => f.debug_tuple("Lease").field(error).finish(),
            Self::Work(error) => f.debug_tuple("Work").field(error).finish(),
            Self::Unsaved { error, .. } => {
                f.debug_struct("Unsaved").field("error", error).finish_non_exhaustive()
            }
        }
    }
}

impl<T, E: Display> Display for RefreshError<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lease(error) | Self::Unsaved { error, .. } => Display::fmt(error, f),
            Self::Work(error) => error.fmt(f),
        }
    }
}

impl<T, E: Display + Debug> std::error::Error for RefreshError<T, E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Lease(error) | Self::Unsaved { error, .. } => error.source(),
            Self::Work(_) => None,
        }
    }
}
