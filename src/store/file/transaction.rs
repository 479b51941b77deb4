//! The one function that changes a record in a folder, and what its caller knows of itself.

use super::blobs::{self, Batch, TEMPORARY};
use super::floor;
use super::local::LocalPresence;
use super::peers::FolderPeers;
use super::record::{Loaded, OpenRecord};
use super::survivors::Survivors;
use crate::core::{Change, Effects, Name, Participation, Record, Token, Wake};
use crate::error::Result;
use crate::os::{self, Folder, Presence, Probe, RecordFile};
use crate::store::seam::{Body, Plan, Tail};

/// The participant whose session this is.
pub(super) struct Member {
    pub name: Name,
    pub token: Token,
    pub participation: Participation,
    pub presence: Option<LocalPresence>,
    /// A job works under its claim, which therefore ends only once that job is gone.
    pub has_job: bool,
    /// Its last grant was to a job, which may not have begun yet.
    is_for_job: bool,
    /// Its last request had to wait, so its next is likely to.
    has_waited: bool,
    /// The fence of its claim.
    fence: u64,
    /// Whether it was still a holder in the record that was lost, if that can be told.
    was_listed: Option<bool>,
}

/// The files of a transaction in progress.
pub(super) struct Locked<'a> {
    pub folder: &'a Folder,
    pub record: &'a mut OpenRecord,
    pub survivors: &'a mut Survivors,
}

pub(super) struct Committed {
    pub effects: Effects,
    /// Why a damaged record was set aside.
    pub repair: Option<String>,
    pub is_erased: bool,
}

impl Member {
    pub fn new(name: Name, token: Token) -> Self {
        Self {
            name,
            token,
            participation: Participation::Outside,
            presence: None,
            has_job: false,
            is_for_job: false,
            has_waited: false,
            fence: 0,
            was_listed: None,
        }
    }

    pub fn is_holder(&self) -> bool {
        matches!(self.participation, Participation::Holder { .. })
    }

    /// Whether it is a guard that holds the lease beside others.
    pub fn is_sharing_guard(&self) -> bool {
        self.participation == (Participation::Holder { is_sole_guard: false }) && !self.is_for_job
    }

    /// Makes the presence that it is likely to need, so that nobody waits for that behind the record's lock.
    pub fn get_ready_to_join(&mut self, folder: &Folder) {
        if self.has_waited && self.presence.is_none() {
            self.presence = LocalPresence::create(folder, self.token).ok();
        }
    }

    /// Read, decide, write. Returns `None`, with nothing written, if the file is no longer the
    /// record, or if a search for survivors or a new ledger is wanted.
    pub fn change(
        &mut self,
        Locked { folder, record: open, survivors }: Locked<'_>,
        plan: &Plan<'_>,
        batch: &mut Batch<'_>,
        body: &mut Body<'_>,
    ) -> Result<Option<Committed>> {
        let Some(size) = open.file.size_if_current(folder)? else {
            if self.is_holder() && self.was_listed.is_none() && !self.is_reachable(folder) {
                self.was_listed = Some(open.lists(self.token, folder, &self.name));
            }
            return Ok(None);
        };
        let Loaded { mut record, is_new, damage } = open.load(size, folder, &self.name)?;
        if is_new {
            record.start_above(floor::read(folder)?);
        }
        if let Some((tail, position)) = Tail::to_follow(plan.writes) {
            tail.borrow_mut().extend(blobs::journal(folder, position)?);
        }
        _ = folder.take_doubt();
        let may_restore = record.is_incomplete && self.is_sure_of_claim(folder);
        let mut peers =
            FolderPeers { folder, name: &self.name, survivors: Some(survivors), may_restore };
        let mut change = Change::new(&mut record, os::now(), &mut peers, self.token);
        let decided = body(&mut change);
        let mut effects = change.into_effects();
        if survivors.is_search_wanted() {
            return Ok(None);
        }
        decided.map_err(|refusal| folder.take_doubt().err().unwrap_or(refusal))?;
        if effects.syncs_account && !batch.has_ledger(&record.account) {
            return Ok(None);
        }
        let is_granted = effects.holding() == Some(true);
        if plan.joins && !is_granted {
            folder.take_doubt()?;
        }

        // If the record is deleted after a check made with the folder occupied, whoever starts afresh
        // grants nothing. So neither a grant nor a late swap can make a second holder.
        let mut is_alone = false;
        if open.prepare(&record)? || is_granted || self.is_holder() {
            is_alone = folder.occupy()?;
            if !self.is_holder() && open.file.size_if_current(folder)?.is_none() {
                return Ok(None);
            }
        }
        let needs_presence = match effects.participation {
            Some(Participation::Holder { is_sole_guard }) => {
                !(is_sole_guard && is_alone) || self.presence.is_some()
            }
            Some(Participation::Waiter) => true,
            Some(Participation::Outside) => false,
            None => plan.listens && self.presence.is_none() && record.is_held_by(self.token),
        };
        if needs_presence && !self.is_reachable(folder) {
            // On a full disk a job is known by the folder's lock, as a lone guard is, and a waiter polls.
            // Either may be the one that frees the disk.
            let mut own = record.holders.iter().filter(|it| it.token() == Some(self.token));
            let can_do_without = own.all(|it| it.job().is_some());
            match self.appear(folder, &record) {
                Err(error) if can_do_without && error.io_error().is_some_and(os::is_full) => {}
                appeared => appeared?,
            }
        }

        let erases = effects.may_write && batch.erases();
        if erases {
            floor::raise(folder, record.fence)?;
        }
        // The success goes before a sweep's journal: a crash between the two leaves a cycle with nothing left to do.
        effects.sync |= effects.syncs_account && !batch.apply_ledger(folder);
        if effects.may_write {
            batch.apply(folder)?;
        }
        let is_erased = erases || (effects.is_spent && erase_if_bare(folder, record.fence));
        let repair = damage.filter(|_| !is_erased).map(|fault| match open.set_aside(folder) {
            Some(path) => format!("{fault}; the old one is kept as {path}"),
            None => fault,
        });
        if is_granted {
            let own = record.holders.iter().rfind(|holder| holder.token() == Some(self.token));
            self.fence = own.map_or(record.fence, |own| own.fence);
            self.is_for_job = own.is_some_and(|own| own.job().is_some());
        }
        if !is_erased {
            if !effects.finished.is_empty() {
                blobs::add_history(folder, &effects.finished);
            }
            open.commit(record, folder)?;
        }
        if plan.joins && self.participation == Participation::Outside {
            self.has_waited = !is_granted;
        }
        (self.participation, self.was_listed) =
            (effects.participation.unwrap_or(self.participation), None);
        Ok(Some(Committed { effects, repair, is_erased }))
    }

