//! How a sweep's items are handed to its command.

use std::num::NonZeroUsize;
use std::time::Duration;

use crate::os::Exit;

/// How a sweep's items are handed to its command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dispatch {
    pub(super) at_once: NonZeroUsize,
    /// Each command gets a whole chunk.
    pub(super) is_batch: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) keeps_order: bool,
    /// Whether each exit code stops the cycle.
    aborting: [bool; 256],
}

impl Dispatch {
    /// One command for each item, with `at_once` of them kept running. An item that
    /// exits non-zero is counted and the rest go on, unless it exits 255.
    pub fn items(at_once: NonZeroUsize) -> Self {
        let aborting = std::array::from_fn(|code| code == 255);
        Self { at_once, is_batch: false, timeout: None, keeps_order: false, aborting }
    }

    /// One command for each chunk, with up to 512 KiB of items as its arguments. If it fails, the
    /// cycle fails.
    pub fn batches() -> Self {
        Self { is_batch: true, ..Self::items(NonZeroUsize::MIN) }
    }

    /// Keeps `at_once` commands running. With a [`Sweep::pause`](crate::Sweep::pause), those of one chunk all end before
    /// the next chunk starts.
    ///
    /// With more than one, each command's output is written whole when it ends, and only then are its
    /// items done. Fewer run if the limit on open files leaves no room for their pipes.
    #[must_use]
    pub fn at_once(self, at_once: NonZeroUsize) -> Self {
        Self { at_once, ..self }
    }

    /// Stops a command that takes longer than `limit`, and counts its items as failed.
    #[must_use]
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Writes the commands' output in the order of the list. That of each waits for those before it
    /// in a temporary file, and holds up no other command.
    #[must_use]
    pub fn keep_order(self) -> Self {
        Self { keeps_order: true, ..self }
    }

    /// The exit codes that fail the whole cycle, in place of 255. There may be none.
    #[must_use]
    pub fn abort_exit(self, codes: impl IntoIterator<Item = u8>) -> Self {
        let mut aborting = [false; 256];
        codes.into_iter().for_each(|code| aborting[usize::from(code)] = true);
        Self { aborting, ..self }
    }

    pub(super) fn aborts_on(&self, exit: Exit) -> bool {
        matches!(exit, Exit::Code(code) if self.aborting.get(code as usize) == Some(&true))
    }
}
