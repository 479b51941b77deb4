//! Holding a lease's callers off.

use std::time::Duration;

use super::handle::Lease;
use super::request::MAX_TEXT_BYTES;
use crate::error::{Error, Result};
use crate::store::Plan;

impl Lease {
    /// Lets nobody new take the lease until [`Lease::enable`], or until `length` has passed. Callers
    /// wait, or are [`Busy`](crate::ErrorKind::Busy), and are told the `reason`. Present holders go on.
    ///
    /// It lasts through a reboot, and replaces any earlier order.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("backup")?;
    /// lease.disable(None, Some("moving the disk"))?;
    /// assert!(lease.try_acquire().unwrap_err().to_string().contains("moving the disk"));
    /// lease.enable()?;
    /// lease.try_acquire()?.release()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Refuses a length of zero, and a reason of over 1,024 bytes.
    pub fn disable(&self, length: Option<Duration>, reason: Option<&str>) -> Result<()> {
        if length == Some(Duration::ZERO) {
            return Err(Error::invalid(
                "a length of zero would disable nothing; give a longer one",
            ));
        } else if reason.is_some_and(|reason| reason.len() > MAX_TEXT_BYTES) {
            return Err(Error::invalid(format_args!(
                "the reason is over the limit of {MAX_TEXT_BYTES} bytes; shorten it"
            )));
        }
        let reason = reason.map(str::trim).filter(|reason| !reason.is_empty());
        self.with_participant(|it| {
            it.update(&Plan::default(), |change| {
                change.disable(length.map(Into::into), reason.map(str::to_owned));
                Ok(())
            })
        })
    }

    /// Ends a [`Lease::disable`], and returns whether there was one.
    pub fn enable(&self) -> Result<bool> {
        self.with_participant(|it| match it.session.snapshot(false)?.record.disabled {
            Some(_) => it.update(&Plan::default(), |change| Ok(change.enable())),
            None => Ok(false),
        })
    }
}
