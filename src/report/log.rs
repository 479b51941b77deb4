//! Reading the output that runs have kept.

use std::fmt;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::lease::Lease;
use crate::os::{LogBuffer, Piece};
use crate::store::{Archive, LogName};

/// How long [`Log::follow`] sleeps between looks.
const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

/// The output of one run of a job that had [`Job::log`](crate::job::Job::log).
pub struct Log {
    lease: Lease,
    name: LogName,
    is_running: bool,
    is_first_failure: bool,
    source: Option<Source>,
    /// How much of the output has been read or passed over.
    position: u64,
}

enum Source {
    File(File),
    Archive(Arc<dyn Archive>),
}

impl Log {
    pub(super) fn list(lease: &Lease) -> Result<Vec<Self>> {
        // Listed first, so that a run which begins meanwhile cannot pass for one that has failed.
        let mut names = lease.read(|reader| reader.logs(false))?.names()?;
        let record = lease.read(|reader| reader.living())?.record;
        let running: Vec<_> =
            record.holders.iter().filter(|it| !it.is_in_hook()).map(|it| it.fence).collect();
        let success = record.account.success.map(|success| success.fence);
        if names.iter().any(|name| !name.went_well && !running.contains(&name.fence)) {
            // It may have gone well since.
            let now = lease.read(|reader| reader.logs(false))?.names()?;
            let was_listed = |it: &LogName| names.iter().any(|old| old.fence == it.fence);
            names = now.into_iter().filter(was_listed).collect();
        }
        let log = |name: LogName| Log {
            is_running: running.contains(&name.fence),
            // Its job may have been killed just after its success was recorded.
            ..Log::new(
                lease,
                LogName { went_well: name.went_well || Some(name.fence) == success, ..name },
            )
        };
        let mut logs: Vec<_> = names.into_iter().map(log).collect();
        if let Some(first) =
            logs.iter_mut().find(|log| log.has_failed() && Some(log.fence()) > success)
        {
            first.is_first_failure = true;
        }
        Ok(logs)
    }

    pub(crate) fn new(lease: &Lease, name: LogName) -> Self {
        Self {
            lease: lease.clone(),
            name,
            is_running: false,
            is_first_failure: false,
            source: None,
            position: 0,
        }
    }

    /// The fence of its run, by which that is found in the [history](Lease::history).
    pub fn fence(&self) -> u64 {
        self.name.fence
    }

    /// Whether its run was under way when it was last looked at.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Whether its run had failed, been stopped or crashed when it was listed.
    pub fn has_failed(&self) -> bool {
        !self.is_running && !self.name.went_well
    }

    /// Whether its run was the first to fail, of those with a log since the last success.
    pub fn is_first_failure(&self) -> bool {
        self.is_first_failure
    }

    /// The output that has not been read yet. Where some was left out, a line says how much.
    pub fn read(&mut self) -> Result<Vec<u8>> {
        let fence = self.fence();
        if self.source.is_none() {
            let logs = self.lease.read(|reader| reader.logs(false))?;
            // The file is never behind the archive, so it is preferred.
            let file = logs.open(fence)?.map(|(file, _)| Source::File(file));
            self.source = file.or(logs.archive.map(Source::Archive));
        }
        let pieces = match &self.source {
            Some(Source::File(file)) => LogBuffer::read(file, self.position)
                .map_err(|cause| Error::os("read the log", cause))?,
            Some(Source::Archive(archive)) => archive.read(fence, self.position)?,
            None => Vec::new(),
        };
        Ok(join_pieces(&pieces, &mut self.position))
    }

    /// Waits for output that has not been read yet. Returns `None` once its run is over and there is
    /// no more.
    pub fn follow(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            let text = self.read()?;
            if !text.is_empty() || !self.is_running {
                return Ok(Some(text).filter(|text| !text.is_empty()));
            }
            std::thread::sleep(FOLLOW_PAUSE);
            let holders = self.lease.read(|reader| reader.living())?.record.holders;
            self.is_running = holders.iter().any(|holder| holder.fence == self.fence());
        }
    }
}

/// The text of `pieces` from `position` on, which is moved to their end.
pub(crate) fn join_pieces(pieces: &[Piece], position: &mut u64) -> Vec<u8> {
    let mut text = Vec::new();
    for piece in pieces {
        if let Some(missing @ 1..) = piece.offset.checked_sub(*position) {
            text.extend(format!("\n[tenure: {missing} bytes are left out]\n").bytes());
        }
        let seen = position.saturating_sub(piece.offset) as usize;
        text.extend(piece.bytes.get(seen..).unwrap_or_default());
        *position = piece.end().max(*position);
    }
    text
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").field("fence", &self.fence()).finish_non_exhaustive()
    }
}
