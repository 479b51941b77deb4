//! What one participant knows of itself, and the one function that changes a record.

use super::blobs::{Batch, Logs};
use super::floor;
use super::folder::Folder;
use super::presence::{self, Presence};
use super::record::{self, Loaded, RecordFile, Source};
use super::survivors::Survivors;
use super::witness::Sight;
use crate::core::{Change, Effects, Name, Record, Ring, Token};
use crate::error::Result;
use crate::store::{Body, Plan};
use crate::sys;

/// How long the FIFO and the logs are taken to be as they were found, while nobody else changes the
/// record. They can be deleted at any moment, so one deleted that much earlier is no new case.
const TRUST_MICROS: i64 = 1000;

pub(super) struct Participant {
    pub name: Name,
    pub token: Token,
    pub presence: Option<Presence>,
    /// It holds the lease, and so has the folder occupied.
    pub holding: bool,
    /// Its FIFO should close when its claim ends: a job has a copy, or a waiter has no other way to hear.
    pub spent: bool,
    /// A job works under its claim, which therefore ends only once that job is gone.
    pub lent: bool,
    /// Whether it was still a holder in the record that was lost, if that can be told.
    was_listed: Option<bool>,
    pub repair: Option<String>,
    owes_tidying: bool,
    /// Its FIFO has been found in place.
    is_seen: bool,
    /// The reading of the steady clock at which the FIFO and the logs must be looked at again.
    trusts_until: i64,
}

/// The files of a transaction in progress.
pub(super) struct Locked<'a> {
    pub folder: &'a Folder,
    pub file: &'a mut RecordFile,
    pub logs: &'a mut Logs,
    pub survivors: &'a mut Survivors,
}

impl Participant {
    pub fn new(name: Name, token: Token) -> Self {
        Self {
            name,
            token,
            presence: None,
            holding: false,
            spent: false,
            lent: false,
            was_listed: None,
            repair: None,
            owes_tidying: false,
            is_seen: false,
            trusts_until: 0,
        }
    }

    /// Read, decide, write. Returns `None`, with nothing written, if the file is no longer the
    /// record or a search for survivors is wanted.
    pub fn change(
        &mut self,
        locked: Locked<'_>,
        plan: &Plan<'_>,
        batch: &mut Batch<'_>,
        body: &mut Body<'_>,
    ) -> Result<Option<Effects>> {
        let Locked { folder, file, logs, survivors } = locked;
        // With a grant likely, occupying first lets one check serve for both reading and writing.
        if plan.attend && file.was_left_idle() {
            folder.occupy()?;
        }
        let Some(size) = file.size_if_current(folder)? else {
            if self.holding && self.was_listed.is_none() && self.is_deaf(folder) {
                self.was_listed = Some(file.lists(self.token, folder, &self.name));
            }
            return Ok(None);
        };
        let Loaded { mut record, source } = file.load(size, folder, &self.name)?;
        if matches!(source, Source::Afresh { .. }) {
            record.start_above(floor::read(folder)?);
        }
        if !self.holding && !record.is_idle() {
            // Or we would take ourselves for someone at work.
            folder.vacate();
        }
        let now = sys::now();
        if source != Source::Ours || now.steady.micros > self.trusts_until {
            (self.trusts_until, self.is_seen) = (now.steady.micros + TRUST_MICROS, false);
            logs.doubt();
        }
        if plan.attend {
            self.attend(folder, &record)?;
        } else {
            self.tidy(folder, &record);
        }
        if record.unlisted {
            self.doubt_own_claim(folder, &record);
        }
        _ = folder.take_doubt();
        let mut sight = Sight::locked(folder, &self.name, survivors);
        let mut change = Change::new(&mut record, now, &mut sight, self.token);
        let decided = body(&mut change);
        let effects = change.effects;
        if survivors.is_search_wanted() {
            return Ok(None);
        }
        decided.map_err(|refusal| folder.take_doubt().err().unwrap_or(refusal))?;
        if plan.attend && effects.holding != Some(true) {
            folder.take_doubt()?;
            self.tidy(folder, &record);
        }
        let was_lost = matches!(source, Source::Afresh { .. }) || record.unlisted;
        self.spent |= !effects.dead.is_empty() || (self.holding && was_lost);

        // If the record is deleted after a check made with the folder occupied, whoever starts afresh
        // grants nothing. So neither a grant nor a late swap can make a second holder.
        let at_stake = file.prepare(&record)? || effects.holding == Some(true);
        if at_stake && folder.occupy()? && file.size_if_current(folder)?.is_none() {
            return Ok(None);
        }
        if effects.may_write {
            if batch.erases() {
                floor::raise(folder, record.fence)?;
            }
            batch.apply(folder, logs)?;
        }
        if !(effects.may_write && batch.erases()) {
            if let Some(fault) = source.damage() {
                let kept =
                    file.set_aside(folder).map(|path| format!("; the old one is kept as {path}"));
                self.repair = Some(fault + &kept.unwrap_or_default());
            }
            if !effects.finished.is_empty() {
                logs.add_history(folder, &effects.finished);
            }
            file.commit(record, folder)?;
        }
        (self.holding, self.was_listed) = (effects.holding.unwrap_or(self.holding), None);
        Ok(Some(effects))
    }

    /// Whether others have no FIFO to ring it through.
    fn is_deaf(&self, folder: &Folder) -> bool {
        !self.presence.as_ref().is_some_and(|presence| presence.is_in(folder))
    }

    /// A holder puts its claim back into a lost record unless it has heard of its eviction. One that
    /// could not have heard needs the word of the old record, and otherwise counts as evicted.
    fn doubt_own_claim(&self, folder: &Folder, record: &Record) {
        let is_sure =
            self.lent || self.was_listed == Some(true) || record::holds(record, self.token);
        if self.holding && !is_sure && self.is_deaf(folder) {
            self.presence.iter().for_each(|presence| presence.doorbell.ring(Ring::Evicted));
        }
    }

    /// A new holder leaves this to its next transaction, by when its job is under way.
    fn tidy(&mut self, folder: &Folder, record: &Record) {
        if std::mem::take(&mut self.owes_tidying) {
            presence::tidy(folder, record);
        }
    }

    fn attend(&mut self, folder: &Folder, record: &Record) -> Result<()> {
        if !self.is_seen && self.is_deaf(folder) {
            self.presence = None;
            // Tidying costs more as the queue grows, so it gets rarer. The token is the dice.
            self.owes_tidying =
                self.token.as_u64_pair().1.is_multiple_of(record.waiters.len() as u64 + 1);
            self.presence = Some(Presence::create(folder, self.token)?);
        }
        self.is_seen = true;
        Ok(())
    }
}
