//! Refreshing a value of the caller's own type, kept as JSON.

use std::fmt::{self, Debug, Display};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Judge, Refresh, place_of};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Guard, Lease, Pinned};
use crate::once::Entry;
use crate::store::{Draft, MAX_VALUE_BYTES, Stored};
use crate::sys;

/// Why a refresh gave no value. Its `Debug` and `Display` forms never show one.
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

impl<T, E: Display + Debug> std::error::Error for RefreshError<T, E> {}

struct Typed<T, F> {
    is_usable: F,
    value: PhantomData<fn() -> T>,
}

fn parse<T: DeserializeOwned>(stored: &Stored) -> Result<T, String> {
    serde_json::from_slice(stored.text()).map_err(|error| {
        let fault =
            if error.is_data() { "is not of the expected type" } else { "is not JSON in UTF-8" };
        format!("{fault}{}; mend or remove it", place_of(&error))
    })
}

impl<T: DeserializeOwned, F: FnMut(&T) -> bool> Judge for Typed<T, F> {
    type Value = T;

    fn usable(&mut self, stored: &Stored, _: bool) -> Result<Option<T>, String> {
        Ok(Some(parse(stored)?).filter(&mut self.is_usable))
    }

    fn is_whole(&self, draft: &Stored, _: Option<&Stored>) -> bool {
        parse::<T>(draft).is_ok()
    }
}

/// `is_usable`, but for `rejected`. Saving may round a time or skip a field, so the stored value is
/// compared with what `rejected` reads back as too.
fn unless_rejected<T: Serialize + DeserializeOwned + PartialEq>(
    rejected: &T,
    mut is_usable: impl FnMut(&T) -> bool,
) -> impl FnMut(&T) -> bool {
    let read_back: Option<T> =
        serde_json::to_vec(rejected).and_then(|json| serde_json::from_slice(&json)).ok();
    move |stored| stored != rejected && Some(stored) != read_back.as_ref() && is_usable(stored)
}

impl Lease {
    /// The stored value if `is_usable` accepts it, and otherwise the one that `rotate` makes from it.
    /// Of many callers, one rotates and the rest get its result. Short for [`Refresh::get`].
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("api")?;
    /// use std::time::{Duration, SystemTime};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Token { secret: String, expires_at: SystemTime }
    ///
    /// let token = lease.refresh(
    ///     |token: &Token| tenure::is_unexpired(token.expires_at),
    ///     |_old| {
    ///         let expires_at = SystemTime::now() + Duration::from_secs(3600);
    ///         Ok::<_, std::io::Error>(Token { secret: "new".into(), expires_at })
    ///     },
    /// )?;
    /// assert_eq!(token.secret, "new");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn refresh<T: Serialize + DeserializeOwned, E>(
        &self,
        is_usable: impl FnMut(&T) -> bool,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.request().refresh().get(is_usable, rotate)
    }
}

impl Refresh {
    /// The stored value if `is_usable` accepts it, and otherwise the one that `rotate` makes from
    /// it. `rotate` gets `None` the first time, and runs under the lease.
    pub fn get<T: Serialize + DeserializeOwned, E>(
        &self,
        is_usable: impl FnMut(&T) -> bool,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.check()?;
        let (mut judge, mut old) = (Typed { is_usable, value: PhantomData }, None);
        let guard = match self
            .gate
            .enter(|guard: Option<&Guard>| self.look(&mut judge, guard, &mut old))?
        {
            Entry::Done(value) => return Ok(value),
            Entry::Turn(guard) => guard,
        };
        let shelf = self.shelf(&guard).inspect_err(|_| guard.withdraw())?;
        let draft = shelf.draft(guard.fence(), old.as_ref()).inspect_err(|_| guard.withdraw())?;
        let result =
            Pinned::to_thread(&guard).during(|| rotate(old.and_then(|old| parse(&old).ok())));
        self.settle(guard, &draft, result)
    }

