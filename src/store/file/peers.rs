//! What this machine can tell of the other participants in a lease.
//!
//! Most have a [`Presence`]. A guard that found the lease free and has it alone does without one: it
//! is alive for as long as the folder is occupied.

use super::local;
use super::survivors::Survivors;
use crate::core::{ClaimRef, Holder, Job, Liveness, Name, Peers, Process, Waiter};
use crate::os::{self, DeathWatch, Folder, OtherTree, Presence, Probe, Remains};
use crate::store::{SOON, Wakeups};

const JUST_JOINED_MICROS: u64 = 5000;

pub(super) struct FolderPeers<'a> {
    pub folder: &'a Folder,
    pub name: &'a Name,
    /// Present while the record is locked, when it stands in for searching.
    pub survivors: Option<&'a mut Survivors>,
    /// The answer to [`Peers::may_restore`].
    pub may_restore: bool,
}

/// The process that a holder's claim names, if its pid means the same here.
fn process_of(holder: &Holder) -> Option<Process> {
    os::process_at(holder.pid()?, holder.place())
}

/// Whether a holder is a job that has lost its supervisor.
pub(super) fn is_orphaned(holder: &Holder) -> bool {
    holder.job().and(process_of(holder)).is_some_and(os::is_gone)
}

/// Tells when a job loses its supervisor.
pub(super) fn orphaning(holder: &Holder) -> Option<DeathWatch> {
    DeathWatch::of_process(holder.job().and(process_of(holder))?)
}

pub(super) fn tree_of<'a>(job: &'a Job, folder: &'a Folder, name: &Name) -> Option<OtherTree<'a>> {
    OtherTree::new(job, ClaimRef { id: job.id, name: name.clone() }.to_string(), folder)
}

/// A detached claim lasts as long as its owner.
fn liveness_of_owner(holder: &Holder) -> Liveness {
    match process_of(holder) {
        _ if holder.place().is_some_and(|it| !it.may_be_of_boot(os::boot())) => Liveness::Dead,
        Some(owner) if os::is_gone(owner) => Liveness::Dead,
        Some(owner) if os::is_running(owner) => Liveness::Alive,
        _ => Liveness::Unknown,
    }
}

impl<'a> FolderPeers<'a> {
    /// For use while the record is not locked.
    pub fn new(folder: &'a Folder, name: &'a Name) -> Self {
        Self { folder, name, survivors: None, may_restore: false }
    }

    /// Whether a job lives on though nothing keeps its presence, and one of its processes if so.
    /// This is slow.
    pub fn survivor(&self, job: &Job) -> (Liveness, Option<Process>) {
        tree_of(job, self.folder, self.name).map_or((Liveness::Dead, None), |tree| tree.survivor())
    }

    /// The pid of a process that keeps a holder's presence: its own, or else one that its job left.
    fn keeper_of(&self, holder: &Holder) -> Option<u32> {
        match holder.job().and_then(|job| tree_of(job, self.folder, self.name)?.remains()) {
            None => Some(process_of(holder)?.pid),
            Some(Remains::Seen(processes)) => Some(processes.first()?.pid),
            Some(Remains::Suspected(_)) => None,
        }
    }

    /// A caller with a presence (`is_present`) is woken by those in its own process, and need not
    /// watch them.
    pub fn watch(&self, is_present: bool, holders: &[Holder], waiters: &[Waiter]) -> Wakeups {
        let mut watch = Wakeups::default();
        let holders = holders.iter().filter(|holder| holder.pid().is_some());
        let holders = holders.map(|holder| (holder.token(), Some(holder), None));
        let waiters = waiters.iter().map(|waiter| (Some(waiter.id), None, Some(waiter.pid)));
        for (token, holder, waiter_pid) in holders.chain(waiters) {
            let process = holder.and_then(process_of);
            let is_local = token.is_some_and(|token| {
                local::contains(self.folder, token) || process.is_some_and(|it| it.pid == os::pid())
            });
            if is_present && is_local {
                continue;
            }
            let death = match token.map(|token| Presence::probe(self.folder, token)) {
                Some(Probe::Alive(Some(death))) => Some(death),
                Some(Probe::Alive(None)) => token
                    .zip(waiter_pid.or_else(|| self.keeper_of(holder?)))
                    .and_then(|(token, keeper)| Presence::watch_keeper(self.folder, token, keeper)),
                Some(Probe::Dead) => {
                    let job = holder.and_then(Holder::job);
                    let (liveness, survivor) =
                        job.map_or((Liveness::Dead, None), |job| self.survivor(job));
                    if liveness == Liveness::Dead {
                        watch.within(std::time::Duration::ZERO);
                    }
                    survivor.and_then(DeathWatch::of_process)
                }
                _ => process.filter(|it| it.pid != os::pid()).and_then(DeathWatch::of_process),
            };
            match death {
                Some(death) => watch.deaths.push(death),
                None => watch.within(SOON),
            }
        }
        watch
    }
}

impl Peers for FolderPeers<'_> {
    fn holder(&mut self, holder: &Holder) -> Liveness {
        let Some(token) = holder.token() else { return liveness_of_owner(holder) };
        match Presence::probe(self.folder, token) {
            Probe::Alive(_) => Liveness::Alive,
            Probe::Unsure => Liveness::Unknown,
            Probe::Missing if self.folder.is_occupied() => Liveness::Unknown,
            Probe::Dead | Probe::Missing => match (holder.job(), &mut self.survivors) {
                (Some(job), Some(survivors)) => survivors.of(job),
                (Some(job), None) => self.survivor(job).0,
                (None, _) => Liveness::Dead,
            },
        }
    }

    /// One whose presence was deleted returns to its place when it next looks.
    fn waiter(&mut self, waiter: &Waiter) -> Liveness {
        match Presence::probe(self.folder, waiter.id) {
            Probe::Alive(_) => Liveness::Alive,
            Probe::Unsure => Liveness::Unknown,
            Probe::Dead | Probe::Missing => Liveness::Dead,
        }
    }

    /// One that joined the queue a moment ago was running then, which is as good a hint.
    fn is_frozen(&mut self, waiter: &Waiter) -> bool {
        let is_new = os::now().wall.as_microsecond().abs_diff(waiter.since) < JUST_JOINED_MICROS;
        !is_new && waiter.pid != os::pid() && os::is_frozen(waiter.pid)
    }

    /// Every waiter here has an inbox.
    fn is_polling(&mut self, _: &Waiter) -> bool {
        false
    }

    fn is_supervised(&mut self, holder: &Holder) -> bool {
        !process_of(holder).is_some_and(|it| os::is_gone(it) || os::is_frozen(it.pid))
    }

    fn anyone_at_work(&mut self) -> bool {
        self.folder.is_occupied()
    }

    fn may_restore(&mut self) -> bool {
        self.may_restore
    }
}
