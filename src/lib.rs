//! Makes processes take turns.
//!
//! A [`Lease`] is a named lock with a fair queue. The kernel frees it when its holder dies, a TTL
//! frees it when its holder hangs, and every grant has a larger [fence](Guard::fence) than the last.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! let store = tenure::Store::open(folder.path())?; // or Store::open_default()
//! let guard = store.lease("index")?.acquire()?;
//! // No other process or thread holds "index" here.
//! guard.release()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What a lease cannot do
//!
//! - It is advisory: it holds back only those who ask for it.
//! - It cannot stop Rust code. A [`Guard`] past its TTL, or stolen, is *fenced*: it can no longer
//!   renew, release or save anything, but its thread runs on. A [`job::Job`] is really stopped.
//! - It does not make side effects happen exactly once. A crash repeats the work in flight.
//!
//! # Where to start
//!
//! | To | Use |
//! |---|---|
//! | Lock a file, with a timeout and no store | [`FileLock`] |
//! | Fill a shared cache once, keep it while it is used, and collect it | [`CacheEntry`] |
//! | Hold a lease, shared or alone, waiting or not | [`Lease::request`] |
//! | Have one of many callers do the work, once a period | [`Lease::once`], [`Task`] |
//! | Share a token that must be refreshed by one caller at a time | [`SharedValue`], [`Lease::refresh`] |
//! | Work through a long list, and resume after a crash | [`Lease::sweep`], [`Sweep`] |
//! | Run a command under a lease | [`job::Job`] |
//! | See who holds what | [`Lease::status`], [`Lease::history`], [`Lease::watch`] |
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `cli` (default) | The `tenure` command. A library user turns it off with `default-features = false`. |
//! | `job` | The module [`job`], which runs and supervises commands. `cli` turns it on. |
//! | `sweep` | [`Sweep`]. `cli` turns it on. |
//! | `utf16` | [`ItemList::read`] also reads UTF-16. `cli` turns it on. |
//! | `cron` | Cron expressions as an [`Every`]. `cli` turns it on. |
//! | `tokio` | An `_async` form of each call that waits, and `Guard::lost`. |
//! | `postgres` | Stores at `postgres://` URLs, shared between hosts. |

// The lower layers are the same in every build, and the linker drops what only a job or a sweep uses.
#![cfg_attr(
    not(all(feature = "job", feature = "sweep")),
    allow(dead_code, unused_imports, unused_macros)
)]

mod calendar;
mod core;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "job")]
pub mod job;
mod lease;
mod notice;
mod once;
mod os;
mod path;
mod refresh;
mod report;
mod store;
#[cfg(feature = "sweep")]
mod sweep;

pub use jiff::Timestamp;

pub use self::core::{
    Action, Cron, Decision, Disabled, Every, HolderInfo, Loss, Mode, Orphan, Outcome, Progress,
    Run, SweepState, decide, format_duration, parse_duration, printable,
};
pub use error::{Error, ErrorKind, Result, RunError};
pub use lease::{Cancel, Detached, Guard, Handover, Lease, Receipt, Request, Store};
pub use notice::{Notice, NoticeKind};
pub use once::{Schedule, Task};
pub use path::{CacheEntry, CacheGuard, FileGuard, FileLock, MAX_VALUE_BYTES};
pub use refresh::{Credential, Freshness, Refresh, RefreshError, SharedValue};
pub use report::{
    Alert, Delay, Event, EventKind, Log, Problem, ScheduleInfo, State, Status, WaiterInfo, Watch,
};
#[cfg(feature = "sweep")]
pub use sweep::{AllowedFailures, FailedItem, ItemList, Report, Separator, Sweep};

/// What the `tenure` command needs and a library user does not. It may change in any release.
#[doc(hidden)]
pub mod command_support {
    pub use crate::calendar::usual_period;
    pub use crate::error::Hint;
    pub use crate::os::{ChildEvent, Children, become_program, is_unsafe_for_root, strict_shell};
    pub use crate::os::{EndMark, MAX_EXIT_CODE, can_draw_on, is_in_lock_folder, user_shell};
    pub use crate::report::owes_alert;
    pub use crate::report::words::{age, ended, last_lines, problem, relative};
}

/// Compiles the Rust in the README and the guide.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/library.md")]
mod guide {}
