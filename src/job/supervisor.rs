//! The one loop that watches a job's commands, its signals and its claim.

mod signals;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use self::signals::SHELTERED_FROM;
pub(super) use self::signals::Style;
use super::command::{Command, Environment};
use super::drain::Tree;
use super::keeper::{Keeper, LAST_CHANCE};
use super::{Exit, Job};
use crate::core::{Loss, Process};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Guard, Pinned};
use crate::store::{Doorbell, PATROL};
use crate::sys::{self, Launch, Reaper, Signals, SpawnError, Waited};

/// Why a job starts nothing more.
pub(super) enum Halt {
    Told(Signal),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A command whose processes are gone, apart from any that it meant to leave behind.
pub(super) struct Finished {
    pub id: usize,
    pub exit: Exit,
    pub timed_out: bool,
}

struct Running {
    id: usize,
    pid: u32,
    process: Option<Process>,
    /// Only an item has a tree of its own.
    tree: Option<Tree>,
    deadline: Option<Instant>,
    timed_out: bool,
    suspended: bool,
    exit: Option<Exit>,
}

pub(super) struct Supervisor<'a> {
    pub guard: &'a Guard,
    style: Style,
    grace: Duration,
    environment: Environment,
    lent: Vec<OwnedFd>,
    doorbells: Vec<Doorbell>,
    tree: Tree,
    since: Option<u64>,
    /// Children that are not the job's are left for their owner to reap.
    spared: Vec<u32>,
    running: Vec<Running>,
    next_look: Option<Instant>,
    /// When to stop a job that has been left time to end by itself.
    stop_at: Option<Instant>,
    /// When a sheltered command was first interrupted.
    interrupted_at: Option<Instant>,
    /// Ctrl-Z has been pressed, and this process has not yet followed the job in stopping.
    suspending: bool,
    /// The first signal that asked the job to end.
    pub told: Option<Signal>,
    /// Why the lease is no longer the job's.
    pub lost: Option<Loss>,
    keeper: Option<Keeper>,
    signals: Signals,
    reaper: Reaper,
    _pinned: Pinned,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &Job, guard: &'a Guard, spared: &[Process], style: Style) -> Result<Self> {
        let signals = Signals::catch().map_err(|cause| Error::os("catch signals", cause))?;
        let signals = signals.ok_or_else(|| {
            Error::invalid("this process is supervising a job already; run one at a time")
        })?;
        let pinned = Pinned::to_thread(guard);
        let environment = Environment::new(guard, pinned.for_job(), style == Style::Items);
        let mut held = guard.held();
        let since = held.main.holder.job().and_then(|job| job.place).map(|place| place.start);
        // The claim knows of the children that other threads started while it was waited for.
        let mut spared = spared.to_vec();
        spared.extend(held.main.holder.job().iter().flat_map(|job| &job.spared));
        let mut lent = held.lend()?;
        let keeper = Keeper::start(&mut held, job.grace, &spared, &mut lent)?;
        let outsiders =
            spared.iter().copied().chain(keeper.as_ref().map(Keeper::process)).collect();
        let mut tree = Tree::new(held.main.link().to_string(), Some(outsiders), since);
        tree.lent = held.main.doorbell().cloned();
        Ok(Self {
            guard,
            style,
            grace: job.grace,
            environment,
            lent,
            doorbells: held.doorbells(),
            tree,
            since,
            spared: spared.iter().map(|process| process.pid).collect(),
            running: Vec::new(),
            next_look: None,
            stop_at: None,
            interrupted_at: None,
            suspending: false,
            told: None,
            lost: None,
            keeper,
            signals,
            reaper: Reaper::start(),
            _pinned: pinned,
        })
    }

    pub fn in_flight(&self) -> usize {
        self.running.len()
    }

    /// Fails once the job has been told to stop, or has lost its lease.
    pub fn may_go_on(&self) -> Result<(), Halt> {
        match (self.lost, self.told) {
            (Some(loss), _) => Err(stopped(self.guard, loss).into()),
            (None, Some(signal)) => Err(Halt::Told(signal)),
            (None, None) => Ok(()),
        }
    }

    pub fn spawn(&mut self, id: usize, command: &Command<'_>) -> Result<(), Halt> {
        let mark =
            (self.style == Style::Items).then(|| format!("item-{}-{id}", self.guard.fence()));
        let (arguments, environment) =
            (command.arguments()?, self.environment.for_command(command, mark.as_deref()));
        let (pid, start) = loop {
            self.listen();
            self.follow_suspension();
            self.may_go_on()?;
            let lent: Vec<_> = self.lent.iter().map(AsFd::as_fd).collect();
            let vetoes: Vec<_> = self.sources().collect();
            let launch = Launch {
                arguments: &arguments,
                environment: [&self.environment.common, &environment],
                streams: command.streams,
                lent: &lent,
                vetoes: &vetoes,
                withheld: if self.style == Style::Sheltered { &SHELTERED_FROM } else { &[] },
            };
            match launch.spawn(&self.signals) {
                Ok(child) => break child,
                Err(SpawnError::Vetoed) => {}
                Err(SpawnError::Exec(cause)) => return Err(command.cannot_run(&cause).into()),
                Err(SpawnError::System(cause)) => {
                    return Err(Error::os("start a process", cause).into());
                }
            }
        };
        let mut tree = mark.map(|mark| Tree::new(mark, None, self.since));
        tree.iter_mut().chain([&mut self.tree]).for_each(|tree| tree.children.push(pid));
        let process = self.since.and(start).map(|start| Process { pid, start });
        self.keeper.iter().zip(process).for_each(|(keeper, process)| keeper.note(process));
        let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.running.push(Running {
            id,
            pid,
            process,
            tree,
            deadline,
            timed_out: false,
            suspended: false,
            exit: None,
        });
        self.look();
        Ok(())
    }

    /// Runs one command to its end.
    pub fn run(&mut self, command: &Command<'_>) -> Result<Exit, Halt> {
        self.spawn(0, command)?;
        loop {
            if let Some(finished) = self.next(None) {
                return Ok(finished.exit);
            }
        }
    }

    /// Sleeps until a command has finished or `until`. With none running, it also returns once the
    /// job has been halted.
    pub fn next(&mut self, until: Option<Instant>) -> Option<Finished> {
        loop {
            self.listen();
            // Signals are taken after each death too, so that an item which Ctrl-C killed has not failed.
            while self.reap() {
                self.listen();
            }
            let now = Instant::now();
            // What a command leaves when it has been told to end is unfinished work, not a daemon.
            let is_cut_short = self.style == Style::Direct
                && self.told.is_some()
                && self.running.iter().any(|command| command.exit.is_some());
            if self.stop_at.take_if(|due| *due <= now).is_some() || is_cut_short {
                self.stop();
            }
            let draining = self.tree.drain(&self.reaper);
            let mut wake =
                [draining, self.next_look, self.stop_at, until].into_iter().flatten().min();
            for (index, command) in self.running.iter_mut().enumerate() {
                command.timed_out |=
                    command.exit.is_none() && command.deadline.take_if(|due| *due <= now).is_some();
                let own_drain = command.tree.as_mut().and_then(|tree| {
                    if command.timed_out || matches!(command.exit, Some(Exit::Signal(_))) {
                        tree.stop(&self.reaper, self.grace, self.tree.is_stopping());
                    }
                    tree.drain(&self.reaper)
                });
                if let (Some(exit), None, None) = (command.exit, own_drain, draining) {
                    let Running { id, timed_out, .. } = self.running.remove(index);
                    // What the job has left behind is not the keeper's to stop.
                    self.keeper.take_if(|_| self.style != Style::Items);
                    return Some(Finished { id, exit, timed_out });
                }
                wake = [wake, own_drain, command.deadline.filter(|_| command.exit.is_none())]
                    .into_iter()
                    .flatten()
                    .min();
            }
            let is_over = self.running.is_empty()
                && draining.is_none()
                && (self.told.is_some() || self.lost.is_some());
            if is_over || until.is_some_and(|until| until <= now) {
                return None;
            }
            self.follow_suspension();
            if sys::wait(self.sources(), wake).is_err() {
                // The job must not be left unwatched, so this goes on by the clock.
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// Makes way for the next supervisor under this claim, and swallows no signal in doing so.
    pub fn step_aside(self) {
        self.signals.hand_back();
    }

    /// Stops the whole job.
    pub fn stop(&mut self) {
        self.tree.stop(&self.reaper, self.grace, false);
    }

    /// What is readable when [`Supervisor::listen`] has something to hear.
    fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let alarm = self.keeper.as_ref().filter(|_| self.lost.is_none()).map(Keeper::alarm);
        self.doorbells.iter().map(AsFd::as_fd).chain([self.signals.fd()]).chain(alarm)
    }

    /// A job whose claim lives by a heartbeat gets little time once nothing keeps that claim for it.
    fn grace_after(&self, loss: Loss) -> Duration {
        let is_unprotected = self.keeper.is_some() && matches!(loss, Loss::Silent | Loss::Gone);
        if is_unprotected { self.grace.min(LAST_CHANCE) } else { self.grace }
    }

    fn listen(&mut self) {
        if let Some(warned) = self.keeper.as_ref().and_then(Keeper::verdict) {
            if !warned && self.lost.is_none() {
                self.guard.lease().warn(format_args!("the job's lease-keeper process has died"));
            }
            self.lost.get_or_insert(Loss::Silent);
            self.tree.stop(&self.reaper, self.grace_after(Loss::Silent), warned);
        }
        for caught in self.signals.take() {
            self.take(caught);
        }
        let rung = self.guard.held().claims().fold(false, |rung, claim| claim.listen() | rung);
        if rung || self.next_look.is_some_and(|due| due <= Instant::now()) {
            self.look();
        }
    }

    /// Returns whether a command has ended.
    fn reap(&mut self) -> bool {
        let mut ended = false;
        let own = self
            .running
            .iter()
            .filter(|command| command.exit.is_none())
            .map(|command| Some(command.pid));
        let targets: Vec<_> = if self.spared.is_empty() { vec![None] } else { own.collect() };
        for target in targets {
            while let Some((pid, waited)) = self.reaper.reap(target) {
                let Some(command) = self
                    .running
                    .iter_mut()
                    .find(|command| command.pid == pid && command.exit.is_none())
                else {
                    continue;
                };
                let exit = match waited {
                    Waited::Exited(code) => Exit::Code(code),
                    // A shell leaves its loop only if the interrupt is what ended the command.
                    Waited::Killed(_) if self.interrupted_at.is_some() => {
                        Exit::by(self.told.unwrap_or(Signal::INT))
                    }
                    Waited::Killed(signal) => Exit::Signal(signal),
                    Waited::Stopped { by_tstp } => {
                        command.suspended = true;
                        // A program that reads keys raw sees Ctrl-Z as a byte, and stops itself.
                        self.suspending |= by_tstp && sys::is_foreground_job();
                        continue;
                    }
                    Waited::Continued => {
                        command.suspended = false;
                        continue;
                    }
                };
                (command.exit, ended) = (Some(exit), true);
                command
                    .tree
                    .iter_mut()
                    .chain([&mut self.tree])
                    .for_each(|tree| tree.children.retain(|child| *child != pid));
                if self.style != Style::Items && matches!(exit, Exit::Signal(_)) {
                    self.stop();
                }
            }
        }
        if !self.spared.is_empty() {
            let is_command = |pid| self.running.iter().any(|command| command.pid == pid);
            self.reaper.bury(|pid| self.spared.contains(&pid) || is_command(pid));
        }
        ended
    }

    /// Tells the record what is running, and learns when the TTL is up and whether to stop.
    fn look(&mut self) {
        self.next_look = None;
        if self.lost.is_some() {
            return;
        }
        // Once its files are deleted, nobody can name or stop the job until a look has restored the
        // claim. A claim with a keeper has no files.
        self.next_look = self.keeper.is_none().then(|| Instant::now() + PATROL);
        // Other hosts have no use for pids, and the keeper has been told them.
        let local = self.running.iter().filter(|_| self.keeper.is_none());
        let commands: Vec<_> = local.filter_map(|command| command.process).collect();
        for claim in self.guard.held().claims() {
            match claim.supervise(&commands) {
                Ok(left) => {
                    self.next_look = left
                        .map(|left| Instant::now() + left)
                        .into_iter()
                        .chain(self.next_look)
                        .min()
                }
                Err((loss, warned)) => {
                    claim.lease.explain(format_args!("stopping the job: {}", loss.cause()));
                    self.lost.get_or_insert(loss);
                    let by_keeper = self.keeper.as_ref().and_then(Keeper::verdict);
                    let grace = self.grace_after(loss);
                    self.tree.stop(&self.reaper, grace, warned || by_keeper == Some(true));
                }
            }
        }
    }
}

/// The error for a job that lost its lease.
pub(super) fn stopped(guard: &Guard, loss: Loss) -> Error {
    let name = guard.lease().key();
    Error::new(
        ErrorKind::Lost(loss),
        format_args!("the job was stopped because it lost {name}: {}", loss.cause()),
    )
}
