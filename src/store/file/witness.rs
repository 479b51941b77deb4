//! What this machine can tell of other participants, and how it reaches their jobs.

use rustix::fs::Mode;
use rustix::process::Signal;

use super::folder::Folder;
use super::owner;
use super::presence::{self, Presence, Probe};
use super::survivors::Survivors;
use crate::core::{
    Holder, Job, Link, Liveness, Name, Process, Ring, StopStep, Token, Waiter, Witness,
};
use crate::store::{CHAIN_VARIABLE, Pursuit, Remains, Watch, Wire};
use crate::sys::{self, Found, Search};

pub(super) struct Sight<'a> {
    pub folder: &'a Folder,
    name: &'a Name,
    /// Present while the record is locked, when it stands in for searching.
    survivors: Option<&'a mut Survivors>,
}

/// The supervisor of a job whose pids mean the same here as they did to it.
fn supervisor_of(job: &Job) -> Option<Process> {
    let (theirs, ours) = (job.place?, sys::place()?);
    (theirs.boot == ours.boot && theirs.namespace == ours.namespace)
        .then_some(Process { pid: job.pid, start: theirs.start })
}

impl<'a> Sight<'a> {
    pub fn new(folder: &'a Folder, name: &'a Name) -> Self {
        Self { folder, name, survivors: None }
    }

    /// For use while the record is locked.
    pub fn locked(folder: &'a Folder, name: &'a Name, survivors: &'a mut Survivors) -> Self {
        Self { folder, name, survivors: Some(survivors) }
    }

