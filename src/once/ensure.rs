//! Making a path once, so that nobody sees it half made.

use std::path::Path;

use super::precheck::Entry;
use super::staging::Staging;
use super::task::{Task, Tested, exists};
use crate::core::Outcome;
use crate::error::{Result, RunError};
use crate::lease::{Guard, Lease, ThreadClaims};

/// The type of a test that is not given.
pub(super) type NoTest = fn(&Guard) -> Result<Tested<()>>;

impl Lease {
    /// Makes sure that `path` exists, and is whole. Returns `None` if someone else made it.
    ///
    /// If `path` exists, this takes no lease and writes nothing. Otherwise one caller runs `build`
    /// while the rest wait. `build` makes a file or a folder at the temporary path that it is given,
    /// which is synced and renamed to `path` only if it succeeds. Short for [`Task::ensure`] on
    /// [`Request::once`](crate::Request::once).
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// # let index = folder.path().join("index.json");
    /// lease.ensure(&index, |new| std::fs::write(new, "{}"))?;
    /// assert_eq!(std::fs::read_to_string(&index)?, "{}");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn ensure<T, E>(
        &self,
        path: impl AsRef<Path>,
        build: impl FnOnce(&Path) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        if exists(path.as_ref())? {
            return Ok(None);
        }
        self.request().once().ensure(path, |new, _| build(new))
    }
}

impl Task {
    /// [`Lease::ensure`] with this task's options. The folders above `path` are made if need be, and
    /// what a builder that crashed has left is removed.
    ///
    /// With [`Task::every`] or [`Task::key`], a new one is also built when the work is due, and
    /// replaces the old. Without those, [`Task::retry_after`] or another lease, the lease is
    /// [ephemeral](crate::Request::ephemeral).
    ///
    /// # Errors
    ///
    /// [`BadValue`](crate::ErrorKind::BadValue) if `build` succeeds and has made nothing. A store
    /// that hosts share refuses a schedule or a key, since each host has a path of its own.
    pub fn ensure<T, E>(
        mut self,
        path: impl AsRef<Path>,
        build: impl FnOnce(&Path, &Guard) -> Result<T, E>,
    ) -> Result<Option<T>, RunError<E>> {
        self.precheck.schedule.path = Some(path.as_ref().into());
        let Entry::Turn(guard) = self.enter((), None::<NoTest>)? else { return Ok(None) };
        let staging = self.stage(&guard, path.as_ref())?;
        let built = ThreadClaims::of(&guard).during(|| build(staging.path(), &guard));
        let ended = self.end_build(guard, staging, built.is_ok());
        let value = built.map_err(RunError::Work)?;
        Ok(ended?.then_some(value))
    }

    /// Chooses where to build. If there is nowhere, the run has failed.
    pub(super) fn stage(&self, guard: &Guard, path: &Path) -> Result<Staging> {
        Staging::beside(path).inspect_err(|_| _ = self.fail(guard))
    }

    /// Installs what was built or removes it, and then releases the lease. Returns whether it is in place.
    pub(super) fn end_build(&self, guard: Guard, staging: Staging, is_built: bool) -> Result<bool> {
        if !is_built {
            drop(staging);
            return self.fail(&guard).map(|()| false);
        }
        let installed = staging.finish(self.precheck.schedule.is_made_once(), || guard.check());
        let is_installed = installed.inspect_err(|_| _ = self.fail(&guard))?;
        self.succeed(&guard, None).map(|()| is_installed)
    }

    fn fail(&self, guard: &Guard) -> Result<()> {
        self.note_failure(guard);
        guard.end(Outcome::Failed.into())
    }
}
