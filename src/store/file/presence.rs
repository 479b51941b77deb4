//! Presence: each participant keeps a FIFO open, and the kernel tells others when nobody does.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::folder::{Folder, OPEN, TEMPORARY, name_for};
use super::record::{SPARE, holds};
use crate::core::{Record, Ring, Token};
use crate::error::Result;
use crate::store::Doorbell;
use crate::sys::{self, FileId};

const SUFFIX: &str = ".fifo";

/// The participants in this process.
static LOCAL: Mutex<BTreeMap<Key, Local>> = Mutex::new(BTreeMap::new());

/// A pid, which keeps a forked child from taking its parent's participants for its own, then a
/// token and a lease's folder, since one request for several leases has one token.
type Key = (u32, Token, Arc<Path>);

struct Local {
    doorbell: Doorbell,
    /// Those in this process that are rung when it ends, in whatever way it does.
    followers: Vec<Key>,
}

/// Whether this process has so many participants that each should keep few descriptors open.
pub(super) fn is_crowded() -> bool {
    sys::lock(&LOCAL).len() > 16
}

pub(super) struct Presence {
    pub doorbell: Doorbell,
    pub name: CString,
    id: FileId,
    key: Key,
}

impl Presence {
    /// Called under the guard, so that [`tidy`] never meets a FIFO that is not yet open.
    pub fn create(folder: &Folder, token: Token) -> Result<Self> {
        let name = name_for(token, SUFFIX);
        let create = || {
            folder.create(&name, FileType::Fifo, |name| {
                sys::make_fifo(folder.as_fd(), &folder.path, name)?;
                // With a read-only descriptor, `poll` would spin once a prober had come and gone.
                rustix::fs::openat(folder, name, OPEN | OFlags::RDWR, Mode::empty())
                    .inspect_err(|_| folder.remove(name))
            })
        };
        let fifo = create().or_else(|errno| match errno {
            Errno::EXIST => {
                folder.remove(&name);
                create()
            }
            _ => Err(errno),
        });
        let (info, fifo) = fifo
            .and_then(|fifo| Ok((sys::info(&fifo, c"")?, fifo)))
            .map_err(|errno| folder.error("create", &name, errno))?;
        let key: Key = (sys::pid(), token, folder.path.as_path().into());
        let doorbell = Doorbell::of_fifo(fifo);
        let local = Local { doorbell: doorbell.clone(), followers: Vec::new() };
        sys::lock(&LOCAL).insert(key.clone(), local);
        Ok(Self { doorbell, name, id: info.id, key })
    }

    /// Has this rung when the participant `token` ends. Returns false if that is not in this process.
    pub fn follow_local(&self, token: Token) -> bool {
        let (mut all, key) = (sys::lock(&LOCAL), (self.key.0, token, Arc::clone(&self.key.2)));
        let Some(mut followed) = all.remove(&key) else { return false };
        followed.followers.retain(|follower| *follower != self.key && all.contains_key(follower));
        followed.followers.push(self.key.clone());
        all.insert(key, followed);
        true
    }

    /// Whether others can still find it.
    pub fn is_in(&self, folder: &Folder) -> bool {
        sys::info(folder, &self.name).is_ok_and(|info| info.id == self.id)
    }

    /// False in a forked child, which must leave it alone.
    pub fn is_ours(&self) -> bool {
        self.key.0 == sys::pid()
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.is_ours() {
            let mut all = sys::lock(&LOCAL);
            let followers = all.remove(&self.key).map(|local| local.followers).unwrap_or_default();
            for follower in followers.iter().filter_map(|key| all.get(key)) {
                follower.doorbell.ring(Ring::Soon);
            }
        }
    }
}

pub(super) enum Probe {
    /// The write end, which reports an error once the participant is gone.
    Alive(OwnedFd),
    Dead,
    /// The FIFO is not there to ask.
    Missing,
    /// It cannot be opened, for want of permission or descriptors.
    Unsure,
}

pub(super) fn probe(folder: &Folder, token: Token) -> Probe {
    match open(folder, token, OFlags::WRONLY) {
        Ok(fifo) => Probe::Alive(fifo),
        Err(Errno::NXIO) => Probe::Dead,
        Err(Errno::NOENT | Errno::LOOP | Errno::ISDIR) => Probe::Missing,
        Err(errno) => {
            folder.note_doubt(errno);
            Probe::Unsure
        }
    }
}

fn open(folder: &Folder, token: Token, flags: OFlags) -> Result<OwnedFd, Errno> {
    let fifo = rustix::fs::openat(folder, name_for(token, SUFFIX), OPEN | flags, Mode::empty())?;
    let info = sys::info(&fifo, c"")?;
    if info.kind == FileType::Fifo && info.links <= 1 { Ok(fifo) } else { Err(Errno::NOENT) }
}

/// Rings a participant, and returns whether its FIFO was there. The descriptor is read-write, or a
/// dead peer would raise SIGPIPE in the program that embeds us.
pub(super) fn ring(folder: &Folder, token: Token, ring: Ring) -> bool {
    open(folder, token, OFlags::RDWR).map(|fifo| Doorbell::of_fifo(fifo).ring(ring)).is_ok()
}

pub(super) fn identify(folder: &Folder, token: Token) -> Option<FileId> {
    sys::info(folder, &name_for(token, SUFFIX))
        .ok()
        .filter(|info| info.kind == FileType::Fifo)
        .map(|info| info.id)
}

pub(super) fn remove(folder: &Folder, token: Token) {
    folder.remove(&name_for(token, SUFFIX));
}

/// Removes what killed processes left that no record names. Called under the guard.
pub(super) fn tidy(folder: &Folder, record: &Record) {
    for name in folder.names().unwrap_or_default() {
        let owner = |suffix| {
            name.to_str().ok()?.strip_suffix(suffix)?.split('.').next()?.parse::<Token>().ok()
        };
        let holds = |token| holds(record, token);
        let is_stray = match (owner(SUFFIX), owner(TEMPORARY)) {
            (Some(token), _) => {
                !holds(token) && matches!(probe(folder, token), Probe::Dead | Probe::Missing)
            }
            (_, Some(token)) => !holds(token),
            _ => *name == *SPARE && record.holders.len() + record.waiters.len() <= 1,
        };
        if is_stray {
            folder.remove(&name);
        }
    }
}
