//! A stored value that one caller at a time replaces, while the rest reuse the result.
//!
//! The command and the library take the same steps, with a lease or without. `Home::start`
//! gives a usable value or a [`Turn`], the new value is written to the turn's draft and saved by
//! [`Turn::save`], and after any failure `Home::fall_back` looks for a value that still works.

mod age;
#[cfg(feature = "tokio")]
mod asynchronous;
mod closures;
mod credential;
mod error;
mod expiry;
mod fields;
mod formats;
mod freshness;
mod home;
mod judge;
mod leased;
mod merge;
mod shared;
mod start;
mod turn;

pub use self::credential::Credential;
pub use self::error::RefreshError;
pub use self::freshness::Freshness;
pub(crate) use self::judge::{Fault, Judge, Seen};
pub use self::leased::Refresh;
pub use self::shared::SharedValue;
pub(crate) use self::start::{Fallback, Start};
pub(crate) use self::turn::Turn;
