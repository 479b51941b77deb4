//! The processes of a job that another process supervises, found from what its claim records.

use rustix::fs::Mode;

use super::folder::Folder;
use super::platform;
use super::presence::{self, Presence};
use super::processes::{carry_out, is_gone, is_running, signal_job};
use super::search::{Found, Search};
use crate::core::{Job, Liveness, Process, Wake};
use crate::os::machine::process_at;
use crate::os::stop::{Left, Order, Remains, Tree};

pub(crate) struct OtherTree<'a> {
    job: &'a Job,
    /// A word of the chain in its environment.
    mark: String,
    /// The folder of its lease.
    folder: &'a Folder,
    supervisor: Process,
    /// What the last survey found, and those of them that may be signalled.
    found: Vec<Process>,
    proven: Vec<Process>,
}

impl<'a> OtherTree<'a> {
    /// Returns `None` if the job's pids mean nothing here.
    pub fn new(job: &'a Job, mark: String, folder: &'a Folder) -> Option<Self> {
        let supervisor = process_at(job.pid, job.place)?;
        Some(Self { job, mark, folder, supervisor, found: Vec::new(), proven: Vec::new() })
    }

    /// A search by the job's recorded commands and by its environment.
    fn search(&self) -> Search<'_> {
        Search {
            roots: &self.job.commands,
            spared: &self.job.spared,
            mark: Some(&self.mark),
            since: self.supervisor.start,
            ..Search::default()
        }
    }

    /// The same, and by the FIFO that it was lent.
    fn wide_search(&self) -> Search<'_> {
        Search { marker: presence::identify(self.folder, self.job.id), ..self.search() }
    }

    /// Whether the job lives on though nothing keeps its presence, and if so one of its processes.
    /// This may look at every process, which is slow.
    pub fn survivor(&self) -> (Liveness, Option<Process>) {
        let command = self.job.commands.iter().copied().find(|command| is_running(*command));
        let found = if command.is_some() { Found::default() } else { self.search().find() };
        match command.or(found.processes.first().copied()) {
            None if found.is_partial => (Liveness::Unknown, None),
            None => (Liveness::Dead, None),
            survivor => (Liveness::Alive, survivor),
        }
    }

    /// What is left of the job, if its supervisor has died.
    pub fn remains(&self) -> Option<Remains> {
        let found = is_gone(self.supervisor).then(|| self.wide_search().find())?;
        if !found.processes.is_empty() {
            return Some(Remains::Seen(found.processes));
        }
        let user = rustix::process::getuid().as_raw();
        let is_ours = |process: &Process| platform::owner(process.pid) == Some(user);
        Some(Remains::Suspected(found.secretive.into_iter().filter(is_ours).collect()))
    }

    /// What the last survey found, parents first.
    pub fn processes(&self) -> &[Process] {
        &self.found
    }

    /// Whether whoever can have written the record could have signalled `process` themselves.
    fn vouches_for(&self, process: Process) -> bool {
        rustix::fs::fstat(&self.folder.fd).is_ok_and(|folder| {
            let has_one_writer = !self.folder.is_shared()
                && !Mode::from_raw_mode(folder.st_mode).intersects(Mode::WGRP | Mode::WOTH);
            has_one_writer
                && (folder.st_uid == 0 || platform::owner(process.pid) == Some(folder.st_uid))
        })
    }

    /// Those of `all` that may be signalled. A record may be a lie, so its word is enough only for a
    /// process that it [vouches for](Self::vouches_for), and any other needs evidence of its own.
    fn prove(&self, all: Search<'_>) -> Vec<Process> {
        let evidence = Search { roots: &[], children: all.supervisor_holds_marker(), ..all };
        // One that has ended can only lead to its orphans, which are checked below.
        let may_follow = |root: &Process| self.vouches_for(*root) || is_gone(*root);
        let roots: Vec<_> = all.roots.iter().copied().filter(may_follow).collect();
        let mut found = Search { roots: &roots, ..evidence }.run();
        if !roots.is_empty() && !found.iter().all(|process| self.vouches_for(*process)) {
            let evident = evidence.run();
            found.retain(|process| evident.contains(process) || self.vouches_for(*process));
        }
        found
    }
}

impl Tree for OtherTree<'_> {
    /// With its supervisor dead this never answers `Nothing`: the job's presence tells when it has gone.
    fn survey(&mut self) -> Left {
        // Told before the search, so that a command which the search is too early for does not start.
        let is_told = Presence::wake(self.folder, self.job.id, Wake::Evicted);
        let is_supervised = is_running(self.supervisor);
        let supervisor = is_supervised.then_some(self.job.pid);
        let all = Search { supervisor, children: is_supervised, ..self.wide_search() };
        let proven = self.prove(all);
        let Found { processes, is_partial, .. } = match proven.is_empty() {
            true => all.find(),
            false => Found { processes: proven.clone(), ..Found::default() },
        };
        (self.found, self.proven) = (processes, proven);
        match self.found[..] {
            [] if is_supervised && is_told && !is_partial => Left::Nothing,
            [] => Left::Unknown,
            _ => Left::Some,
        }
    }

    fn send(&mut self, order: Order) -> bool {
        carry_out(order, self.job.signal, |signal| signal_job(&self.proven, &self.mark, signal))
    }
}