    /// Whether others can wake it.
    fn is_reachable(&self, folder: &Folder) -> bool {
        self.presence.as_ref().is_some_and(|own| own.presence.is_in(folder))
    }

    /// Whether it is certain that the claim stood when the record was lost. A holder that others can
    /// wake would have been told of an eviction. One that they cannot needs the word of the old
    /// record, or if it never had a presence, that of the history.
    fn is_sure_of_claim(&self, folder: &Folder) -> bool {
        let inbox = self.presence.as_ref().map(|own| own.presence.inbox());
        // The message is put back, since the holder itself has yet to hear it.
        let heard = inbox.and_then(|inbox| inbox.take().inspect(|wake| inbox.wake(*wake)));
        let is_not_in_history = || {
            let (history, ended) = (blobs::history(folder), self.fence.to_string());
            history.is_ok_and(|it| !String::from_utf8_lossy(&it).contains(&ended))
        };
        let would_know = || match inbox {
            Some(_) => self.has_job || self.is_reachable(folder),
            None => is_not_in_history(),
        };
        self.is_holder()
            && heard != Some(Wake::Evicted)
            && (self.has_job || self.was_listed.unwrap_or_else(would_know))
    }

    fn appear(&mut self, folder: &Folder, record: &Record) -> Result<()> {
        self.presence = None;
        let is_waiter = !record.is_held_by(self.token);
        // Tidying costs more as the queue grows, so it gets rarer. The clock is the dice.
        let odds = record.waiters.len() as u64 + u64::from(!is_waiter);
        if os::now().steady.micros.unsigned_abs().is_multiple_of(odds) {
            tidy(folder, record);
        }
        self.presence = Some(LocalPresence::create(folder, self.token)?);
        Ok(())
    }
}

/// Erases a lease that has only a record and a history, and returns whether it did.
fn erase_if_bare(folder: &Folder, fence: u64) -> bool {
    folder.names().is_ok_and(|names| {
        names.iter().all(|name| blobs::is_passing(name))
            && floor::raise_in_passing(folder, fence)
            && blobs::erase(folder, names).is_ok()
    })
}

/// Removes what killed processes left that no record names. The record must be locked.
fn tidy(folder: &Folder, record: &Record) {
    for name in folder.names().unwrap_or_default() {
        let owner = |suffix| name.strip_suffix(suffix)?.split('.').next()?.parse::<Token>().ok();
        let is_stray = match (owner(Presence::SUFFIX), owner(TEMPORARY)) {
            (Some(token), _) => {
                !record.is_held_by(token)
                    && matches!(Presence::probe(folder, token), Probe::Dead | Probe::Missing)
            }
            (_, Some(token)) => !record.is_held_by(token),
            _ => name == RecordFile::SPARE && record.holders.len() + record.waiters.len() <= 1,
        };
        if is_stray {
            _ = folder.remove(&name);
        }
    }
}
