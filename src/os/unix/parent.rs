//! This process as the parent of a job: it catches signals for it, adopts its orphans, reaps its
//! commands and follows it into a Ctrl-Z.

use std::io;

use rustix::process::{Signal, WaitId, WaitOptions};

use super::own_tree::{OwnTree, PEEK, is_child};
use super::processes::{process, raw, signal_pid};
use super::signals::{Caught, Signals, raise};
use super::spawn::{Environment, Lent, Spawned, Spawner};
use super::wait::{Source, is_ready};
use super::{platform, terminal};
use crate::core::Process;
use crate::os::exit::Exit;
use crate::os::launch::{Child, Interrupt, InterruptKind, Launch, SpawnError};
use crate::os::machine::place;

pub(crate) struct Parent {
    spawner: Spawner,
    tree: OwnTree,
    /// Children that are not the job's, and are left for their owner to reap.
    others: Vec<u32>,
    /// The commands that have not been reaped, and whether each is suspended.
    running: Vec<(Spawned, bool)>,
    /// Ctrl-Z has been pressed, and this process has not yet followed the job in stopping.
    is_suspending: bool,
    hangup: terminal::Hangup,
    adopted_before: bool,
}

impl Parent {
    /// `mark` is the job's own word in its chain, and `spared` the processes that are no part of it.
    /// Returns `None` if this process is the parent of a job already.
    pub fn start(
        mark: String,
        spared: &[Process],
        environment: Environment,
        lent: Vec<Lent>,
        stop_signal: Option<u8>,
    ) -> io::Result<Option<Self>> {
        let Some(signals) = Signals::catch(stop_signal)? else { return Ok(None) };
        let mut tree = OwnTree::marked(mark, stop_signal);
        (tree.spared, tree.marker) = (Some(spared.into()), lent.iter().find_map(|it| it.marks));
        Ok(Some(Self {
            spawner: Spawner { environment, lent, signals },
            tree,
            others: spared.iter().map(|process| process.pid).collect(),
            running: Vec::new(),
            is_suspending: false,
            hangup: terminal::Hangup::watch(),
            adopted_before: platform::adopt_orphans(true),
        }))
    }

    /// Runs `work` to its end, even if the job reads a terminal meanwhile and so has its whole group stopped.
    pub fn unstopped<T>(work: impl FnOnce() -> T) -> T {
        Signals::unstopped(work)
    }

    /// The whole job.
    pub fn tree(&mut self) -> &mut OwnTree {
        &mut self.tree
    }

