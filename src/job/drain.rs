//! Stopping a tree of processes: TERM and CONT, then KILL after the grace, until none is left.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::core::Process;
use crate::store::CHAIN_VARIABLE;
use crate::sys::{self, Reaper, Search};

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
        Self { mark, spared, known: Vec::new(), children: Vec::new(), since, stop: None }
    }

    fn survey(&mut self, reaper: &Reaper) {
        let Some(since) = self.since.filter(|_| !reaper.is_alone()) else {
            return self.known.clear();
        };
        self.known.extend(self.children.iter().filter_map(|pid| Some(sys::entry(*pid)?.process)));
        self.known = Search {
            roots: &self.known,
            supervisor: Some(sys::pid()),
            children: self.spared.is_some(),
            spared: self.spared.as_deref().unwrap_or_default(),
            mark: Some((CHAIN_VARIABLE, &self.mark)),
            fifo: None,
            since,
        }
        .run();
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

    pub fn is_stopping(&self) -> bool {
        self.stop.is_some()
    }

    /// Carries a stop on. Returns when to call again, or `None` if nothing is left to stop.
    pub fn drain(&mut self, reaper: &Reaper) -> Option<Instant> {
        let stop = self.stop.as_mut()?;
        let (now, kill_at, pause) = (Instant::now(), stop.kill_at, stop.pause);
        stop.pause = (pause * 2).min(LONGEST_PAUSE);
        self.survey(reaper);
        // A search can miss a process that keeps forking and exiting, but the kernel cannot.
        let has_all_children =
            self.since.is_some() && self.spared.as_ref().is_some_and(Vec::is_empty);
        let is_hiding = || has_all_children && reaper.has_company();
        if self.known.is_empty() && self.children.is_empty() && !is_hiding() {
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
