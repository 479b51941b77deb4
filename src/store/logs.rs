//! Where the output of runs is kept.
//!
//! A log is written to a file on the machine that runs the job. A store that hosts share also has an
//! [`Archive`], to which the file is copied as it grows.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Write as _;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Result;
use crate::os::{Folder, LogBuffer, Open, Piece};

/// Names a run's log. A run that never says that it went well has failed, or is still going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogName {
    pub fence: u64,
    pub went_well: bool,
}

impl LogName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let stem = name.strip_suffix(".log")?;
        let fence = stem.strip_suffix(".ok");
        Some(Self { fence: fence.unwrap_or(stem).parse().ok()?, went_well: fence.is_some() })
    }

    /// The names that a run's log may have, in the order in which it has them.
    pub(super) fn both(fence: u64) -> [Self; 2] {
        [false, true].map(|went_well| Self { fence, went_well })
    }
}

impl Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}.log", self.fence, if self.went_well { ".ok" } else { "" })
    }
}

/// The copies of one lease's logs that other hosts read.
pub(crate) trait Archive: Send + Sync {
    fn names(&self) -> Result<Vec<LogName>>;
    /// The pieces, in order, that end after `from`.
    fn read(&self, fence: u64, from: u64) -> Result<Vec<Piece>>;
    /// Copies what `file` has from `from` on, and drops what it no longer has. Returns where it ends.
    fn copy(&self, fence: u64, file: &File, from: u64) -> Result<u64>;
    fn mark_went_well(&self, fence: u64) -> Result<()>;
    fn remove(&self, name: LogName) -> Result<()>;
}

/// The logs of one lease.
pub(crate) struct Logs {
    /// Missing if this machine has none yet.
    pub(super) folder: Option<Folder>,
    pub archive: Option<Arc<dyn Archive>>,
}

impl Logs {
    /// Oldest first.
    pub fn names(&self) -> Result<Vec<LogName>> {
        let mut names =
            self.archive.as_ref().map_or_else(|| self.local_names(), |it| it.names())?;
        names.sort();
        Ok(names)
    }

    pub fn local_names(&self) -> Result<Vec<LogName>> {
        let names = self.folder.as_ref().map_or(Ok(Vec::new()), Folder::names)?;
        Ok(names.iter().filter_map(|name| LogName::parse(name)).collect())
    }

    /// The file of a run's log and its path, if this machine has it.
    pub fn open(&self, fence: u64) -> Result<Option<(File, PathBuf)>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        for name in LogName::both(fence).map(|name| name.to_string()) {
            if let Some((file, _)) = folder.file(&name, Open::Read)? {
                return Ok(Some((file, folder.path().join(name))));
            }
        }
        Ok(None)
    }

    fn folder(&self) -> Result<&Folder> {
        let missing = || crate::Error::os("keep a log", std::io::ErrorKind::NotFound);
        self.folder.as_ref().ok_or_else(missing)
    }

    /// Makes the empty log of a run that is beginning.
    pub fn create(&self, fence: u64) -> Result<File> {
        self.folder()?.private_file(&LogName { fence, went_well: false }.to_string())
    }

    /// Replaces the file of a run that has ended with `text`, and returns its path. `writer` is the
    /// id of the caller's claim.
    pub fn rewrite(&self, name: LogName, writer: &str, text: &[u8]) -> Result<PathBuf> {
        let (folder, name) = (self.folder()?, name.to_string());
        // Named as a file on its way into place is, so that it is tidied away after a crash.
        let new = format!("{writer}.log.tmp");
        // More would be read back as a ring.
        let text = &text[text.len().saturating_sub(LogBuffer::CAPACITY as usize)..];
        let written = folder.private_file(&new)?.write_all(text);
        written
            .map_err(|cause| folder.error("write", &name, cause))
            .and_then(|()| folder.rename(&new, &name))
            .inspect_err(|_| _ = folder.remove(&new))?;
        Ok(folder.path().join(name))
    }

    pub fn mark_went_well(&self, fence: u64) -> Result<()> {
        let [old, new] = LogName::both(fence).map(|name| name.to_string());
        self.folder()?.rename(&old, &new)?;
        self.archive.as_ref().map_or(Ok(()), |archive| archive.mark_went_well(fence))
    }

    /// Removes this machine's file of a log, if the archive is what keeps it.
    pub fn drop_local_copy(&self, fence: u64) {
        if let (Some(folder), Some(_)) = (&self.folder, &self.archive) {
            LogName::both(fence).iter().for_each(|name| _ = folder.remove(&name.to_string()));
        }
    }

    /// Removes all logs but those of the last run, the last failure, the first failure since the last
    /// `success`, the runs that a hook `is_owed`, and those that may still be written to. `is_over` tells
    /// those apart. Runs are known by their fences. The run `ended` is over too, but needs its file.
    pub fn prune(
        &self,
        is_over: impl Fn(u64) -> bool,
        ended: Option<u64>,
        success: Option<u64>,
        is_owed: impl Fn(u64) -> bool,
    ) -> Result<()> {
        if let Some(archive) = &self.archive {
            // A supervisor that died had not copied the last of its log.
            for LogName { fence, went_well } in self.local_names()? {
                if is_over(fence) {
                    if let (Some((file, _)), false) = (self.open(fence)?, went_well) {
                        archive.copy(fence, &file, 0)?;
                    }
                    self.drop_local_copy(fence);
                }
            }
        }
        let mut names = self.names()?;
        names.retain(|name| is_over(name.fence) || Some(name.fence) == ended);
        let failures = || names.iter().filter(|name| !name.went_well);
        let kept =
            [names.last(), failures().next_back(), failures().find(|it| Some(it.fence) > success)];
        for name in names
            .iter()
            .filter(|it| !kept.contains(&Some(it)) && is_over(it.fence) && !is_owed(it.fence))
        {
            match &self.archive {
                Some(archive) => archive.remove(*name)?,
                None => self.folder()?.remove(&name.to_string())?,
            }
        }
        Ok(())
    }
}
