//! The processes of a job that this process supervises, or of one of its commands.

use rustix::io::Errno;
use rustix::process::{Signal, WaitId, WaitIdOptions, WaitOptions};

use super::platform;
use super::processes::{carry_out, process, raw, signal_job, signal_pid};
use super::search::{Found, Search};
use crate::core::Process;
use crate::os::files::FileId;
use crate::os::machine::{pid, place};
use crate::os::stop::{Left, Order, Tree};

/// Asks after a child that has ended, without reaping it.
pub(super) const PEEK: WaitIdOptions =
    WaitIdOptions::EXITED.union(WaitIdOptions::NOHANG).union(WaitIdOptions::NOWAIT);

fn has_children() -> bool {
    !matches!(rustix::process::waitid(WaitId::All, PEEK), Err(Errno::CHILD))
}

/// Whether `pid` is a child of this process that has not been reaped.
pub(super) fn is_child(pid: u32) -> bool {
    raw(pid).is_some_and(|pid| rustix::process::waitid(WaitId::Pid(pid), PEEK).is_ok())
}

/// How many pids after that of an orphan are asked about, to find its siblings.
const NEARBY: u32 = 4096;

/// This process's children, for when the process table does not show them. Asking after every pid that
/// there can be takes seconds, so it begins with those that are most likely.
fn children_by_asking() -> impl Iterator<Item = u32> {
    let last = if has_children() { platform::PID_LIMIT } else { 0 };
    (pid()..=last).chain(1..pid().min(last)).filter(|pid| is_child(*pid))
}

/// The descendants that this process has now. Without a process table that is its children alone.
pub(crate) fn descendants() -> Vec<Process> {
    if !has_children() {
        Vec::new()
    } else if place().is_some() {
        Search { supervisor: Some(pid()), children: true, ..Search::default() }.run()
    } else {
        children_by_asking().map(|pid| Process { pid, start: 0 }).collect()
    }
}

#[derive(Default)]
pub(crate) struct OwnTree {
    /// A word of the chain in its environment.
    pub(super) mark: String,
    /// What asks it to end, in place of TERM.
    pub(super) stop_signal: Option<u8>,
    /// For a whole job: every descendant of this process is in it, apart from these.
    pub(super) spared: Option<Vec<Process>>,
    /// For a whole job: the file that it was lent to mark it.
    pub(super) marker: Option<FileId>,
    /// Its commands, for when the process table cannot be read.
    pub(super) commands: Vec<Process>,
    /// All who have been seen in it, since an orphan may have no other tie to it.
    known: Vec<Process>,
    /// Orphans of a whole job that have become this process's children, and that no search shows.
    adopted: Vec<u32>,
}

impl OwnTree {
    pub(super) fn marked(mark: String, stop_signal: Option<u8>) -> Self {
        Self { mark, stop_signal, ..Self::default() }
    }

    /// Returns whether there may be more of it than was seen.
    fn search(&mut self) -> bool {
        // A command that has been reaped is no child, and one that now has its pid started later.
        self.commands.retain(|command| {
            is_child(command.pid) && process(command.pid).is_none_or(|now| now == *command)
        });
        let is_alone = platform::ADOPTS_ORPHANS && !has_children();
        let Some(place) = place().filter(|_| !is_alone) else {
            self.known.clear();
            return place().is_none();
        };
        self.known.extend(&self.commands);
        let Found { processes, is_partial, .. } = Search {
            roots: &self.known,
            supervisor: Some(pid()),
            children: self.spared.is_some(),
            spared: self.spared.as_deref().unwrap_or_default(),
            mark: Some(&self.mark),
            marker: self.marker,
            since: place.start,
        }
        .find();
        self.known = processes;
        is_partial
    }

    /// Finds a whole job's orphans without the process table, and sends them the TERM that they
    /// have missed. Once those have ended, it is called again for any others.
    fn adopt_unseen(&mut self) {
        let Some(spared) = &self.spared else { return };
        let is_jobs = |pid: &u32| spared.iter().all(|spared| spared.pid != *pid);
        let Some(first) = children_by_asking().find(is_jobs) else { return };
        self.adopted =
            (first..first + NEARBY).filter(|pid| is_child(*pid)).filter(is_jobs).collect();
        self.send(Order::Terminate);
    }

    /// The pids of those that are still in this process's session, and so are not daemons.
    pub fn in_session(&mut self) -> Vec<u32> {
        // SAFETY: it only asks. It gives 0 for a session that began in another pid namespace.
        let session = |pid: u32| unsafe { libc::getsid(pid.cast_signed()) };
        // A search can miss a process that is adopted while it runs, so "none" is confirmed.
        for _ in 0..2 {
            let mut pids = if self.search() { children_by_asking().collect() } else { Vec::new() };
            pids.retain(|pid| self.spared.iter().flatten().all(|spared| spared.pid != *pid));
            pids.extend(self.known.iter().map(|process| process.pid));
            pids.retain(|pid| session(*pid) == session(0));
            if !pids.is_empty() {
                return pids;
            }
        }
        Vec::new()
    }

    /// Sends `signal` to all of it that can be found now.
    pub(super) fn signal(&mut self, signal: Signal) {
        self.search();
        self.signal_known(signal);
    }

    fn signal_known(&self, signal: Signal) -> bool {
        let children = self.commands.iter().map(|command| &command.pid).chain(&self.adopted);
        let unseen = children.filter(|pid| self.known.iter().all(|known| known.pid != **pid));
        signal_job(&self.known, &self.mark, signal)
            | (unseen.filter(|pid| is_child(**pid) && signal_pid(**pid, signal)).count() > 0)
    }

    fn is_empty(&self) -> bool {
        self.known.is_empty() && self.commands.is_empty() && self.adopted.is_empty()
    }
}

impl Tree for OwnTree {
    fn survey(&mut self) -> Left {
        let is_partial = self.search();
        for pid in self.adopted.iter().filter_map(|pid| raw(*pid)) {
            _ = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG);
        }
        self.adopted.retain(|pid| is_child(*pid));
        if is_partial && self.is_empty() {
            self.adopt_unseen();
        }
        // A search can miss a process that keeps forking and exiting, but the kernel cannot.
        let has_all_children = self.spared.as_ref().is_some_and(Vec::is_empty);
        match self.is_empty() {
            false => Left::Some,
            true if has_all_children && platform::ADOPTS_ORPHANS && has_children() => Left::Unknown,
            true => Left::Nothing,
        }
    }

    fn send(&mut self, order: Order) -> bool {
        carry_out(order, self.stop_signal, |signal| self.signal_known(signal))
    }
}
