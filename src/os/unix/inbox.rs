//! What wakes a sleeping participant: a message in its inbox, or someone's death.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::wait::{Source, is_ready, pipe};
use super::{platform, processes};
use crate::core::{Process, Wake};

/// A FIFO or a pipe that never blocks, holding one byte for each message. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Inbox {
    pub(super) reader: Arc<OwnedFd>,
    writer: Arc<OwnedFd>,
}

impl Inbox {
    /// `fifo` is open for both reading and writing.
    pub(super) fn of_fifo(fifo: OwnedFd) -> Self {
        let fifo = Arc::new(fifo);
        Self { reader: Arc::clone(&fifo), writer: fifo }
    }

    /// An inbox that only this process can write to.
    pub fn private() -> io::Result<Self> {
        pipe().map(|(reader, writer)| Self { reader: reader.into(), writer: writer.into() })
    }

    /// The same inbox with a [`Source`] of its own, so that another task can sleep on it too.
    #[cfg(feature = "tokio")]
    pub fn duplicate(&self) -> io::Result<Self> {
        Ok(Self { reader: self.reader.try_clone()?.into(), writer: Arc::clone(&self.writer) })
    }

    /// Ready while there is a message to take.
    pub fn source(&self) -> Source<'_> {
        Source(self.reader.as_fd())
    }

    /// A full inbox drops the message, and has enough in it to wake its owner.
    pub fn wake(&self, wake: Wake) {
        _ = rustix::io::write(&self.writer, &[wake.to_byte()]);
    }

    /// Empties the inbox, and returns the most urgent message in it.
    pub fn take(&self) -> Option<Wake> {
        let (mut bytes, mut most) = ([0; 256], None);
        loop {
            let length = rustix::io::read(&self.reader, &mut bytes).unwrap_or(0);
            most = most.max(bytes[..length].iter().copied().map(Wake::from_byte).max());
            if length < bytes.len() {
                return most;
            }
        }
    }
}

/// Becomes ready when someone is gone.
#[derive(Debug)]
pub(crate) struct DeathWatch(Watched);

#[derive(Debug)]
enum Watched {
    /// The write end of a participant's FIFO.
    Fifo(OwnedFd),
    /// The same where a FIFO tells nothing, and a handle that tells in its place.
    Kept {
        fifo: OwnedFd,
        handle: OwnedFd,
    },
    Process(OwnedFd),
}

impl DeathWatch {
    pub(super) fn of_fifo(write_end: OwnedFd) -> Self {
        Self(Watched::Fifo(write_end))
    }

    pub(super) fn of_kept_fifo(fifo: OwnedFd, keeper: u32) -> Option<Self> {
        let handle = platform::keeper_handle(fifo.as_fd(), keeper)?;
        Some(Self(Watched::Kept { fifo, handle }))
    }

    /// `None` if the process has ended, or cannot be watched.
    pub fn of_process(process: Process) -> Option<Self> {
        let handle = platform::exit_handle(process.pid)?;
        // Checked after opening, so that the descriptor cannot name a later owner of the pid.
        processes::is_running(process).then_some(Self(Watched::Process(handle)))
    }

    pub fn source(&self) -> Source<'_> {
        let (Watched::Fifo(fd) | Watched::Kept { handle: fd, .. } | Watched::Process(fd)) = &self.0;
        Source(fd.as_fd())
    }

    /// How soon to look at the record, if the one who is watched has gone.
    pub fn take(&self) -> Option<Wake> {
        is_ready(self.source().0).then(|| match &self.0 {
            // One who leaves in good order removes its FIFO, and has woken whoever it let in.
            Watched::Fifo(fifo) | Watched::Kept { fifo, .. }
                if platform::info(fifo, "").is_ok_and(|it| it.0.links == 0) =>
            {
                Wake::Soon
            }
            _ => Wake::Now,
        })
    }
}