    /// [`Refresh::get`] after a server has refused `rejected`, as with a 401. It rotates only if
    /// that is still the stored value, so many callers refused together cause one rotation.
    pub fn replace<T: Serialize + DeserializeOwned + PartialEq, E>(
        &self,
        rejected: &T,
        is_usable: impl FnMut(&T) -> bool,
        rotate: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        self.get(unless_rejected(rejected, is_usable), rotate)
    }

    /// [`Refresh::get`] for a tokio task. The future is `Send` if the value and the closures are.
    ///
    /// Dropping the future while `rotate` runs may lose a token that the server has already
    /// rotated. If callers can be cancelled, call this in a task of its own.
    #[cfg(feature = "tokio")]
    pub async fn get_async<T, E, F>(
        &self,
        is_usable: impl FnMut(&T) -> bool,
        rotate: impl FnOnce(Option<T>) -> F,
    ) -> Result<T, RefreshError<T, E>>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
    {
        self.check()?;
        let (mut judge, mut old) = (Typed { is_usable, value: PhantomData }, None);
        let guard = match self
            .gate
            .enter_async(|guard: Option<&Guard>| self.look(&mut judge, guard, &mut old))
            .await?
        {
            Entry::Done(value) => return Ok(value),
            Entry::Turn(guard) => guard,
        };
        let shelf = self.shelf(&guard).inspect_err(|_| guard.withdraw())?;
        let draft = shelf.draft(guard.fence(), old.as_ref()).inspect_err(|_| guard.withdraw())?;
        let result = rotate(old.and_then(|old| parse(&old).ok())).await;
        Lease::off_executor(|| self.settle(guard, &draft, result))
    }

    /// [`Refresh::replace`] for a tokio task, with the same care about cancelling as
    /// [`Refresh::get_async`].
    #[cfg(feature = "tokio")]
    pub async fn replace_async<T, E, F>(
        &self,
        rejected: &T,
        is_usable: impl FnMut(&T) -> bool,
        rotate: impl FnOnce(Option<T>) -> F,
    ) -> Result<T, RefreshError<T, E>>
    where
        T: Serialize + DeserializeOwned + PartialEq,
        F: Future<Output = Result<T, E>>,
    {
        self.get_async(unless_rejected(rejected, is_usable), rotate).await
    }

    fn settle<T: Serialize, E>(
        &self,
        guard: Guard,
        draft: &Draft<'_>,
        result: Result<T, E>,
    ) -> Result<T, RefreshError<T, E>> {
        let saved = match &result {
            Ok(value) => self.save_value(&guard, draft, value),
            Err(_) => {
                draft.discard();
                Ok(())
            }
        };
        // This does nothing if saving has ended the claim.
        _ = guard.fail();
        match (result, saved) {
            (Ok(value), Ok(())) => Ok(value),
            (Ok(value), Err(error)) => Err(RefreshError::Unsaved { value, error }),
            (Err(error), _) => Err(RefreshError::Work(error)),
        }
    }

    fn save_value(&self, guard: &Guard, draft: &Draft<'_>, value: &impl Serialize) -> Result<()> {
        let refused =
            |fault| Error::new(ErrorKind::BadValue, format_args!("the new value {fault}"));
        let bytes = serde_json::to_vec(value)
            .map_err(|_| self.account_for(refused("cannot be written as JSON"), draft, None))?;
        let mut new = Stored { bytes, obtained: sys::now().wall };
        let mut save = || {
            if new.bytes.len() as u64 > MAX_VALUE_BYTES {
                return Err(refused("is over the limit of 16 MiB"));
            }
            let written =
                draft.file().write_all_at(&new.bytes, 0).and_then(|()| draft.file().metadata());
            new.obtained = sys::modified(
                &written.map_err(|cause| Error::file("write", &draft.path(), cause))?,
            );
            self.save(guard, draft, &new, None)
        };
        save().map_err(|error| self.account_for(error, draft, Some(&new)))
    }
}
