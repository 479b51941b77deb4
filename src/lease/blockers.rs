//! Who keeps a request waiting, in words and as data.

use super::report::HolderInfo;
use super::status::holder_info;
use crate::core::{Change, Obstacle};
use crate::error::Error;

#[derive(Clone)]
pub(super) struct Blockers {
    pub obstacle: Obstacle,
    pub holders: Vec<HolderInfo>,
}

impl Blockers {
    /// For a wait that is not for a holder of the lease.
    pub fn described(text: String) -> Self {
        Self { obstacle: Obstacle(text), holders: Vec::new() }
    }
}

pub(super) fn holders_in(change: &Change<'_>) -> Vec<HolderInfo> {
    change.record().holders.iter().map(|holder| holder_info(holder, &change.now())).collect()
}

impl Error {
    /// Who held the lease, if this is [`Busy`](crate::ErrorKind::Busy) or
    /// [`TimedOut`](crate::ErrorKind::TimedOut). There may be nobody, as when the lease was being
    /// handed to a waiter.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("index")?;
    /// let _held = lease.acquire()?;
    /// let busy = lease.try_acquire().unwrap_err();
    /// assert_eq!(busy.holders()[0].pid, Some(std::process::id()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn holders(&self) -> &[HolderInfo] {
        self.data::<Vec<HolderInfo>>().map_or(&[], Vec::as_slice)
    }
}
