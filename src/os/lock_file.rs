//! A file that is opened to be locked, with `flock` or its like.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::backend::{self, Lent};
use super::files::{Entry, if_found};
use super::machine::pid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockMode {
    pub is_exclusive: bool,
    pub kind: LockKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    /// A user's file, which other programs may lock too.
    Plain,
    /// A file of our own. No symlink to it is followed, others can read it while it is locked, and an
    /// exclusive locker may write to it.
    Own,
}

/// Dropping it unlocks every copy of its descriptor, so that a daemon which inherited one holds nothing.
#[derive(Debug)]
pub(crate) struct LockFile {
    file: File,
    path: Arc<Path>,
    mode: LockMode,
    /// The process that locked it. A forked child must not unlock it.
    locker: Option<u32>,
    is_temporary: bool,
    other: Option<Box<Self>>,
}

impl LockFile {
    /// Opens the file, and makes it if it is missing and `creates`.
    pub fn open(path: &Arc<Path>, mode: LockMode, creates: bool) -> io::Result<Self> {
        let file = backend::open_to_lock(path, mode, creates)?;
        Ok(Self {
            file,
            path: Arc::clone(path),
            mode,
            locker: None,
            is_temporary: false,
            other: None,
        })
    }

    /// Returns whether it got the lock, which it always does if it `waits`.
    pub fn lock(&mut self, waits: bool) -> io::Result<bool> {
        let is_locked = backend::lock(&mut self.file, &self.path, self.mode, waits)?;
        self.locker = is_locked.then(pid);
        Ok(is_locked)
    }

    /// Turns an exclusive lock into a shared one. Returns false if someone else got in between.
    pub fn downgrade(&mut self) -> io::Result<bool> {
        self.mode.is_exclusive = false;
        backend::downgrade(&self.file, self.mode)
    }

    pub fn remove_when_unlocked(&mut self) {
        self.is_temporary = true;
    }

    /// Keeps `other` for as long as itself.
    pub fn hold_too(&mut self, other: Self) {
        self.other = Some(other.into());
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Arc<Path> {
        &self.path
    }

    /// Notes that the file has been renamed.
    pub fn set_path(&mut self, path: &Arc<Path>) {
        self.path = Arc::clone(path);
    }

    pub fn mode(&self) -> LockMode {
        self.mode
    }

    pub fn entry(&self) -> io::Result<Entry> {
        backend::examine_open(&self.file)
    }

    /// Its entry, unless it has been removed or replaced since it was opened. A lock on such a file
    /// keeps no newcomer out.
    pub fn if_current(&self) -> io::Result<Option<Entry>> {
        let at_path = if_found(backend::examine(&self.path, self.mode.kind == LockKind::Plain))?;
        let own = if_found(self.entry())?;
        Ok(own.filter(|own| at_path.is_some_and(|at_path| at_path.id == own.id)))
    }

    /// The pid of a process that has it locked exclusively, where the system tells.
    pub fn holder(&self) -> Option<u32> {
        backend::lock_holder(self.entry().ok()?.id)
    }

    /// What a job must inherit to keep the lock.
    pub fn lend(&self) -> io::Result<Lent> {
        backend::lend_lock(&self.file)
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        self.other = None;
        if self.locker.is_some_and(|locker| locker == pid()) {
            if self.is_temporary && self.if_current().is_ok_and(|current| current.is_some()) {
                _ = backend::remove_open(&self.path);
            }
            backend::unlock(&self.file, self.mode);
        }
    }
}
