//! Finding the processes of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustix::io::Errno;

use super::platform;
use super::processes::{chain_of, has_word, is_in_use};
use super::stat::ProcessEntry;
use crate::core::Process;
use crate::os::files::FileId;
use crate::os::machine::pid;

/// How often an empty search looks again for processes that began while it ran.
const ROUNDS: usize = 8;

/// What a search found.
#[derive(Default)]
pub(super) struct Found {
    /// Parents before their children.
    pub processes: Vec<Process>,
    /// There may be more: looking failed, or a process that is known to match is hidden.
    pub is_partial: bool,
    /// Processes that are new enough to match, but that keep their environment and descriptors secret.
    pub secretive: Vec<Process>,
}

impl Found {
    /// Notes a failure to look. A process that has ended, or is not ours to look into, is no failure.
    fn answer<T: Default>(&mut self, answer: io::Result<T>) -> T {
        answer.unwrap_or_else(|error| {
            let expected = [Errno::NOENT, Errno::SRCH, Errno::ACCESS, Errno::PERM];
            self.is_partial |=
                Errno::from_io_error(&error).is_none_or(|errno| !expected.contains(&errno));
            T::default()
        })
    }
}

/// Describes a job's processes: those that match any of the fields, and their descendants. The
/// caller and the supervisor are never among them.
#[derive(Clone, Copy, Default)]
pub(super) struct Search<'a> {
    /// They match, and so do their orphans where the system knows whose those were.
    pub roots: &'a [Process],
    pub supervisor: Option<u32>,
    /// Whether the supervisor's children match, apart from `spared`.
    pub children: bool,
    pub spared: &'a [Process],
    /// A word of the chain in its environment.
    pub mark: Option<&'a str>,
    /// The file that was lent to the job to mark it.
    pub marker: Option<FileId>,
    /// No process that started before this bears the mark or holds the marker.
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
            let candidates = if is_near { platform::own_descendants() } else { platform::pids() };
            result.is_partial |= candidates.is_err();
            let mut fresh = candidates.unwrap_or_default();
            fresh.retain(|pid| seen.insert(*pid));
            for pid in &fresh {
                if let Some(entry) = result.answer(platform::examine(*pid)) {
                    table.insert(*pid, entry);
                }
            }
            for pid in &fresh {
                let Some(known) = table.get(pid) else { continue };
                // Its parent died during the scan, so it has another by now.
                let current = if table.contains_key(&known.parent) {
                    Some(*known)
                } else {
                    result.answer(platform::examine(*pid))
                };
                if let Some(entry) = current.filter(|entry| self.matches(entry, &mut result)) {
                    found.push(entry.process);
                }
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
            let own = children.remove(&parent.pid).unwrap_or_default();
            found.extend(own.into_iter().filter(|child| members.insert(*child)));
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
        let children = self.supervisor.filter(|_| self.children).map(platform::children);
        let roots = self.roots.iter().map(|root| root.pid);
        roots
            .chain(children.unwrap_or_default())
            .filter(|pid| self.spared.iter().all(|spared| spared.pid != *pid))
            .any(|pid| platform::examine(pid).is_err() && is_in_use(pid))
    }

    fn matches(&self, entry: &ProcessEntry, result: &mut Found) -> bool {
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
        let is_root = |start| start > self.since && self.roots.iter().any(|it| it.start == start);
        if entry.lost_parent.is_some_and(is_root) {
            return true;
        }
        let marked =
            self.mark.map_or(Ok(false), |mark| chain_of(pid).map(|it| has_word(&it, mark)));
        if marked.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            result.secretive.push(entry.process);
        }
        result.answer(marked)
            || self.marker.is_some_and(|file| result.answer(platform::holds_lent(pid, file)))
    }

    /// Whether the supervisor has the marker open, which proves that it is what a record says it is.
    pub fn supervisor_holds_marker(&self) -> bool {
        self.supervisor
            .zip(self.marker)
            .is_some_and(|(pid, file)| platform::holds_lent(pid, file).unwrap_or(false))
    }
}
