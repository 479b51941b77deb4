//! What the end of a claim adds to the history and to the account.
//!
//! Holding a lease is not doing its work. A reader, a claim that was only released and a lease taken
//! beside another are listed in the history, and change nothing in the account.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::holding::Claimant;
use super::stopping::Loss;
use crate::core::work::account::{Account, Followed, Success};
use crate::core::work::terms::Terms;
use crate::core::{
    Change, Ending, Holder, Mode, Outcome, Purpose, RunEntry, SweepState, Work, span,
};

/// How many hosts can share work that is due once a boot.
pub(super) const MAX_HOSTS: usize = 1000;

/// Containers that share a folder may each have a boot id of their own.
const MAX_LOCAL_BOOTS: usize = 16;

impl Change<'_> {
    /// The account, for changing it.
    pub(super) fn account(&mut self) -> &mut Account {
        self.record.account.serial = self.record.account.serial.saturating_add(1);
        &mut self.record.account
    }

    /// Records how `holder`'s claim ends, unless that has been done. `boot` is that of its machine, and
    /// `stays` is true if it keeps the lease for a hook.
    pub(super) fn record_ending(
        &mut self,
        holder: &Holder,
        ending: Ending,
        boot: Uuid,
        stays: bool,
    ) {
        if holder.provisional || holder.is_in_hook() {
            return;
        }
        let (now, is_scheduled) = (self.now.wall, holder.purpose == Purpose::Scheduled);
        self.record.last_used = Some(now);
        let Ending::Ran { outcome, exit_code, work } = ending else {
            if ending == Ending::NothingToDo && holder.seat().does_the_work() {
                self.note_done(is_scheduled);
            }
            return;
        };
        self.record.runs = self.record.runs.wrapping_add(1);
        // It was cut short once its result was in the ledger.
        if let Some(run) = self.record.account.last_run().filter(|run| run.fence == holder.fence) {
            self.effects.finished.push(run.clone());
            return;
        }
        let run = RunEntry::of(holder, outcome, exit_code, now);
        self.effects.finished.push(run.clone());
        let is_complete =
            self.record.sweep.is_some_and(|sweep| sweep.state == SweepState::Completed);
        if outcome == Outcome::Released
            || (holder.mode == Mode::Worker && is_complete && !outcome.is_success())
        {
            return;
        }
        self.owe_hook(holder, &run, stays);
        if holder.seat().does_the_work() {
            let success = outcome.is_success().then(|| self.succeed(holder, work, boot));
            let account = self.account();
            let was_sound = !account.is_failing && account.scheduled_success().is_some();
            account.add_run(run, is_scheduled, success);
            // Or the ledger would go on telling of the success before it.
            self.effects.syncs_account |= was_sound && self.record.account.is_failing;
        }
    }

    pub fn keep_terms(&mut self, terms: &Terms) {
        let (now, account) = (self.now.wall, &self.record.account);
        if account.has_terms(terms, now) {
            return;
        }
        let since = account.in_force_since(terms, now).unwrap_or(now);
        let says_anything = terms.is_scheduled() || terms.retry_after.is_some();
        self.account().terms = says_anything.then(|| Terms { given: now, since, ..terms.clone() });
    }

    /// Also syncs them. A time of a cron expression that passes in a power cut is made up only if it is known
    /// to have been in force.
    pub fn keep_lasting_terms(&mut self, terms: &Terms) {
        self.keep_terms(terms);
        self.effects.syncs_account = true;
    }

    /// Notes that a call on `terms` has found the work due, and its condition not met.
    pub fn note_unmet(&mut self, terms: &Terms) {
        self.keep_terms(terms);
        let now = self.now.wall;
        self.account().unmet_since.get_or_insert(now);
    }

    /// Says which successes of other leases the caller's run has followed, in case it succeeds.
    pub fn follow(&mut self, claimant: Claimant<'_>, followed: &Followed) -> Result<(), Loss> {
        self.verified(claimant)?.followed.clone_from(followed);
        Ok(())
    }

    /// Notes that a caller with no claim has found the work done.
    pub fn note_done(&mut self, is_scheduled: bool) {
        let now = self.now.wall;
        self.account().add_fresh(is_scheduled, now);
    }

    fn succeed(&mut self, holder: &Holder, work: Work, boot: Uuid) -> Success {
        let (now, is_scheduled) = (self.now, holder.purpose == Purpose::Scheduled);
        let has_hosts = self.lease_timeout.is_some();
        let account = self.account();
        let has_marked = account.unfinished == Some(holder.fence);
        // A reader has not made whole what an earlier run left.
        if (is_scheduled || has_marked) && holder.mode != Mode::Shared {
            account.unfinished = None;
        }
        if is_scheduled {
            let is_by_boot =
                account.terms.as_ref().is_some_and(|it| it.every.as_deref() == Some("boot"));
            account
                .add_boot(boot, if has_hosts && is_by_boot { MAX_HOSTS } else { MAX_LOCAL_BOOTS });
        }
        self.effects.syncs_account |= is_scheduled || has_marked;
        let by_steady_clock = Duration::from_micros(now.steady.micros.abs_diff(holder.granted));
        Success {
            fence: holder.fence,
            started: work.began.unwrap_or(holder.since),
            finished: now.wall,
            // A detached claim may date from an earlier boot, and so from another steady clock.
            took: by_steady_clock.min(span(holder.since, now.wall)).into(),
            boot,
            host: holder.host.clone(),
            is_scheduled,
            key: work.key,
            delay: work.delay,
            owns_path: false,
            followed: holder.followed.clone(),
        }
    }
}

impl RunEntry {
    fn of(holder: &Holder, outcome: Outcome, exit_code: Option<u32>, finished: Timestamp) -> Self {
        Self {
            outcome,
            exit_code,
            started: holder.since,
            finished,
            waited: holder.waited,
            fence: holder.fence,
            id: holder.kind.id().into_owned(),
            pid: holder.pid(),
            mode: holder.mode,
            host: holder.host.clone(),
            program: holder.program.clone(),
            label: holder.label.clone(),
        }
    }
}
