//! A plain lock on a file.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::value::stand_in_for;
use super::wait::{OnWait, Patience, Step, Wait};
use crate::core::HolderInfo;
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Entry, LockFile, LockKind, LockMode};

/// How often in a row a file may turn out to have been replaced just as it was locked.
const MOST_REPLACEMENTS: usize = 1000;

/// A lock on a file, which needs no [`Store`](crate::Store).
///
/// It is the lock that [`File::lock`](std::fs::File::lock), `flock(1)`, `fs2` and `fd-lock` take, so
/// they and this exclude each other. It adds a timeout, a notice of waiting and an async form. Threads
/// exclude each other as processes do, and waiters are served in no promised order.
///
/// The file and its folders are made if they are missing, and nothing is written in it. If it is
/// removed or replaced while a caller waits, that caller locks the one that is then at the path.
///
/// A wait that times out or is dropped leaves a thread blocked until that lock is free: one for each
/// file and mode, however many waits gave up.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("index.lock");
/// use tenure::{ErrorKind, FileLock};
///
/// let guard = FileLock::at(&path).acquire()?;
/// let reader = FileLock::at(&path).shared().try_acquire();
/// assert_eq!(reader.unwrap_err().kind(), ErrorKind::Busy);
/// drop(guard);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is acquired"]
pub struct FileLock {
    path: Arc<Path>,
    mode: LockMode,
    /// The file holds a value, so it is not made just to be locked.
    is_of_value: bool,
    pub(super) wait: Wait,
}

/// Holds a [`FileLock`] until it is dropped, or its process dies.
#[derive(Debug)]
#[must_use = "the lock is released when the guard is dropped"]
pub struct FileGuard(pub(super) LockFile);

