//! A file or a folder that is built once, kept while it is used, and collected afterwards.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::build::{Build, Start};
use super::removal;
use super::turn::{InUse, Target};
use super::wait::{OnWait, Patience, Wait};
use crate::core::{HolderInfo, WorkId};
use crate::error::{Result, RunError};

/// One entry of a cache that processes share, which needs no [`Store`](crate::Store).
///
/// Of many callers, one builds it while the rest wait, and none sees it half made. What is known about it
/// is in one hidden file beside it, so it can be copied with its folder, and it works wherever
/// [`File::lock`](std::fs::File::lock) does. It takes turns with `tenure once --makes`.
///
/// ```
/// # let cache = tempfile::tempdir()?;
/// use tenure::CacheEntry;
///
/// let entry = CacheEntry::at(cache.path().join("index.json")).key("v1");
/// let index = entry.ensure(|new| std::fs::write(new, "{}"))?;
/// assert_eq!(std::fs::read_to_string(index.path())?, "{}");
/// assert!(!entry.try_remove()?);
/// drop(index);
/// assert!(entry.try_remove()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Keeping a cache
///
/// - When you list its folder, skip the names that start with a dot. They are records and unfinished builds.
///   [`try_remove`](Self::try_remove) takes whatever you name for an entry, so keep other files elsewhere.
/// - Do not ensure one path inside another. Making the inner one creates the outer folder, which then passes
///   for made.
/// - A hit works on a read-only cache. If an entry has no record there, its guard holds nothing.
/// - A guard takes one descriptor. Guards that always overlap keep a rebuild waiting.
/// - What root builds is root's, and only root can remove it once it has been replaced.
#[derive(Clone, Debug)]
#[must_use = "an entry does nothing until it is ensured or removed"]
pub struct CacheEntry {
    pub(super) target: Target,
    pub(super) wait: Wait,
}

/// Keeps a [`CacheEntry`] from being removed or rebuilt, until it is dropped or its process dies. It
/// derefs to the entry's path.
#[derive(Debug)]
#[must_use = "the entry may be removed once the guard is dropped"]
pub struct CacheGuard {
    path: Arc<Path>,
    _lock: Option<InUse>,
}

impl CacheGuard {
    /// The path that was given to [`CacheEntry::at`].
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Deref for CacheGuard {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl AsRef<Path> for CacheGuard {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl CacheEntry {
    /// The entry at `path`. A symlink is followed.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let target = Target {
            path: path.as_ref().into(),
            key: None,
            in_place: false,
            force: false,
            leased: None,
        };
        Self { target, wait: Wait::default() }
    }

    /// Counts it as made only if it was built under this key, such as a version. Only a salted hash
    /// is stored. A blank key is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.target.key = Some(WorkId(key.as_ref().into()));
        self
    }

    /// Builds at the path itself, for what cannot be renamed: a virtualenv, or a mounted volume. Those
    /// who do not ask can then see it half made, but it counts as made only once its build has succeeded.
    pub fn in_place(mut self) -> Self {
        self.target.in_place = true;
        self
    }

    /// Waits for others for at most `limit`, then fails with [`TimedOut`](crate::ErrorKind::TimedOut).
    /// With zero it fails at once, with [`Busy`](crate::ErrorKind::Busy). The caller's own build has no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.wait.patience = Patience::up_to(limit);
        self
    }

    /// Calls `on_wait` once, as soon as the caller finds that it must wait. It is given the builder,
    /// or nobody if guards are in the way.
    pub fn on_wait(mut self, on_wait: impl Fn(&[HolderInfo]) + Send + Sync + 'static) -> Self {
        self.wait.on_wait = Some(OnWait(Arc::new(on_wait)));
        self
    }

    /// Makes sure that the entry is made, and keeps it so while the guard lives.
    ///
    /// If it is not made, one caller runs `build` while the rest wait. `build` makes a file or a folder
    /// at the temporary path that it is given, which is synced and renamed into place only if it
    /// succeeds. If it fails or dies, the next caller tries for itself. A build under a new key waits
    /// until the old one's guards are dropped.
    ///
    /// # Errors
    ///
    /// [`Deadlock`](crate::ErrorKind::Deadlock) if this process has one of those guards,
    /// [`BadValue`](crate::ErrorKind::BadValue) if `build` has made nothing, and
    /// [`Invalid`](crate::ErrorKind::Invalid) if a key would have it replace a folder that has
    /// contents and that was not built here.
    pub fn ensure<T, E>(
        &self,
        build: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<CacheGuard, RunError<E>> {
        self.target.key.iter().try_for_each(WorkId::check)?;
        let mut building = match self.wait.clone().until(|handed| self.target.start(handed))? {
            Start::Made(in_use) => return Ok(self.guard(in_use)),
            Start::Build(building) => building,
        };
        building.begin()?;
        building.run(build).map_err(RunError::Work)?;
        Ok(self.finish(*building)?)
    }

    pub(super) fn finish(&self, mut build: Build) -> Result<CacheGuard> {
        build.install(|| Ok(()))?;
        build.keep_in_use().map(|in_use| self.guard(in_use))
    }

    pub(super) fn guard(&self, in_use: Option<InUse>) -> CacheGuard {
        CacheGuard { path: Arc::clone(&self.target.path), _lock: in_use }
    }

    /// Removes the entry, whatever its key, unless it has a guard or is being built. Returns whether
    /// it is gone. It goes in one step, which needs no room on the disk.
    pub fn try_remove(&self) -> Result<bool> {
        self.target.try_remove()
    }

    /// Removes what dead builders and deleted entries have left in `folder`. It leaves alone every
    /// entry that is made or is being built, and does not look inside other folders.
    pub fn clean(folder: impl AsRef<Path>) -> Result<()> {
        removal::clean(folder.as_ref())
    }
}
