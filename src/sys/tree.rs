//! Finding and signalling the processes of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustix::io::Errno;
use rustix::process::{Pid, Signal};

pub(crate) use super::os::{owner, program_of};
use super::{FileId, os, pid};
use crate::core::Process;

/// How often an empty search looks again for processes that began while it ran.
const ROUNDS: usize = 8;

/// A live process. A zombie is not one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub process: Process,
    pub parent: u32,
    pub stopped: bool,
}

/// The process with this pid, if it is seen to be alive.
pub(crate) fn entry(pid: u32) -> Option<Entry> {
    os::examine(pid).ok()?
}

/// Whether it is seen to be alive. One that is not may only be hidden: see [`is_gone`].
pub(crate) fn is_running(process: Process) -> bool {
    entry(process.pid).is_some_and(|entry| entry.process == process)
}

/// Whether it is certain that a process has ended.
pub(crate) fn is_gone(process: Process) -> bool {
    match os::examine(process.pid) {
        Ok(entry) => entry.is_none_or(|entry| entry.process != process),
        Err(_) => !is_in_use(process.pid),
    }
}

/// Whether any process has this pid. The kernel says so even of one that it does not show.
fn is_in_use(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(Errno::SRCH))
}

/// What a search found.
#[derive(Default)]
pub(crate) struct Found {
    /// Parents before their children.
    pub processes: Vec<Process>,
    /// There may be more: looking failed, or a process that is known to match is hidden.
    pub is_partial: bool,
    /// Processes that are new enough to match, but that keep their environment and descriptors secret.
    pub secretive: Vec<Process>,
}

impl Found {
    /// Notes a failure to look. It is none that a process has ended, or is not ours to look into.
    fn answer<T: Default>(&mut self, answer: io::Result<T>) -> T {
        answer.unwrap_or_else(|error| {
            let expected = [Errno::NOENT, Errno::SRCH, Errno::ACCESS, Errno::PERM];
            self.is_partial |=
                Errno::from_io_error(&error).is_none_or(|errno| !expected.contains(&errno));
            T::default()
        })
    }
}

/// Those of `roots` that run, and their descendants, parents first. Unlike a [`Search`], it takes no
/// longer on a machine with many processes.
pub(crate) fn with_descendants(roots: &[Process]) -> Vec<Process> {
    let mut found: Vec<_> = roots.iter().copied().filter(|root| is_running(*root)).collect();
    let (mut seen, mut next) = (BTreeSet::from_iter(found.clone()), 0);
    while let Some(&parent) = found.get(next) {
        let children = os::children(parent.pid).into_iter().filter_map(entry);
        let children: Vec<_> = children.filter(|child| child.parent == parent.pid).collect();
        // Its pid may have gone to a stranger meanwhile.
        if is_running(parent) {
            found.extend(children.iter().map(|child| child.process).filter(|it| seen.insert(*it)));
        }
        next += 1;
    }
    found
}

/// Sends `signal` to each process that is still the one meant. Returns whether any got it.
pub(crate) fn signal_all(processes: &[Process], signal: Signal) -> bool {
    processes.iter().filter(|process| os::signal(**process, signal)).count() > 0
}

/// Describes a job's processes: those that match any of the fields, and their descendants. The
/// caller and the supervisor are never among them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Search<'a> {
    pub roots: &'a [Process],
    pub supervisor: Option<u32>,
    /// Whether the supervisor's children match, apart from `spared`.
    pub children: bool,
    pub spared: &'a [Process],
    /// An environment variable, and a word that its value holds.
    pub mark: Option<(&'a str, &'a str)>,
    /// A presence FIFO that was lent to the job.
    pub fifo: Option<FileId>,
    /// No process that started before this bears the mark or holds the FIFO.
    pub since: u64,
}