impl FileGuard {
    /// The file that is locked.
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl FileLock {
    /// An exclusive lock on the file at `path`.
    pub fn at(path: impl AsRef<Path>) -> Self {
        Self::in_mode(path.as_ref(), LockMode { is_exclusive: true, kind: LockKind::Plain })
    }

    pub(super) fn in_mode(path: &Path, mode: LockMode) -> Self {
        Self { path: path.into(), mode, is_of_value: false, wait: Wait::default() }
    }

    /// The lock by which all who change the value in `file` take turns.
    ///
    /// It is on the file itself, the one thing that every symlink, hard link and bind mount of it has in
    /// common. A second, beside it, covers a file that is missing or that a command renames another over.
    /// Where a lock would keep the file's readers out, there is only that one.
    pub(crate) fn of_value(file: &Path) -> Self {
        Self { is_of_value: true, ..Self::at(file) }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Holds it together with other shared holders.
    pub fn shared(mut self) -> Self {
        self.mode.is_exclusive = false;
        self
    }

    /// Waits for at most `limit`, then fails with [`TimedOut`](crate::ErrorKind::TimedOut). Zero is
    /// the same as [`FileLock::try_acquire`].
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.wait.patience = Patience::up_to(limit);
        self
    }

    /// Calls `on_wait` once, as soon as the caller finds that it must wait. It is given the holder
    /// where the system tells who that is, which Linux does for an exclusive one.
    pub fn on_wait(mut self, on_wait: impl Fn(&[HolderInfo]) + Send + Sync + 'static) -> Self {
        self.wait.on_wait = Some(OnWait(Arc::new(on_wait)));
        self
    }

    /// Waits for the lock.
    pub fn acquire(&self) -> Result<FileGuard> {
        self.wait.clone().until(|handed| self.step_making_folders(handed)).map(FileGuard)
    }

    /// Takes the lock if it is free, and otherwise fails with [`Busy`](crate::ErrorKind::Busy).
    pub fn try_acquire(&self) -> Result<FileGuard> {
        self.clone().timeout(Duration::ZERO).acquire()
    }

    pub(crate) fn step(&self, handed: Option<LockFile>) -> Result<Step<LockFile>> {
        let tried = if self.is_of_value {
            self.try_value(handed)
        } else {
            try_lock(&self.path, self.mode, handed)
        };
        let failed =
            |cause| Error::os(format_args!("open {} and lock it", self.path.display()), cause);
        Ok(match tried.map_err(failed)? {
            Tried::Held(file, _) => Step::Done(file),
            Tried::Busy(file) if is_held_here(file.path()) => {
                let fault = format!(
                    "deadlock: {} is locked for the closure that asks for it",
                    self.path.display()
                );
                return Err(Error::new(ErrorKind::Deadlock, fault));
            }
            Tried::Busy(file) => Step::blocked(&self.path, Some(file), None),
        })
    }

    fn try_value(&self, mut handed: Option<LockFile>) -> io::Result<Tried> {
        let is_lockable = || !os::LOCKS_BAR_READERS && self.path.exists();
        let try_beside = |handed| {
            let mode = LockMode { kind: LockKind::Own, ..self.mode };
            let mut tried = try_lock(&stand_in_for(&self.path)?.into(), mode, handed)?;
            if let Tried::Held(beside, _) = &mut tried {
                beside.remove_when_unlocked();
            }
            Ok(tried)
        };
        loop {
            if !is_lockable() {
                let tried = try_beside(handed.take());
                if !is_lockable() {
                    return tried;
                }
            }
            let (mut file, entry) =
                match os::if_found(try_file(&self.path, self.mode, handed.take(), false))? {
                    Some(Tried::Held(file, entry)) => (file, entry),
                    Some(busy) => return Ok(busy),
                    None => continue,
                };
            match try_beside(None) {
                Ok(Tried::Held(beside, _)) => file.hold_too(beside),
                Ok(busy) => return Ok(busy),
                // Where no file can be made, none can be renamed over the value either.
                Err(_) => {}
            }
            return Ok(Tried::Held(file, entry));
        }
    }

    pub(super) fn step_making_folders(&self, handed: Option<LockFile>) -> Result<Step<LockFile>> {
        self.step(handed).or_else(|error| {
            let is_missing =
                error.io_error().is_some_and(|it| it.kind() == io::ErrorKind::NotFound);
            let folder = self.path.parent().filter(|_| is_missing).ok_or(error)?;
            os::create_folders(folder).map_err(|cause| Error::file("create", folder, cause))?;
            self.step(None)
        })
    }
}

pub(super) enum Tried {
    /// It is locked, and is still the file at its path.
    Held(LockFile, Entry),
    Busy(LockFile),
}

/// Locks the file at `path` if that needs no wait, and makes it if it is missing. `handed` is a lock
/// that the caller has waited for, which serves if it is still the one wanted.
pub(super) fn try_lock(
    path: &Arc<Path>,
    mode: LockMode,
    handed: Option<LockFile>,
) -> io::Result<Tried> {
    try_file(path, mode, handed, true)
}

fn try_file(
    path: &Arc<Path>,
    mode: LockMode,
    handed: Option<LockFile>,
    creates: bool,
) -> io::Result<Tried> {
    let mut handed = handed.filter(|file| file.mode() == mode && file.path() == path);
    for _ in 0..MOST_REPLACEMENTS {
        let file = match handed.take() {
            Some(file) => file,
            None => {
                let mut file = LockFile::open(path, mode, creates)?;
                if !file.lock(false)? {
                    return Ok(Tried::Busy(file));
                }
                file
            }
        };
        if let Some(entry) = file.if_current()? {
            return Ok(Tried::Held(file, entry));
        }
    }
    Err(os::file_error("it is another file each time that it is opened"))
}

thread_local! {
    /// The files that are locked for the closures that this thread is in.
    static HELD_HERE: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// Runs a closure that has `file` locked, and so could only wait for ever if it asked for that again.
pub(crate) fn while_holding<T>(file: &Path, work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            HELD_HERE.with_borrow_mut(Vec::pop);
        }
    }
    HELD_HERE.with_borrow_mut(|files| files.push(file.into()));
    let _leave = Leave;
    work()
}

pub(super) fn is_held_here(file: &Path) -> bool {
    HELD_HERE.with_borrow(|files| files.iter().any(|held| held == file))
}