    /// Ready when there is an interrupt to take or a command to reap.
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        std::iter::once(Source(self.spawner.signals.fd()))
    }

    /// Starts a command, unless there is an interrupt to take or one of `vetoes` is ready.
    pub fn spawn<'a>(
        &mut self,
        launch: &Launch<'_>,
        vetoes: impl Iterator<Item = Source<'a>>,
    ) -> Result<Child<OwnTree>, SpawnError> {
        let mut vetoes: Vec<_> = vetoes.collect();
        vetoes.extend(self.sources());
        let spawned = self.spawner.spawn(launch, &vetoes)?;
        let (pid, process) = (spawned.command, place().and_then(|_| process(spawned.child)));
        let child = process.unwrap_or(Process { pid: spawned.child, start: 0 });
        let mut tree = launch.mark.map(|mark| OwnTree::marked(mark.into(), self.tree.stop_signal));
        self.tree.commands.retain(|it| self.running.iter().any(|(own, _)| own.child == it.pid));
        tree.iter_mut().chain([&mut self.tree]).for_each(|tree| tree.commands.push(child));
        self.running.push((spawned, false));
        Ok(Child { pid, process, tree })
    }

    /// The signals that have come since the last call. Those of job control are dealt with here.
    pub fn interrupts(&mut self) -> Vec<Interrupt> {
        self.spawner.signals.take().into_iter().filter_map(|caught| self.classify(caught)).collect()
    }

    fn classify(&mut self, Caught { signal, from_terminal }: Caught) -> Option<Interrupt> {
        match signal {
            Signal::TSTP if from_terminal => self.is_suspending = true,
            Signal::TSTP => {
                self.is_suspending = true;
                self.tree.signal(signal);
            }
            Signal::CONT if self.is_suspending => self.resume(),
            _ => {}
        }
        let kind = match signal {
            Signal::CHILD | Signal::TSTP | Signal::CONT => return None,
            Signal::TERM => InterruptKind::Terminate,
            Signal::INT | Signal::QUIT => InterruptKind::Keyboard,
            Signal::HUP if from_terminal || self.hangup.has_happened() => InterruptKind::Hangup,
            Signal::HUP => InterruptKind::Reload,
            _ => InterruptKind::Other,
        };
        Some(Interrupt { kind, exit: Exit::by(signal), from_terminal })
    }

    /// Gives the job an interrupt, unless it has had it.
    pub fn pass_on(&mut self, Interrupt { kind, exit, from_terminal }: Interrupt) {
        let Exit::Signal(number) = exit else { return };
        let Some(signal) = Signal::from_named_raw(number.into()) else { return };
        match kind {
            // A hangup, though, may have reached the session's leader alone.
            InterruptKind::Keyboard if from_terminal => {}
            // A daemon takes these as orders, and its workers would die of them.
            InterruptKind::Reload | InterruptKind::Other => {
                self.running.iter().for_each(|(it, _)| _ = signal_pid(it.command, signal));
            }
            _ => self.tree.signal(signal),
        }
    }

    /// The commands that have ended since the last call, by pid.
    pub fn reap(&mut self) -> Vec<(u32, Exit)> {
        let mut ended = Vec::new();
        if self.others.is_empty() {
            while self.reap_one(None, &mut ended) {}
            return ended;
        }
        let mut pids: Vec<_> = self.running.iter().map(|(it, _)| it.child).collect();
        // A peek shows only the first child that has ended, which may for good be one of the others.
        let has_dead = matches!(rustix::process::waitid(WaitId::All, PEEK), Ok(Some(_)));
        if platform::ADOPTS_ORPHANS && has_dead {
            pids.extend(platform::pids().unwrap_or_default());
        }
        pids.retain(|pid| !self.others.contains(pid));
        pids.into_iter().for_each(|pid| while self.reap_one(Some(pid), &mut ended) {});
        ended
    }

    /// Takes news of the child `pid`, or of any child, and returns whether there was any.
    fn reap_one(&mut self, pid: Option<u32>, ended: &mut Vec<(u32, Exit)>) -> bool {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        let news = match pid {
            Some(pid) => rustix::process::waitpid(raw(pid), options),
            None => rustix::process::wait(options),
        };
        let Ok(Some((pid, status))) = news else { return false };
        let is_it = |(it, _): &(Spawned, bool)| raw(it.child) == Some(pid);
        let Some(index) = self.running.iter().position(is_it) else { return true };
        let (spawned, is_suspended) = &mut self.running[index];
        let exit = match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Exit::Code(code.cast_unsigned()),
            // Only the writer of its exit file was killed, and the command is now our own child.
            (_, Some(_)) if spawned.child != spawned.command && is_child(spawned.command) => {
                spawned.child = spawned.command;
                return true;
            }
            (_, Some(signal)) => Exit::Signal(signal as u8),
            _ => {
                *is_suspended = !status.continued();
                // A program that reads keys raw sees Ctrl-Z as a byte, and stops itself.
                self.is_suspending |= status.stopping_signal() == Some(libc::SIGTSTP)
                    && terminal::is_foreground_job();
                return true;
            }
        };
        ended.push((self.running.swap_remove(index).0.command, exit));
        true
    }

    /// Stops this process once the job has stopped for Ctrl-Z, so that the shell sees it. A job that
    /// handles the key by itself, or ignores it, decides for us both.
    pub fn follow_suspension(&mut self) {
        let has_stopped = self.running.is_empty() || self.running.iter().any(|(_, it)| *it);
        // A signal that is waiting may be the CONT that calls it off.
        if self.is_suspending && has_stopped && !is_ready(self.spawner.signals.fd()) {
            raise(libc::SIGTSTP);
            self.resume();
        }
    }

    fn resume(&mut self) {
        self.is_suspending = false;
        self.running.iter_mut().for_each(|(_, is_suspended)| *is_suspended = false);
        self.tree.signal(Signal::CONT);
    }

    /// Stops catching signals, and lets each that was not taken have the effect it would have had.
    pub fn hand_back(mut self) {
        self.spawner.signals.hand_back();
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        platform::adopt_orphans(self.adopted_before);
    }
}
