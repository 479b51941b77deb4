//! A participant's presence: a FIFO that it keeps open. Others wake it through that, and the kernel
//! tells them when no process has it open any more.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::access::OPEN;
use super::folder::Folder;
use super::inbox::{DeathWatch, Inbox};
use super::platform;
use super::spawn::Lent;
use crate::core::{Token, Wake};
use crate::error::Result;
use crate::os::files::FileId;
use crate::os::presence::Probe;

/// How many waiters one process should keep in a store.
/// Each has one descriptor.
pub(crate) const MAX_OWN_WAITERS: usize = 512;

pub(crate) struct Presence {
    inbox: Inbox,
    token: Token,
    id: FileId,
}

fn name_of(token: Token) -> String {
    format!("{token}{}", Presence::SUFFIX)
}

impl Presence {
    /// Follows a participant's token in the name of its file.
    pub const SUFFIX: &str = ".fifo";

    /// Unless the record is locked, whoever tidies the folder may remove it before it is open. Check
    /// with [`Presence::is_in`] then.
    pub fn create(folder: &Folder, token: Token) -> Result<Self> {
        let name = name_of(token);
        let make = |name: &OsStr| {
            platform::make_fifo(folder.fd.as_fd(), folder.path(), name)?;
            // With a read-only descriptor, `poll` would spin once a prober had come and gone.
            rustix::fs::openat(&folder.fd, name, OPEN | OFlags::RDWR, Mode::empty())
                .inspect_err(|_| _ = folder.remove(&name.to_string_lossy()))
        };
        let create =
            || folder.access.create(folder.fd.as_fd(), name.as_ref(), FileType::Fifo, make);
        let fifo = create().or_else(|errno| match errno {
            Errno::EXIST if folder.remove(&name).is_ok() => create(),
            _ => Err(errno),
        });
        let ((info, _), fifo) = fifo
            .and_then(|fifo| Ok((platform::info(&fifo, "")?, fifo)))
            .map_err(|errno| folder.error("create", &name, errno))?;
        Ok(Self { inbox: Inbox::of_fifo(fifo), token, id: info.id })
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    /// Whether others can still find it.
    pub fn is_in(&self, folder: &Folder) -> bool {
        identify(folder, self.token) == Some(self.id)
    }

    /// What a job must inherit to keep its `own` presence, if it has one, and the folder occupied.
    pub fn lend(own: Option<&Self>, folder: &Folder) -> io::Result<Vec<Lent>> {
        let marker = own.map(|own| Lent::marker(own.inbox.reader.try_clone()?));
        marker.into_iter().chain([Lent::copy_of(&folder.fd)]).collect()
    }

    pub fn probe(folder: &Folder, token: Token) -> Probe {
        match open(folder, token, OFlags::WRONLY) {
            Ok(fifo) => Probe::Alive(platform::SEES_FIFO_CLOSE.then(|| DeathWatch::of_fifo(fifo))),
            Err(Errno::NXIO) => Probe::Dead,
            Err(Errno::NOENT | Errno::LOOP | Errno::ISDIR) => Probe::Missing,
            Err(errno) => {
                folder.doubt.set(Some(errno));
                Probe::Unsure
            }
        }
    }

    /// For a presence that is [`Probe::Alive`] with no way to hear of its end. This is ready once it is
    /// removed, or once `keeper`, the pid of a process that has it open, may have let it go.
    pub fn watch_keeper(folder: &Folder, token: Token, keeper: u32) -> Option<DeathWatch> {
        let death = DeathWatch::of_kept_fifo(open(folder, token, OFlags::WRONLY).ok()?, keeper)?;
        // Probed again, since what came before the watch began is not reported.
        open(folder, token, OFlags::WRONLY).ok().and(Some(death))
    }

    /// Wakes a participant, and returns whether it has a presence.
    pub fn wake(folder: &Folder, token: Token, wake: Wake) -> bool {
        // Read-write, or a dead peer would raise SIGPIPE in the program that embeds us.
        open(folder, token, OFlags::RDWR).map(|fifo| Inbox::of_fifo(fifo).wake(wake)).is_ok()
    }

    /// Removes what is left of a participant's presence.
    pub fn remove(folder: &Folder, token: Token) {
        _ = folder.remove(&name_of(token));
    }
}

fn open(folder: &Folder, token: Token, flags: OFlags) -> Result<OwnedFd, Errno> {
    let fifo = rustix::fs::openat(&folder.fd, name_of(token), OPEN | flags, Mode::empty())?;
    let (info, kind) = platform::info(&fifo, "")?;
    if kind == FileType::Fifo && info.links <= 1 { Ok(fifo) } else { Err(Errno::NOENT) }
}

pub(super) fn identify(folder: &Folder, token: Token) -> Option<FileId> {
    let (info, kind) = platform::info(&folder.fd, &name_of(token)).ok()?;
    (kind == FileType::Fifo).then_some(info.id)
}
