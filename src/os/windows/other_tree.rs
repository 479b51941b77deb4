//! The processes of a job that another process supervises, found by the name of its job object.

use std::io;

use super::console::Keystroke;
use super::folder::Folder;
use super::job_object::JobObjects;
use super::presence::Presence;
use super::processes::{is_gone, is_running};
use crate::core::{Job, Liveness, Process, Wake};
use crate::os::machine::process_at;
use crate::os::stop::{Left, Order, Remains, Tree};

/// It reaches no process by a pid that the record gives. And it keeps no handle on the job object,
/// since that would keep alive a job that has lost its lease.
pub(crate) struct OtherTree<'a> {
    job: &'a Job,
    /// The folder of its lease.
    folder: &'a Folder,
    supervisor: Process,
    found: Vec<Process>,
}

impl<'a> OtherTree<'a> {
    /// Returns `None` if the job's pids mean nothing here.
    pub fn new(job: &'a Job, _mark: String, folder: &'a Folder) -> Option<Self> {
        Some(Self { job, folder, supervisor: process_at(job.pid, job.place)?, found: Vec::new() })
    }

    fn list(&self) -> (Left, Vec<Process>) {
        let look = || -> io::Result<_> {
            let jobs = JobObjects::open(self.job.id, false)?;
            Ok((jobs.left(), jobs.processes()?))
        };
        look().unwrap_or((Left::Unknown, Vec::new()))
    }

    /// Whether the job lives on though nothing keeps its presence, and if so one of its processes.
    pub fn survivor(&self) -> (Liveness, Option<Process>) {
        match self.list() {
            (Left::Nothing, _) => (Liveness::Dead, None),
            (Left::Some, found) => (Liveness::Alive, found.first().copied()),
            (Left::Unknown, _) => (Liveness::Unknown, None),
        }
    }

    /// What is left of the job, if its supervisor has died.
    pub fn remains(&self) -> Option<Remains> {
        let (_, found) = is_gone(self.supervisor).then(|| self.list())?;
        Some(if found.is_empty() { Remains::Suspected(found) } else { Remains::Seen(found) })
    }

    /// What the last survey found, parents first.
    pub fn processes(&self) -> &[Process] {
        &self.found
    }
}

impl Tree for OtherTree<'_> {
    /// With its supervisor dead this never answers `Nothing`: the job's presence tells when it has gone.
    fn survey(&mut self) -> Left {
        // Told before the look, so that a command which the look is too early for does not start.
        let is_told = Presence::wake(self.folder, self.job.id, Wake::Evicted);
        let left;
        (left, self.found) = self.list();
        match left {
            Left::Nothing if !(is_told && is_running(self.supervisor)) => Left::Unknown,
            left => left,
        }
    }

    fn send(&mut self, order: Order) -> bool {
        JobObjects::open(self.job.id, true)
            .is_ok_and(|jobs| jobs.carry_out(order, Keystroke::CtrlC))
    }
}
