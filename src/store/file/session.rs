//! One participant's session with a lease's folder: keeping it open, and locking its record.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::blobs::{self, Batch, VALUE};
use super::peers::{self, FolderPeers};
use super::record::{self, Backoff, Loaded, OpenRecord};
use super::survivors::Survivors;
use super::transaction::{Committed, Locked, Member};
use super::{FileStore, local};
use crate::core::{Holder, Name, Participation, Record, Token, Waiter};
use crate::error::{Error, Result};
use crate::os::{self, Folder, Inbox, OtherTree, Presence, ValueFolder};
use crate::path::{Stored, ValueFile, read_value};
use crate::store::logs::Logs;
use crate::store::seam::{Body, Lifeline, Plan, Session, Snapshot};
use crate::store::{SOON, Wakeups};

/// The pid of a session that has been disowned.
const NOBODY: u32 = 0;

pub(super) struct FileSession {
    store: Arc<FileStore>,
    me: Member,
    /// The process that it belongs to. A forked child must leave its files alone.
    pid: u32,
    /// Each is opened when it is needed, and kept unless descriptors may run short.
    folder: Option<Folder>,
    record: Option<OpenRecord>,
}

impl FileSession {
    pub fn new(store: Arc<FileStore>, name: Name, token: Token) -> Self {
        Self { store, me: Member::new(name, token), pid: os::pid(), folder: None, record: None }
    }

    fn open(&self, make: bool) -> Result<Option<Folder>> {
        let folder = FileStore::folder_name(&self.me.name);
        if make && self.me.is_holder() {
            self.store.reopen(&folder)
        } else {
            self.store.open(&folder, make)
        }
    }

    fn connect(&mut self, make: bool) -> Result<Option<&Folder>> {
        if self.folder.is_none() {
            self.folder = self.open(make)?;
        }
        Ok(self.folder.as_ref())
    }

    fn disconnect(&mut self) {
        (self.folder, self.record) = (None, None);
    }

    /// Reads from the folder. If that finds nothing, a folder kept open may have been removed, and
    /// the one now at its path is tried.
    fn read_with<T: Default>(
        &mut self,
        is_nothing: impl Fn(&T) -> bool,
        read: impl Fn(&Folder) -> Result<T>,
    ) -> Result<T> {
        if let Some(folder) = &self.folder {
            let found = read(folder)?;
            if !is_nothing(&found) || self.me.is_holder() {
                return Ok(found);
            }
            self.disconnect();
        }
        self.connect(false)?.map_or_else(|| Ok(T::default()), read)
    }

    /// Closes what can be opened again, so that a guard keeps two descriptors and a waiter one. While
    /// this process has few participants, a waiter and a sole guard keep the record open too: if every
    /// file is deleted, that is how the guard knows that it was still the holder.
    fn close_spare_files(&mut self) {
        let is_present = self.me.presence.is_some();
        let has_spare = is_present || !self.me.is_holder();
        if (is_present && self.me.is_sharing_guard()) || (has_spare && local::is_crowded()) {
            if self.me.is_holder() { self.record = None } else { self.disconnect() }
        }
    }

    /// Locks the record and changes it, starting again whenever that cannot be done at once.
    fn commit(
        &mut self,
        plan: &Plan<'_>,
        batch: &mut Batch<'_>,
        body: &mut Body<'_>,
    ) -> Result<Committed> {
        let (mut backoff, mut survivors) = (Backoff::new(plan.lock_wait), Survivors::default());
        loop {
            self.connect(true)?;
            let Self { folder: Some(folder), record: slot, me, .. } = self else { continue };
            if slot.is_none() {
                *slot = OpenRecord::open(folder)?;
            }
            let Some(record) = slot else {
                // The folder was removed, and the next is made afresh.
                self.disconnect();
                continue;
            };
            batch.stage(folder, me.token)?;
            if plan.joins {
                me.get_ready_to_join(folder);
            }
            let mut lock = record.file.lock();
            let locked = match lock.try_write() {
                Ok(locked) => locked,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    match backoff.next(&record.file, folder)? {
                        Duration::ZERO => std::thread::yield_now(),
                        pause => {
                            self.close_spare_files();
                            std::thread::sleep(pause);
                        }
                    }
                    continue;
                }
                Err(cause) => return Err(folder.error("lock", os::RecordFile::NAME, cause)),
            };
            let files = Locked { folder, record, survivors: &mut survivors };
            let committed = me.change(files, plan, batch, body);
            if !me.is_holder() {
                folder.vacate();
            }
            drop(locked);
            if let Some(committed) = committed? {
                return Ok(committed);
            }
            *slot = None;
            survivors.search(|job| FolderPeers::new(folder, &me.name).survivor(job).0);
        }
    }

    /// Removes its presence, and with it the last sign that it took part.
    fn vanish(&mut self) {
        let token = self.me.token;
        if self.me.presence.take().is_some()
            && let Ok(Some(folder)) = self.connect(false)
        {
            Presence::remove(folder, token);
        }
    }
}