    /// Runs `with` on a search for the job by its recorded commands and by its environment.
    fn search<T>(&self, job: &Job, with: impl FnOnce(Search<'_>, Process) -> T) -> Option<T> {
        let supervisor = supervisor_of(job)?;
        let word = Link { id: job.id, name: self.name.clone() }.to_string();
        let mark = Some((CHAIN_VARIABLE, word.as_str()));
        Some(with(
            Search {
                roots: &job.commands,
                spared: &job.spared,
                mark,
                since: supervisor.start,
                ..Search::default()
            },
            supervisor,
        ))
    }

    /// Some of a job that lives on though nothing holds its FIFO.
    fn survivors(&self, job: &Job) -> Found {
        let found = self.search(job, |search, _| {
            match search.roots.iter().find(|root| sys::is_running(**root)) {
                Some(root) => Found { processes: vec![*root], ..Found::default() },
                None => search.find(),
            }
        });
        found.unwrap_or_default()
    }

    /// Whether a job lives on though nothing holds its FIFO. This is slow.
    pub fn liveness(&self, job: &Job) -> Liveness {
        match self.survivors(job) {
            Found { processes, .. } if !processes.is_empty() => Liveness::Alive,
            Found { is_partial: true, .. } => Liveness::Unknown,
            _ => Liveness::Dead,
        }
    }

    /// What is left of a job, if its supervisor has died.
    pub fn remains(&self, job: &Job) -> Option<Remains> {
        self.search(job, |search, supervisor| {
            let fifo = presence::identify(self.folder, job.id);
            let found = sys::is_gone(supervisor).then(|| Search { fifo, ..search }.find())?;
            if !found.processes.is_empty() {
                return Some(Remains::Seen(found.processes));
            }
            let user = rustix::process::getuid().as_raw();
            let is_ours = |process: &Process| sys::owner(process.pid) == Some(user);
            Some(Remains::Suspected(found.secretive.into_iter().filter(is_ours).collect()))
        })?
    }

    /// Whether whoever can have written the record could have signalled `process` themselves.
    fn vouches_for(&self, process: Process) -> bool {
        rustix::fs::fstat(self.folder).is_ok_and(|folder| {
            let has_one_writer = !self.folder.is_shared()
                && !Mode::from_raw_mode(folder.st_mode).intersects(Mode::WGRP | Mode::WOTH);
            has_one_writer && (folder.st_uid == 0 || sys::owner(process.pid) == Some(folder.st_uid))
        })
    }

    /// Those of `all` that may be signalled. A record may be a lie, so its word is enough only for a
    /// process that it [vouches for](Self::vouches_for), and any other needs evidence of its own.
    fn proven(&self, all: Search<'_>) -> Vec<Process> {
        let evidence = Search { roots: &[], children: all.supervisor_holds_fifo(), ..all };
        let roots: Vec<_> =
            all.roots.iter().copied().filter(|root| self.vouches_for(*root)).collect();
        let mut found = Search { roots: &roots, ..evidence }.run();
        if !roots.is_empty() && !found.iter().all(|process| self.vouches_for(*process)) {
            let evident = evidence.run();
            found.retain(|process| evident.contains(process) || self.vouches_for(*process));
        }
        found
    }

    pub fn pursue(&self, holder: &Holder, step: StopStep) -> Option<Pursuit> {
        let job = holder.job()?;
        // Rung before the search: a command that the search is too early for will see the ring.
        let forewarned = presence::ring(self.folder, job.id, Ring::Evicted);
        self.search(job, |search, supervisor| {
            let supervised = sys::is_running(supervisor);
            let fifo = presence::identify(self.folder, job.id);
            let all = Search {
                supervisor: supervised.then_some(job.pid),
                children: supervised,
                fifo,
                ..search
            };
            let proven = self.proven(all);
            let signalled = match step {
                StopStep::Terminate => {
                    sys::signal_job(&proven, Signal::TERM, CHAIN_VARIABLE)
                        & sys::signal_all(&proven, Signal::CONT)
                }
                StopStep::Kill | StopStep::GiveUp => sys::signal_all(&proven, Signal::KILL),
                StopStep::Defer | StopStep::Await => false,
            };
            let Found { processes: survivors, is_partial, .. } = match proven.is_empty() {
                true => all.find(),
                false => Found { processes: proven, ..Found::default() },
            };
            match survivors[..] {
                [] if supervised && forewarned && !is_partial => Pursuit::Gone,
                [] => Pursuit::Hidden,
                _ => Pursuit::Running { survivors, signalled },
            }
        })
    }

    /// A caller with a presence, `me`, needs no wire to those in its own process, who ring it.
    pub fn watch(&self, me: Option<&Presence>, holders: &[Holder], waiters: &[Token]) -> Watch {
        let mut watch = Watch::default();
        for wire in holders.iter().filter_map(Holder::owner).map(owner::wire) {
            watch.blind |= wire.is_none();
            watch.wires.extend(wire);
        }
        let holders = holders.iter().filter_map(|holder| Some((holder.token()?, Some(holder))));
        let everyone = holders.chain(waiters.iter().map(|token| (*token, None)));
        let will_ring = |token| me.is_some_and(|me| me.follow_local(token));
        for (token, holder) in everyone.filter(|(token, _)| !will_ring(*token)) {
            let wire = match presence::probe(self.folder, token) {
                Probe::Alive(fifo) => sys::SEES_FIFO_CLOSE.then_some(Wire::Presence(fifo)),
                Probe::Missing | Probe::Unsure => None,
                Probe::Dead => {
                    let found = holder.and_then(Holder::job).map(|job| self.survivors(job));
                    let Found { processes, is_partial, .. } = found.unwrap_or_default();
                    watch.stale |= processes.is_empty() && !is_partial;
                    processes.first().copied().and_then(Wire::of_process)
                }
            };
            watch.blind |= wire.is_none();
            watch.wires.extend(wire);
        }
        watch
    }
}

impl Witness for Sight<'_> {
    fn holder(&mut self, holder: &Holder) -> Liveness {
        if let Some(owner) = holder.owner() {
            return owner::liveness(owner);
        }
        match holder.token().map(|token| presence::probe(self.folder, token)) {
            Some(Probe::Alive(_)) => Liveness::Alive,
            Some(Probe::Unsure) | None => Liveness::Unknown,
            Some(Probe::Missing) if self.folder.is_occupied() => Liveness::Unknown,
            Some(Probe::Dead | Probe::Missing) => match (holder.job(), &mut self.survivors) {
                (Some(job), Some(survivors)) => survivors.of(job),
                (Some(job), None) => self.liveness(job),
                (None, _) => Liveness::Dead,
            },
        }
    }

    /// One whose FIFO was deleted returns to its place when it next looks.
    fn waiter(&mut self, waiter: &Waiter) -> Liveness {
        match presence::probe(self.folder, waiter.id) {
            Probe::Alive(_) => Liveness::Alive,
            Probe::Unsure => Liveness::Unknown,
            Probe::Dead | Probe::Missing => Liveness::Dead,
        }
    }

    fn is_frozen(&mut self, waiter: &Waiter) -> bool {
        waiter.pid != sys::pid() && sys::entry(waiter.pid).is_some_and(|entry| entry.stopped)
    }

    fn is_orphaned(&mut self, holder: &Holder) -> bool {
        holder.job().and_then(supervisor_of).is_some_and(sys::is_gone)
    }

    fn anyone_at_work(&mut self) -> bool {
        self.folder.is_occupied()
    }
}

/// A wire that trips when a job loses its supervisor.
pub(super) fn orphaning(holder: &Holder) -> Option<Wire> {
    Wire::of_process(supervisor_of(holder.job()?)?)
}
