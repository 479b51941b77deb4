//! The descriptors that a sleeping participant is woken through.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::core::{Process, Ring};
use crate::sys;

/// The longest that anyone sleeps on a doorbell without looking at the record. It covers faults that
/// nobody can ring about, such as a deleted FIFO, or a holder dying while both lookouts are frozen.
pub(crate) const PATROL: Duration = Duration::from_secs(30);

/// A participant's inbox: a FIFO or a pipe that never blocks, holding one byte for each ring.
#[derive(Clone, Debug)]
pub(crate) struct Doorbell {
    reader: Arc<OwnedFd>,
    writer: Arc<OwnedFd>,
}

impl Doorbell {
    /// `fifo` is open for both reading and writing.
    pub(super) fn of_fifo(fifo: OwnedFd) -> Self {
        let fifo = Arc::new(fifo);
        Self { reader: Arc::clone(&fifo), writer: fifo }
    }

    /// A doorbell that only this process can ring.
    pub fn private() -> std::io::Result<Self> {
        sys::pipe().map(|(reader, writer)| Self { reader: reader.into(), writer: writer.into() })
    }

    /// A full inbox drops the ring, and has enough in it to wake its owner.
    pub fn ring(&self, ring: Ring) {
        _ = rustix::io::write(&self.writer, &[Self::byte_of(ring)]);
    }

    pub(super) fn byte_of(ring: Ring) -> u8 {
        match ring {
            Ring::Later => b',',
            Ring::Soon => b'.',
            Ring::Now => b'!',
            Ring::Evicted => b'x',
        }
    }

    pub(super) fn ring_of(byte: u8) -> Ring {
        match byte {
            b',' => Ring::Later,
            b'.' => Ring::Soon,
            b'x' => Ring::Evicted,
            _ => Ring::Now,
        }
    }

    /// Empties the inbox, and returns the most urgent ring in it.
    pub fn answer(&self) -> Option<Ring> {
        let mut bytes = [0; 256];
        let mut most = None;
        loop {
            let length = rustix::io::read(&self.reader, &mut bytes).unwrap_or(0);
            most = most.max(bytes[..length].iter().copied().map(Self::ring_of).max());
            if length < bytes.len() {
                return most;
            }
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

/// A descriptor that becomes ready when someone is gone.
#[derive(Debug)]
pub(crate) enum Wire {
    /// The write end of a participant's FIFO.
    Presence(OwnedFd),
    Process(OwnedFd),
}

impl Wire {
    pub fn of_process(process: Process) -> Option<Self> {
        sys::death_wire(process).map(Self::Process)
    }

    /// How soon to look, if it has tripped.
    pub fn tripped(&self) -> Option<Ring> {
        sys::is_ready(self).then(|| match self {
            // One who leaves in good order removes its FIFO, and has rung whoever it let in.
            Self::Presence(fifo) if sys::info(fifo, c"").is_ok_and(|fifo| fifo.links == 0) => {
                Ring::Soon
            }
            _ => Ring::Now,
        })
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let (Self::Presence(fd) | Self::Process(fd)) = self;
        fd.as_fd()
    }
}