impl Search<'_> {
    /// The matching processes that can be seen, parents before their children.
    pub fn run(&self) -> Vec<Process> {
        self.find().processes
    }

    /// [`Search::run`] for a caller that would take "nobody" to mean that the job is gone.
    pub fn find(&self) -> Found {
        let mut result = Found::default();
        let mut seen = BTreeSet::new();
        let mut table = BTreeMap::new();
        let mut found = Vec::new();
        // A process that forks and exits during the scan hides its child from that scan. "Nobody"
        // is the answer that frees a lease, so it is given only once no new pid turns up.
        for round in 0..ROUNDS {
            // A supervisor adopts its job's orphans, so it looks further only to be sure of "nobody".
            let is_near = round == 0 && self.supervisor == Some(pid());
            let candidates = if is_near { os::own_descendants() } else { os::pids() };
            result.is_partial |= candidates.is_err();
            let fresh: Vec<_> = candidates
                .unwrap_or_default()
                .into_iter()
                .filter(|pid| seen.insert(*pid))
                .collect();
            table.extend(
                fresh.iter().filter_map(|pid| Some((*pid, result.answer(os::examine(*pid))?))),
            );
            for pid in &fresh {
                let Some(known) = table.get(pid) else { continue };
                // Its parent died during the scan, so it has another by now.
                let current = if table.contains_key(&known.parent) {
                    Some(*known)
                } else {
                    result.answer(os::examine(*pid))
                };
                found.extend(
                    current
                        .filter(|entry| self.matches(entry, &mut result))
                        .map(|entry| entry.process),
                );
            }
            if fresh.is_empty() || !found.is_empty() {
                break;
            }
        }
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for entry in table.values() {
            children.entry(entry.parent).or_default().push(entry.process);
        }
        let mut members = BTreeSet::from_iter(found.iter().copied());
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(
                children
                    .remove(&parent.pid)
                    .into_iter()
                    .flatten()
                    .filter(|child| members.insert(*child)),
            );
            next += 1;
        }
        let me = pid();
        found.retain(|process| process.pid != me && Some(process.pid) != self.supervisor);
        // Pids wrap around, and a shell whose child is signalled first goes on to its next command.
        found.sort_by_cached_key(|process| {
            let parent = |pid: &u32| table.get(pid).map(|entry| entry.parent);
            std::iter::successors(Some(process.pid), parent).take(table.len()).count()
        });
        result.is_partial |= found.is_empty() && self.has_hidden_member();
        Found { processes: found, ..result }
    }

    /// Whether a root, or a child of the supervisor, exists but cannot be seen, as under `hidepid`.
    fn has_hidden_member(&self) -> bool {
        let children = self.supervisor.filter(|_| self.children).map(os::children);
        let roots = self.roots.iter().map(|root| root.pid);
        roots
            .chain(children.unwrap_or_default())
            .filter(|pid| self.spared.iter().all(|spared| spared.pid != *pid))
            .any(|pid| os::examine(pid).is_err() && is_in_use(pid))
    }

    fn matches(&self, entry: &Entry, result: &mut Found) -> bool {
        let Process { pid, start } = entry.process;
        if Some(pid) == self.supervisor || self.spared.contains(&entry.process) {
            return false;
        }
        if self.roots.contains(&entry.process)
            || (self.children && Some(entry.parent) == self.supervisor)
        {
            return true;
        }
        if start < self.since {
            return false;
        }
        let marked =
            self.mark.map_or(Ok(false), |(variable, word)| bears_mark(pid, variable, word));
        if marked.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            result.secretive.push(entry.process);
        }
        result.answer(marked)
            || self.fifo.is_some_and(|fifo| result.answer(os::holds_lent(pid, fifo)))
    }

    /// Whether the supervisor has the FIFO open, which proves that it is what a record says it is.
    pub fn supervisor_holds_fifo(&self) -> bool {
        self.supervisor
            .zip(self.fifo)
            .is_some_and(|(pid, fifo)| os::holds_lent(pid, fifo).unwrap_or(false))
    }
}

/// [`signal_all`] for the result of a search, in which a job may run jobs of its own. Their
/// supervisors pass signals on, so those jobs are sent only KILL and CONT, and get nothing twice.
/// A supervisor is known by its child's `chain` variable, which has its own, if any, at the front.
pub(crate) fn signal_job(processes: &[Process], signal: Signal, chain: &str) -> bool {
    if [Signal::KILL, Signal::CONT].contains(&signal) {
        return signal_all(processes, signal);
    }
    let (mut chains, mut nested) = (BTreeMap::<_, Vec<u8>>::new(), BTreeSet::new());
    let mut direct = Vec::new();
    for Entry { process, parent, .. } in processes
        .iter()
        .filter_map(|member| entry(member.pid).filter(|entry| entry.process == *member))
    {
        let own = variable_of(process.pid, chain).ok();
        let extends = |outer: &Vec<u8>| {
            let rest = own.as_ref().and_then(|own| own.strip_prefix(&outer[..]));
            rest.is_some_and(|rest| {
                rest.starts_with(b" ") || (outer.is_empty() && !rest.is_empty())
            })
        };
        if nested.contains(&parent) || chains.get(&parent).is_some_and(extends) {
            nested.insert(process.pid);
        } else {
            chains.extend(own.map(|own| (process.pid, own)));
            direct.push(process);
        }
    }
    signal_all(&direct, signal)
}

fn bears_mark(pid: u32, variable: &str, word: &str) -> io::Result<bool> {
    Ok(variable_of(pid, variable)?
        .split(|byte| *byte == b' ')
        .any(|found| found == word.as_bytes()))
}

/// Empty if the process has no such variable.
fn variable_of(pid: u32, variable: &str) -> io::Result<Vec<u8>> {
    let environment = os::environment(pid)?;
    let mut pairs = environment.split(|byte| *byte == 0);
    let value = pairs.find_map(|pair| pair.strip_prefix(variable.as_bytes())?.strip_prefix(b"="));
    Ok(value.unwrap_or_default().to_vec())
}
