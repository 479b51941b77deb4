//! A shared value under a lease.

use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::RefreshError;
use super::freshness::Freshness;
use super::home::Home;
use super::shared::SharedValue;
use crate::core::Backoff;
use crate::error::Result;
use crate::lease::{Lease, Request};
use crate::once::Precheck;

/// A [`SharedValue`] under a lease, made by [`Request::refresh`]. It has all of that type's calls.
///
/// The value is kept in the store, unless a [file](Refresh::file) is named. The lease adds a queue, a TTL
/// and a history, and passes warnings to [`Store::observe`](crate::Store::observe). Those who waited for a
/// refresh that failed get [`LeaderFailed`](crate::ErrorKind::LeaderFailed), and do not repeat it.
#[derive(Clone, Debug)]
#[must_use = "a refresh does nothing until a value is asked of it"]
pub struct Refresh(SharedValue);

impl Request {
    /// A value kept under this lease.
    pub fn refresh(self) -> Refresh {
        Refresh(SharedValue(Home::Leased(Precheck::new(self, true), None).into()))
    }
}

impl Refresh {
    /// Keeps the value in `file`, as [`SharedValue::at`] does, and not in the store.
    ///
    /// All who refresh one file take turns, whatever their lease, store or user, through a `flock` on
    /// it. A [`Request::flock`] takes the place of that lock, so all must then name the same one.
    pub fn file(self, file: impl Into<PathBuf>) -> Self {
        self.edited(|_, own| *own = Some(file.into()))
    }

    /// Fails with [`BackingOff`](crate::ErrorKind::BackingOff) rather than refresh within `pause` of an
    /// attempt that failed.
    pub fn retry_after(self, pause: Duration) -> Self {
        self.edited(|precheck, _| {
            precheck.schedule.retry_after = Some(Backoff::Pause(pause.into()))
        })
    }

    pub(crate) fn edited(self, edit: impl FnOnce(&mut Precheck, &mut Option<PathBuf>)) -> Self {
        Self(self.0.edited(|home| {
            if let Home::Leased(precheck, file) = home {
                edit(precheck, file);
            }
        }))
    }
}

impl Deref for Refresh {
    type Target = SharedValue;

    fn deref(&self) -> &SharedValue {
        &self.0
    }
}

impl Lease {
    /// The stored value if `is_usable` accepts it, and otherwise the one that `rotate` makes from it.
    /// Of many callers, one rotates and the rest get its result. Short for [`SharedValue::get`] on [`Request::refresh`].
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("api")?;
    /// use std::time::{Duration, SystemTime};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Token { secret: String, expires_at: SystemTime, lifetime: Duration }
    ///
    /// let token = lease.refresh(
    ///     |token: &Token| tenure::Freshness::of(token.expires_at, token.lifetime),
    ///     |_old| {
    ///         let lifetime = Duration::from_secs(3600);
    ///         let expires_at = SystemTime::now() + lifetime;
    ///         Ok::<_, std::io::Error>(Token { secret: "new".into(), expires_at, lifetime })
    ///     },
    /// )?;
    /// assert_eq!(token.secret, "new");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn refresh<T: Serialize + DeserializeOwned, E, U: Into<Freshness>>(
        &self,
        is_usable: impl FnMut(&T) -> U,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.request().refresh().get(is_usable, rotate)
    }
}
