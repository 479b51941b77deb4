//! One participant's session with a lease's folder: keeping it open, and locking its record.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::FileStore;
use super::blobs::{self, Batch, Logs, VALUE};
use super::folder::Folder;
use super::participant::{Locked, Participant};
use super::presence::{self, Presence};
use super::record::{self, Backoff, Loaded, RecordFile};
use super::survivors::Survivors;
use super::witness::{self, Sight};
use crate::core::{Effects, Holder, Name, Record, StopStep, Token};
use crate::error::{Error, Result};
use crate::store::shelf::read_value;
use crate::store::{
    Blob, Body, Doorbell, Plan, Pursuit, Remains, Session, Shelf, Snapshot, Stored, Watch,
};
use crate::sys;

pub(super) struct FileSession {
    store: Arc<FileStore>,
    me: Participant,
    open: Option<Open>,
}

struct Open {
    folder: Folder,
    record: Option<RecordFile>,
    logs: Logs,
}

impl FileSession {
    pub fn new(store: Arc<FileStore>, name: Name, token: Token) -> Self {
        Self { store, me: Participant::new(name, token), open: None }
    }

    fn connect(&mut self, create: bool) -> Result<Option<(&mut Open, &mut Participant)>> {
        if self.open.is_none() {
            let folder =
                Folder::open(&self.store.path, &FileStore::folder_name(&self.me.name), create)?;
            self.open = folder.map(|folder| Open { folder, record: None, logs: Logs::default() });
        }
        Ok(self.open.as_mut().map(|open| (open, &mut self.me)))
    }

    /// Reads from the folder. If that finds nothing, a folder kept open may have been removed, and
    /// the one now at its path is tried.
    fn look<T: Default>(
        &mut self,
        is_nothing: impl Fn(&T) -> bool,
        read: impl Fn(&Folder) -> Result<T>,
    ) -> Result<T> {
        if let Some(open) = &self.open {
            let found = read(&open.folder)?;
            if !is_nothing(&found) || self.me.holding {
                return Ok(found);
            }
            self.open = None;
        }
        self.connect(false)?.map_or_else(|| Ok(T::default()), |(open, _)| read(&open.folder))
    }

    fn sight(&mut self) -> Option<Sight<'_>> {
        let (open, me) = self.connect(false).ok()??;
        Some(Sight::new(&open.folder, &me.name))
    }

    /// Closes what a sleeper can open again, if this process may run short of descriptors.
    fn economise(&mut self) {
        if !self.me.holding && presence::is_crowded() {
            self.open = None;
        }
    }

    fn commit(
        &mut self,
        plan: &Plan<'_>,
        batch: &mut Batch<'_>,
        body: &mut Body<'_>,
    ) -> Result<Effects> {
        let (mut backoff, mut survivors) = (Backoff::new(plan.patience), Survivors::default());
        loop {
            let Some((Open { folder, record: slot, logs }, me)) = self.connect(true)? else {
                continue;
            };
            let file =
                slot.take().map_or_else(|| RecordFile::open(folder), |kept| Ok(Some(kept)))?;
            let Some(mut file) = file else {
                (self.open, self.me.holding) = (None, false);
                continue;
            };
            batch.stage(folder, me.token)?;
            if !file.try_lock(folder)? {
                let pause = backoff.next(&file, folder)?;
                *slot = Some(file);
                if pause.is_zero() {
                    std::thread::yield_now();
                } else {
                    self.economise();
                    std::thread::sleep(pause);
                }
                continue;
            }
            let locked = Locked { folder, file: &mut file, logs, survivors: &mut survivors };
            let effects = me.change(locked, plan, batch, body);
            if !me.holding {
                folder.vacate();
            }
            file.unlock();
            *slot = Some(file).filter(|_| !matches!(effects, Ok(None)));
            if let Some(effects) = effects? {
                return Ok(effects);
            }
            survivors.search(|job| Sight::new(folder, &me.name).liveness(job));
        }
    }
}

impl Session for FileSession {
    fn transact(&mut self, plan: &Plan<'_>, body: &mut Body<'_>) -> Result<()> {
        let mut batch = Batch::new(plan.writes);
        let effects = self.commit(plan, &mut batch, body);
        let Some(Open { folder, logs, record }) = &self.open else { return effects.map(drop) };
        // Nobody is woken to a result that is not yet on the disk.
        let lasting = record.as_ref().filter(|_| effects.as_ref().is_ok_and(|it| it.sync));
        let synced = batch.finish(folder, logs).and(lasting.map_or(Ok(()), |it| it.sync(folder)));
        let effects = effects.inspect_err(|_| self.economise())?;
        if let Some(Open { folder, .. }) = &self.open {
            effects
                .rings
                .iter()
                .for_each(|(token, ring)| _ = presence::ring(folder, *token, *ring));
            effects.dead.iter().for_each(|token| presence::remove(folder, *token));
        }
        if self.sight().is_some_and(|mut sight| effects.needs_recall(&mut sight)) {
            _ = self.transact(&Plan::default(), &mut |change| {
                change.recall();
                Ok(())
            });
        }
        synced
    }

