//! What a supervisor does with the signals and console events that it catches.

use std::time::{Duration, Instant};

use super::Supervisor;
use crate::core::format_duration;
use crate::os::{Exit, Interrupt, InterruptKind};

/// How a job takes an interrupt that asks it to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::job) enum Style {
    /// As it would with no supervisor, except that TERM is backed by KILL.
    Direct,
    /// It is left to finish for the grace period first.
    Sheltered,
    /// Its commands are separate trees, and any such interrupt ends them all.
    Items,
}

/// `timeout` and an outer `tenure` pass on a signal that the whole group has had too. A repeat that
/// comes this soon, and not from the keyboard, is the same interrupt.
const ECHO: Duration = Duration::from_millis(100);

/// The time between TERM and KILL after a second interrupt, in which a prompt can restore the terminal.
const HURRIED_GRACE: Duration = Duration::from_millis(500);

impl Supervisor<'_> {
    pub(super) fn take(&mut self, interrupt: Interrupt) {
        if interrupt.kind == InterruptKind::Other {
            return self.parent.pass_on(interrupt);
        }
        match interrupt.exit {
            Exit::Signal(number) => self.guard.lease().explain(format_args!("got signal {number}")),
            Exit::Code(_) => self.guard.lease().explain(format_args!("got signal from a console")),
        }
        self.end_signal.get_or_insert(interrupt.exit);
        if self.style != Style::Direct {
            self.stop_at.get_or_insert(Instant::now() + self.grace);
        }
        match (self.style, interrupt.kind) {
            (Style::Sheltered, InterruptKind::Keyboard) => self.interrupt(interrupt.from_terminal),
            (Style::Sheltered, _) => {}
            (_, InterruptKind::Terminate) if self.stop.is_none() => self.stop(),
            _ => self.parent.pass_on(interrupt),
        }
    }

    /// The first interrupt leaves a sheltered command its grace period, and the second stops it.
    fn interrupt(&mut self, from_terminal: bool) {
        match self.interrupted_at {
            Some(first) if from_terminal || first.elapsed() > ECHO => {
                self.stop_within(self.grace.min(HURRIED_GRACE), false);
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
}
