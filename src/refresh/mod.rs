//! A stored value that one caller at a time replaces, while the rest reuse the result.
//!
//! The command, the blocking call and the async call all take the same steps: [`Refresh::start`]
//! gives a usable value or a [`Turn`], the new value is written to [`Turn::draft`] and saved by
//! [`Turn::save`], and after any failure [`Refresh::fall_back`] looks for a value that still works.

mod age;
#[cfg(feature = "tokio")]
mod asynchronous;
mod credential;
mod error;
mod expiry;
mod fault;
mod fields;
mod file_lock;
mod formats;
mod freshness;
mod merge;
mod replies;
mod start;
mod turn;
mod typed;
mod validator;
mod value;

pub use self::credential::Credential;
pub use self::error::RefreshError;
pub(crate) use self::fault::Fault;
pub use self::freshness::{Freshness, is_unexpired};
pub(crate) use self::start::Start;
pub(crate) use self::turn::Turn;
pub(crate) use self::validator::Validator;
pub use self::value::Refresh;