    fn inspect(&mut self, survey: bool) -> Result<Snapshot> {
        let mut tries = 0;
        loop {
            let bytes = self.look(Vec::is_empty, record::glance)?;
            let (Some(Open { folder, .. }), me) = (&self.open, &self.me) else {
                return Ok(Snapshot::new(Record::new(self.me.name.clone()), sys::now(), false));
            };
            let Loaded { record, source } = record::interpret(&bytes, folder, &me.name)?;
            let damage = source.damage();
            let mut snapshot = Snapshot { damage, ..Snapshot::new(*record, sys::now(), true) };
            let found_dead = survey && snapshot.survey(&mut Sight::new(folder, &me.name));
            tries += 1;
            if survey && snapshot.record.unlisted && tries < 10 {
                // The first grant of a lease occupies the folder a moment before it is written down.
                std::thread::sleep(Duration::from_millis(2));
                continue;
            }
            // A holder that released after the record was read looks just like one that crashed.
            if !found_dead || tries == 100 || record::glance(folder)? == bytes {
                return Ok(snapshot);
            }
        }
    }

    fn read(&mut self, blob: Blob) -> Result<Vec<u8>> {
        self.look(Vec::is_empty, |folder| blobs::read(folder, blob))
    }

    fn value(&mut self) -> Result<Option<Stored>> {
        self.look(Option::is_none, |folder| {
            let stored = read_value(
                folder.as_fd(),
                OsStr::from_bytes(VALUE.to_bytes()),
                Shelf::IN_STORE,
                folder.is_shared(),
            );
            stored.map_err(|cause| folder.error("read", VALUE, cause))
        })
    }

    fn shelf(&mut self) -> Result<Shelf> {
        let path = self.store.path.clone();
        let (Open { folder, .. }, _) =
            self.connect(true)?.ok_or_else(|| Error::file("open", &path, Errno::NOENT))?;
        let fd = folder.reopen().map_err(|errno| Error::file("open", &folder.path, errno))?;
        Shelf::new(
            fd,
            folder.path.clone(),
            OsStr::from_bytes(VALUE.to_bytes()).into(),
            folder.is_shared(),
        )
    }

    fn doorbell(&self) -> Option<&Doorbell> {
        self.me.presence.as_ref().map(|presence| &presence.doorbell)
    }

    fn watch(&mut self, holders: &[Holder], waiters: &[Token]) -> Watch {
        let mut watch = match self.connect(false) {
            Ok(Some((open, me))) => {
                Sight::new(&open.folder, &me.name).watch(me.presence.as_ref(), holders, waiters)
            }
            _ => Watch { blind: true, ..Watch::default() },
        };
        if self.me.presence.is_none() {
            // Only an onlooker cares whether a job that lives on still has its supervisor.
            watch.wires.extend(holders.iter().filter_map(witness::orphaning));
        }
        self.economise();
        watch
    }

    fn pursue(&mut self, holder: &Holder, step: StopStep) -> Pursuit {
        self.sight().and_then(|sight| sight.pursue(holder, step)).unwrap_or(Pursuit::Hidden)
    }

    fn remains(&mut self, holder: &Holder) -> Option<Remains> {
        self.sight()?.remains(holder.job()?)
    }

    fn lend(&mut self) -> Result<Vec<OwnedFd>> {
        (self.me.spent, self.me.lent) = (true, true);
        let (Some(open), Some(presence)) = (&self.open, &self.me.presence) else {
            return Ok(Vec::new());
        };
        // Append mode means nothing to a FIFO. It marks this descriptor as the job's.
        let marked = rustix::fs::fcntl_setfl(&presence.doorbell, OFlags::APPEND | OFlags::NONBLOCK)
            .map_err(Into::into);
        let lent = marked.and_then(|()| {
            [presence.doorbell.as_fd(), open.folder.as_fd()]
                .iter()
                .map(|fd| fd.try_clone_to_owned())
                .collect()
        });
        lent.map_err(|cause: std::io::Error| Error::os("hand the lease to the job", cause))
    }

    fn is_reusable(&self) -> bool {
        !self.me.spent && !self.me.holding
    }

    fn take_repair(&mut self) -> Option<String> {
        self.me.repair.take()
    }
}

impl Drop for FileSession {
    fn drop(&mut self) {
        let Some(presence) = self.me.presence.take().filter(Presence::is_ours) else { return };
        if let Ok(Some((open, _))) = self.connect(false) {
            open.folder.remove(&presence.name);
            open.folder.vacate();
        }
    }
}
