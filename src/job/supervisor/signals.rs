//! What a supervisor does with the signals that it catches, Ctrl-Z among them.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::Supervisor;
use crate::core::format_duration;
use crate::sys::{self, Caught};

/// How a job takes a signal that asks it to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::job) enum Style {
    /// As it would with no supervisor, except that TERM is backed by KILL.
    Direct,
    /// It is left to finish for the grace period first.
    Sheltered,
    /// Its commands are separate trees, and any such signal ends them all.
    Items,
}

/// What a terminal sends to the whole group, and is therefore withheld from a sheltered command.
pub(super) const SHELTERED_FROM: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::HUP];

/// `timeout` and an outer `tenure` pass on a signal that the whole group has had too. A repeat that
/// comes this soon, and not from the keyboard, is the same interrupt.
const ECHO: Duration = Duration::from_millis(100);

/// The time between TERM and KILL after a second interrupt, in which a prompt can restore the terminal.
const HURRIED_GRACE: Duration = Duration::from_millis(500);

impl Supervisor<'_> {
    pub(super) fn take(&mut self, Caught { signal, from_terminal }: Caught) {
        let ends = sys::ENDING.contains(&signal);
        if ends {
            self.guard.lease().explain(format_args!("got signal {}", signal.as_raw()));
            self.told.get_or_insert(signal);
            if self.style != Style::Direct {
                self.stop_at.get_or_insert(Instant::now() + self.grace);
            }
        }
        self.suspending |= signal == Signal::TSTP;
        let is_sheltered = self.style == Style::Sheltered;
        match signal {
            Signal::CHILD => {}
            Signal::CONT if self.suspending => self.resume(),
            Signal::CONT => {}
            Signal::INT | Signal::QUIT if is_sheltered => self.interrupt(from_terminal),
            _ if ends && is_sheltered => {}
            // The whole group has had these. A hangup may have reached the session's leader alone.
            Signal::INT | Signal::QUIT | Signal::TSTP if from_terminal => {}
            Signal::TERM if !self.tree.is_stopping() => self.stop(),
            Signal::HUP if from_terminal || sys::has_terminal_hung_up() => {
                self.tree.signal(&self.reaper, &[signal]);
            }
            // A daemon takes these as orders, such as to reload. Its workers would die of them.
            Signal::HUP | Signal::USR1 | Signal::USR2 | Signal::ALARM => {
                self.tree.children.iter().for_each(|pid| self.reaper.signal_child(*pid, signal));
            }
            _ => self.tree.signal(&self.reaper, &[signal]),
        }
    }

    /// The first interrupt leaves a sheltered command its grace period, and the second stops it.
    fn interrupt(&mut self, from_terminal: bool) {
        match self.interrupted_at {
            Some(first) if from_terminal || first.elapsed() > ECHO => {
                self.tree.stop(&self.reaper, self.grace.min(HURRIED_GRACE), false);
            }
            Some(_) => {}
            None => {
                self.interrupted_at = Some(Instant::now());
                self.guard.lease().warn(format_args!(
                    "interrupted: the command has {} to finish, so that its result is not lost; \
                     interrupt again to stop it now",
                    format_duration(self.grace)
                ));
            }
        }
    }

    /// Stops this process once the job has stopped for Ctrl-Z, so that the shell sees it. A job that
    /// handles the key by itself, or ignores it, decides for us both.
    pub(super) fn follow_suspension(&mut self) {
        let has_stopped = self.running.iter().any(|command| command.suspended)
            || self.running.iter().all(|command| command.exit.is_some());
        // A signal that is waiting may be the CONT that calls it off.
        if self.suspending && has_stopped && !sys::is_ready(self.signals.fd()) {
            sys::suspend();
            self.resume();
        }
    }

    fn resume(&mut self) {
        self.suspending = false;
        self.running.iter_mut().for_each(|command| command.suspended = false);
        self.tree.signal(&self.reaper, &[Signal::CONT]);
    }
}