impl Session for FileSession {
    fn transact(&mut self, plan: &Plan<'_>, body: &mut Body<'_>) -> Result<Option<String>> {
        let mut batch = Batch::new(plan.writes);
        let committed = self.commit(plan, &mut batch, body);
        let Some(folder) = &self.folder else { return committed.map(|it| it.repair) };
        // Nobody is woken to a result that is not yet on the disk.
        let must_last = committed.as_ref().is_ok_and(|it| it.effects.sync);
        let lasting = self.record.as_ref().filter(|_| must_last);
        let synced = batch.finish(folder).and(lasting.map_or(Ok(()), |it| it.file.sync(folder)));
        if let Ok(Committed { effects, .. }) = &committed {
            for (token, wake) in &effects.wakes {
                Presence::wake(folder, *token, *wake);
            }
            effects.dead.iter().for_each(|token| Presence::remove(folder, *token));
        }
        if self.me.participation == Participation::Outside {
            self.vanish();
            if committed.as_ref().is_ok_and(|it| it.is_erased) {
                self.disconnect();
            }
        } else if committed.is_err() || self.me.is_holder() {
            self.close_spare_files();
        }
        committed.and_then(|committed| synced.map(|()| committed.repair))
    }

    fn snapshot(&mut self, drops_dead: bool) -> Result<Snapshot> {
        let mut tries = 0;
        loop {
            let bytes = self.read_with(Vec::is_empty, record::read_unlocked)?;
            let (Some(folder), name) = (&self.folder, &self.me.name) else {
                return Ok(Snapshot::new(Record::new(self.me.name.clone()), os::now(), false));
            };
            let Loaded { record, damage, .. } = record::interpret(&bytes, folder, name)?;
            let holders = record.holders.len();
            let mut snapshot = Snapshot { damage, ..Snapshot::new(*record, os::now(), true) };
            if !drops_dead {
                return Ok(snapshot);
            }
            snapshot.drop_dead(&mut FolderPeers::new(folder, name));
            let orphans = snapshot.record.holders.iter().filter(|it| peers::is_orphaned(it));
            snapshot.unsupervised = orphans.map(|holder| holder.fence).collect();
            tries += 1;
            if snapshot.record.is_incomplete && tries < 10 {
                // The first grant of a lease occupies the folder a moment before it is written down.
                std::thread::sleep(Duration::from_millis(2));
                continue;
            }
            // A holder that released after the record was read looks just like one that crashed.
            let has_dead =
                snapshot.record.holders.len() < holders || !snapshot.unsupervised.is_empty();
            if !has_dead || tries == 100 || record::read_unlocked(folder)? == bytes {
                return Ok(snapshot);
            }
        }
    }

    fn history(&mut self) -> Result<Vec<u8>> {
        self.read_with(Vec::is_empty, blobs::history)
    }

    fn journal(&mut self, position: u64) -> Result<(Vec<u8>, u64)> {
        self.read_with(|(_, end)| *end == 0, |folder| blobs::journal(folder, position))
    }

    fn value(&mut self) -> Result<Option<Stored>> {
        self.read_with(Option::is_none, |folder| {
            read_value(folder.open_value(VALUE)).map_err(|it| folder.error("read", VALUE, it))
        })
    }

    fn keeps_a_value(&mut self) -> Result<bool> {
        Ok(self.value()?.is_some() || self.value_file()?.has_copies())
    }

    fn value_file(&mut self) -> Result<ValueFile> {
        let path = self.store.path.clone();
        let missing = || Error::file("open", &path, io::ErrorKind::NotFound);
        let folder = self.connect(true)?.ok_or_else(missing)?;
        ValueFile::new(folder.path().into(), VALUE.into(), |name| {
            ValueFolder::of_lease(folder, name)
        })
    }

    fn logs(&mut self, make: bool) -> Result<Logs> {
        Ok(Logs { folder: self.open(make)?, archive: None })
    }

    fn inbox(&self) -> Option<&Inbox> {
        self.me.presence.as_ref().map(|own| own.presence.inbox())
    }

    fn watch(&mut self, holders: &[Holder], waiters: &[Waiter]) -> Wakeups {
        let (name, is_present) = (self.me.name.clone(), self.me.presence.is_some());
        let mut watch = match self.connect(false) {
            Ok(Some(folder)) => FolderPeers::new(folder, &name).watch(is_present, holders, waiters),
            _ => Wakeups::after(SOON),
        };
        if !is_present && self.me.participation == Participation::Waiter {
            watch.within(SOON);
        } else if !is_present {
            // Only an onlooker cares whether a job that lives on still has its supervisor.
            watch.deaths.extend(holders.iter().filter_map(peers::orphaning));
        }
        self.close_spare_files();
        watch
    }

    fn processes_of<'a>(&'a mut self, holder: &'a Holder) -> Option<OtherTree<'a>> {
        let name = self.me.name.clone();
        peers::tree_of(holder.job()?, self.connect(false).ok()??, &name)
    }

    fn lifeline(&mut self) -> Result<Lifeline> {
        self.me.has_job = true;
        let own = self.me.presence.as_ref().map(|own| &own.presence);
        let lent =
            self.folder.as_ref().map_or(Ok(Vec::new()), |folder| Presence::lend(own, folder));
        lent.map(Lifeline::Inherited).map_err(|cause| Error::os("hand the lease to the job", cause))
    }

    fn disown(&mut self) {
        self.pid = NOBODY;
    }

    /// A job's session is never used again: a daemon that the job left has inherited its token and its
    /// descriptors.
    fn is_reusable(&self) -> bool {
        !self.me.has_job && self.me.participation == Participation::Outside
    }
}

impl Drop for FileSession {
    fn drop(&mut self) {
        // If no child has it, this is its end, which those in this process would not see.
        if let (Some(folder), NOBODY) = (&self.folder, self.pid) {
            local::wake_all(folder);
        }
        if self.me.participation == Participation::Outside || self.pid != os::pid() {
            return;
        }
        self.vanish();
        if let Ok(Some(folder)) = self.connect(false) {
            folder.vacate();
            local::wake_all(folder);
        }
    }
}
