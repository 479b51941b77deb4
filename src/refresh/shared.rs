//! A value that processes share, and the calls that block.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::closures::{judge_of, parse, test_of, to_json, unless_rejected};
use super::error::RefreshError;
use super::freshness::Freshness;
use super::home::Home;
use super::start::Start;
use crate::core::HolderInfo;
use crate::error::Result;
use crate::lease::Caller;
use crate::path::FileLock;

/// A value in a file, such as a token, that one process at a time replaces. It needs no
/// [`Store`](crate::Store), and works wherever [`File::lock`](std::fs::File::lock) does.
///
/// A usable value is read with no lock. Otherwise the caller locks the file and looks again, so a token
/// that works once is spent once. A new value is saved whole, synced and with mode 0600 before it is
/// returned. It takes turns with `tenure refresh --file`, and with a [`Refresh`](crate::Refresh), which has
/// these same calls under a lease.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let session = tenure::SharedValue::at(folder.path().join("session.json"));
/// session.set(&"first")?;
/// let rotate = |old: Option<String>| old.map(|old| old + ", rotated").ok_or(std::fmt::Error);
/// assert_eq!(session.get(|token| token != "first", rotate)?, "first, rotated");
/// session.remove()?;
/// assert_eq!(session.peek::<String>()?, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Keeping a session
///
/// - Store a time of expiry in the value, since nothing tracks its age.
/// - The fields of the file that your type lacks stay, so end a session with [`remove`](Self::remove). Only
///   that and [`set`](Self::set) delete the copies that the command keeps, and only those beside this path.
/// - In a file with several profiles, add or drop one with `get(|_| false, …)`. After a 401, call `get` with a
///   test that the profile's token is not the refused one, since `replace` compares the whole value.
/// - In a read-only folder, a rotation that is killed leaves its value in the temporary folder. One that the
///   command began is in its store, where this does not look.
#[derive(Clone, Debug)]
#[must_use = "a shared value does nothing until it is asked for or changed"]
pub struct SharedValue(pub(crate) Arc<Home>);

impl SharedValue {
    /// The value in the file at `path`. A file that is missing or blank holds none.
    ///
    /// One that is a mount point, is in a read-only folder, or is shared with another user or a hard link
    /// is written in place, and keeps its owner and mode.
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self(Home::File(FileLock::of_value(path.as_ref())).into())
    }

    /// Waits for others for at most `limit`, as [`FileLock::timeout`] does.
    pub fn timeout(self, limit: Duration) -> Self {
        self.edited(|home| match home {
            Home::File(lock) => *lock = lock.clone().timeout(limit),
            Home::Leased(it, _) => it.request = it.request.clone().timeout(limit),
        })
    }

    /// Calls `on_wait` as soon as a call finds that it must wait, as [`FileLock::on_wait`] does.
    pub fn on_wait(self, on_wait: impl Fn(&[HolderInfo]) + Send + Sync + 'static) -> Self {
        self.edited(|home| match home {
            Home::File(lock) => *lock = lock.clone().on_wait(on_wait),
            Home::Leased(it, _) => it.request = it.request.clone().on_wait(on_wait),
        })
    }

    pub(crate) fn edited(mut self, edit: impl FnOnce(&mut Home)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    /// The stored value if `is_usable` accepts it, and otherwise the one that `rotate` makes from
    /// it. `rotate` gets `None` if there is none, and nobody else changes the value while it runs.
    ///
    /// `is_usable` gives a `bool` or a [`Freshness`]. If the refresh fails while the stored value is
    /// [`Expiring`](Freshness::Expiring), or someone has saved a usable one meanwhile, that is returned.
    ///
    /// What `rotate` returns is saved as JSON, and no copy of the old value is kept. The fields of a file
    /// that `T` lacks stay, apart from the expiry of a token that has changed.
    pub fn get<T: Serialize + DeserializeOwned, E, U: Into<Freshness>>(
        &self,
        mut is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        let started = Caller::block_on(self.0.start(
            Caller::Thread,
            &judge_of::<T>(),
            &mut test_of(&mut is_usable),
        ));
        let rotated = match started {
            Ok(Start::Usable(value)) => return Ok(value),
            Ok(Start::Turn(turn)) => turn.rotate(rotate),
            Err(error) => Err(error.into()),
        };
        Caller::block_on(self.0.settle(Caller::Thread, rotated, is_usable))
    }

    /// [`SharedValue::get`] after a server has refused `rejected`, as with a 401. It rotates only if
    /// that is still the stored value, so many callers refused together cause one rotation. It never
    /// falls back on a value that is expiring.
    pub fn replace<T: Serialize + DeserializeOwned + PartialEq, E, U: Into<Freshness>>(
        &self,
        rejected: &T,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.get(unless_rejected(rejected, is_usable), rotate)
    }

    /// The stored value, if there is one, with no lock and no refresh.
    ///
    /// # Errors
    ///
    /// [`BadValue`](crate::ErrorKind::BadValue) if it is not a `T`.
    pub fn peek<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.0.check()?;
        self.0
            .read(None)?
            .map(|it| parse(&it).map_err(|fault| self.0.unreadable(fault)))
            .transpose()
    }

    /// Logs in: replaces the whole value, whatever was there, and deletes every kept copy. It waits for
    /// a refresh that is under way.
    pub fn set(&self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        Caller::block_on(self.0.set(Caller::Thread, to_json(&value)?))
    }

    /// Logs out: deletes the value and every copy, after any refresh that is under way. A file that is
    /// written in place is left empty.
    pub fn remove(&self) -> Result<()> {
        Caller::block_on(self.0.remove(Caller::Thread))
    }

    /// Replaces the bytes with those that `edit` makes of them, while nobody else can, and returns those.
    /// Use it for TOML or any other format. `edit` gets `None` if there is no value, and no byte order
    /// mark. If it returns what it was given, nothing is written.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// let config = tenure::SharedValue::at(folder.path().join("credentials.toml"));
    /// config.update(|old| Ok::<_, std::io::Error>([old.unwrap_or_default(), b"a = 1\n".into()].concat()))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update<E>(
        &self,
        edit: impl FnOnce(Option<Vec<u8>>) -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, RefreshError<Vec<u8>, E>> {
        Caller::block_on(self.0.turn_to_edit(Caller::Thread))?.edit(edit)
    }
}
