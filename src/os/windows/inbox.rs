//! What wakes a sleeping participant: a message in its inbox, or someone's death.

use std::io;
use std::os::windows::io::OwnedHandle;
use std::sync::Arc;

use uuid::Uuid;

use super::wait::Source;
use super::{event, processes};
use crate::core::{Process, Wake};

const MESSAGES: [(Wake, &str); 3] =
    [(Wake::Soon, "soon"), (Wake::Now, "now"), (Wake::Evicted, "evicted")];

/// An event for each of the [`MESSAGES`]. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Inbox(Arc<[OwnedHandle]>);

impl Inbox {
    /// An inbox that others can write to with [`Inbox::send`].
    pub(super) fn at(address: Uuid) -> io::Result<Self> {
        let events = MESSAGES.iter().map(|(_, part)| event::create(address, part));
        events.collect::<io::Result<_>>().map(Self)
    }

    /// An inbox that only this process can write to.
    pub fn private() -> io::Result<Self> {
        MESSAGES.iter().map(|_| event::unnamed()).collect::<io::Result<_>>().map(Self)
    }

    /// Returns whether there is an inbox at `address`.
    pub(super) fn send(address: Uuid, wake: Wake) -> bool {
        let mut parts = MESSAGES.iter().filter(|(message, _)| *message == wake);
        parts.any(|(_, part)| event::open(address, part).inspect(event::set).is_ok())
    }

    /// The same inbox, for another task to sleep on too.
    #[cfg(feature = "tokio")]
    pub fn duplicate(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    /// Ready while there is a message to take.
    pub fn source(&self) -> Source<'_> {
        Source(&self.0)
    }

    fn events(&self) -> impl Iterator<Item = (Wake, &OwnedHandle)> {
        MESSAGES.iter().map(|(message, _)| *message).zip(self.0.iter())
    }

    pub fn wake(&self, wake: Wake) {
        self.events().filter(|(message, _)| *message == wake).for_each(|(_, it)| event::set(it));
    }

    /// Empties the inbox, and returns the most urgent message in it.
    pub fn take(&self) -> Option<Wake> {
        let waiting = self.events().filter(|(_, it)| event::is_set(it));
        waiting.inspect(|(_, it)| event::reset(it)).map(|(message, _)| message).max()
    }
}

/// Becomes ready when someone is gone. It is their process, and then any event that they set if they
/// leave and the process stays.
#[derive(Debug)]
pub(crate) struct DeathWatch(Vec<OwnedHandle>);

impl DeathWatch {
    /// `None` if the process has ended, or cannot be watched.
    pub fn of_process(process: Process) -> Option<Self> {
        Some(Self(vec![processes::open_running(process)?]))
    }

    pub(super) fn or_leaving(mut self, farewell: Option<OwnedHandle>) -> Self {
        self.0.extend(farewell);
        self
    }

    pub fn source(&self) -> Source<'_> {
        Source(&self.0)
    }

    /// How soon to look at the record, if the one who is watched has gone.
    pub fn take(&self) -> Option<Wake> {
        // One who leaves in good order has woken whoever it let in.
        self.0
            .iter()
            .rposition(event::is_set)
            .map(|it| if it == 0 { Wake::Now } else { Wake::Soon })
    }
}
