//! Stopping a tree of processes: TERM and CONT, then KILL after the grace, until none is left.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::core::Process;
use crate::store::{CHAIN_VARIABLE, Doorbell};
use crate::sys::{self, Found, Reaper, Search};

/// The bounds of the pause between looks at a tree that is being stopped. Most ends are heard of
/// through SIGCHLD before then.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The processes of a whole job, or of one of its commands.
pub(super) struct Tree {
    /// A word of the chain in its environment.
    mark: String,
    /// For a whole job: every descendant of this process is in it, apart from these.
    spared: Option<Vec<Process>>,
    /// All who have been seen in it, since an orphan may have no other tie to it.
    known: Vec<Process>,
    /// Its commands that have not been reaped, for when the process table cannot be read.
    pub children: Vec<u32>,
    /// Orphans of a whole job that have become this process's children, and that no search shows.
    adopted: Vec<u32>,
    /// For a whole job: the FIFO that it was lent.
    pub lent: Option<Doorbell>,
    /// When this process started, if it can see the process table.
    since: Option<u64>,
    stop: Option<Stop>,
}

struct Stop {
    kill_at: Instant,
    pause: Duration,
}

impl Tree {
    pub fn new(mark: String, spared: Option<Vec<Process>>, since: Option<u64>) -> Self {
        Self {
            mark,
            spared,
            known: Vec::new(),
            children: Vec::new(),
            adopted: Vec::new(),
            lent: None,
            since,
            stop: None,
        }
    }

    /// Returns whether there may be more of it than was seen.
    fn survey(&mut self, reaper: &Reaper) -> bool {
        let Some(since) = self.since.filter(|_| !reaper.is_alone()) else {
            self.known.clear();
            return self.since.is_none();
        };
        self.known.extend(self.children.iter().filter_map(|pid| Some(sys::entry(*pid)?.process)));
        let Found { processes, is_partial, .. } = Search {
            roots: &self.known,
            supervisor: Some(sys::pid()),
            children: self.spared.is_some(),
            spared: self.spared.as_deref().unwrap_or_default(),
            mark: Some((CHAIN_VARIABLE, &self.mark)),
            fifo: self.lent.as_ref().and_then(|fifo| Some(sys::info(fifo, c"").ok()?.id)),
            since,
        }
        .find();
        self.known = processes;
        is_partial
    }

    /// Finds a whole job's orphans without the process table, and sends them the TERM that they
    /// have missed. As each ends, its own children are orphaned in turn.
    fn adopt_unseen(&mut self, reaper: &Reaper) {
        let Some(spared) = &self.spared else { return };
        self.adopted = Reaper::children_by_asking();
        self.adopted.retain(|pid| spared.iter().all(|spared| spared.pid != *pid));
        self.send(reaper, &[Signal::TERM, Signal::CONT]);
    }

    pub fn signal(&mut self, reaper: &Reaper, signals: &[Signal]) {
        self.survey(reaper);
        self.send(reaper, signals);
    }

    fn send(&self, reaper: &Reaper, signals: &[Signal]) {
        for signal in signals {
            sys::signal_job(&self.known, *signal, CHAIN_VARIABLE);
            let unseen = self
                .children
                .iter()
                .chain(self.adopted.iter().filter(|pid| Reaper::is_child(**pid)))
                .filter(|pid| self.known.iter().all(|known| known.pid != **pid));
            unseen.for_each(|pid| reaper.signal_child(*pid, *signal));
        }
    }

    /// Begins to stop it, or brings the KILL forward if that has begun. `warned` is whether it has
    /// had its TERM already.
    pub fn stop(&mut self, reaper: &Reaper, grace: Duration, warned: bool) {
        let kill_at = Instant::now() + grace;
        if let Some(stop) = &mut self.stop {
            stop.kill_at = stop.kill_at.min(kill_at);
            return;
        }
        self.stop = Some(Stop { kill_at, pause: SHORTEST_PAUSE });
        self.signal(reaper, if warned { &[Signal::CONT] } else { &[Signal::TERM, Signal::CONT] });
    }

    fn is_empty(&self) -> bool {
        self.known.is_empty() && self.children.is_empty() && self.adopted.is_empty()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// Carries a stop on. Returns when to call again, or `None` if nothing is left to stop.
    pub fn drain(&mut self, reaper: &Reaper) -> Option<Instant> {
        let stop = self.stop.as_mut()?;
        let (now, kill_at, pause) = (Instant::now(), stop.kill_at, stop.pause);
        stop.pause = (pause * 2).min(LONGEST_PAUSE);
        let is_partial = self.survey(reaper);
        self.adopted.iter().for_each(|pid| _ = reaper.reap(Some(*pid)));
        self.adopted.retain(|pid| Reaper::is_child(*pid));
        if is_partial && self.is_empty() {
            self.adopt_unseen(reaper);
        }
        // A search can miss a process that keeps forking and exiting, but the kernel cannot.
        let has_all_children = self.spared.as_ref().is_some_and(Vec::is_empty);
        let is_hiding = || has_all_children && reaper.has_company();
        if self.is_empty() && !is_hiding() {
            return None;
        }
        if now < kill_at {
            return Some(kill_at.min(now + pause));
        }
        self.send(reaper, &[Signal::KILL]);
        // Soon at first, and ever less often for one that KILL does not end.
        Some(now + (now - kill_at).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }
}
