//! What a supervisor does with the signals that it catches, Ctrl-Z among them.

use std::time::Instant;

use rustix::process::Signal;

use super::Supervisor;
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

impl Supervisor<'_> {
    pub(super) fn take(&mut self, Caught { signal, from_terminal }: Caught) {
        let ends = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT].contains(&signal);
        // The terminal sends these to the whole group. A hangup it sends to the session's leader alone.
        let delivered =
            from_terminal && [Signal::INT, Signal::QUIT, Signal::TSTP].contains(&signal);
        if ends {
            self.guard.lease().explain(format_args!("got signal {}", signal.as_raw()));
            self.told.get_or_insert(signal);
            if self.style != Style::Direct {
                self.stop_at.get_or_insert(Instant::now() + self.grace);
            }
        }
        self.suspending |= signal == Signal::TSTP;
        if signal == Signal::CHILD || delivered || (ends && self.style == Style::Sheltered) {
        } else if signal == Signal::CONT {
            if self.suspending {
                self.resume();
            }
        } else if signal == Signal::TERM && !self.tree.is_stopping() {
            self.stop();
        } else {
            self.tree.signal(&self.reaper, &[signal]);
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
