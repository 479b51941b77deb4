//! Whether anyone is at work under a lease, told without its record.
//!
//! Each holder keeps one file in the lease's folder open for writing, and does not let it be deleted.
//! A job whose supervisor has died is known by the presence that it was lent.

use std::io;

use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_READ, FILE_SHARE_WRITE};

use super::file::{Opening, has_writer};
use super::folder::Folder;
use super::presence::Presence;
use crate::error::{Error, Result};

impl Folder {
    /// Marks the caller as at work. Returns true if it is certain that nobody else is.
    pub fn occupy(&self) -> Result<bool> {
        let (mut own, path) = (self.occupancy.borrow_mut(), self.path().join(Self::OCCUPANCY));
        if own.is_some() {
            return Ok(false);
        }
        let is_alone = matches!(has_writer(&path), Ok(None | Some(false)));
        let opening = Opening { share: FILE_SHARE_READ | FILE_SHARE_WRITE, ..Opening::WRITE };
        // If the folder has gone then so has the record, which the caller looks at next.
        *own = opening.or_new().find(&path).map_err(|it| Error::file("lock", self.path(), it))?;
        Ok(is_alone)
    }

    pub fn vacate(&self) {
        self.occupancy.take();
    }

    /// Whether anyone has called [`Folder::occupy`]. When in doubt, someone has.
    pub fn is_occupied(&self) -> bool {
        let look = || -> io::Result<bool> {
            Ok(has_writer(&self.path().join(Self::OCCUPANCY))? == Some(true)
                || Presence::any_lent(self)?)
        };
        look().map_err(|cause| self.doubt.set(Some(cause))).unwrap_or(true)
    }

    /// Fails if, since the last call, someone was taken to be at work because looking failed. That
    /// must not pass for "busy".
    pub fn take_doubt(&self) -> Result<()> {
        let doubt = self.doubt.take();
        doubt.map_or(Ok(()), |cause| Err(Error::file("see who holds", self.path(), cause)))
    }
}
