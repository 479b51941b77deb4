//! Commands that run under a job's claim, but are not its work.

use super::{Command, Finished, Halt, Style, Supervisor};

/// No item of a sweep has this id.
const APART: usize = usize::MAX;

impl Supervisor<'_> {
    /// Runs one command in a tree of its own, so that its timeout stops nothing else.
    pub(in crate::job) fn run_apart(&mut self, command: &Command<'_>) -> Result<Finished, Halt> {
        let style = std::mem::replace(&mut self.style, Style::Items);
        let finished = self.spawn(APART, command).map(|()| self.next_finished());
        self.style = style;
        finished
    }

    /// Lets `work` start commands though the job has been halted. Nothing that happens meanwhile
    /// changes why it was.
    pub(in crate::job) fn aside(&mut self, work: impl FnOnce(&mut Self)) {
        let halted = (self.end_signal.take(), self.lost.take());
        (self.stop, self.stop_at) = (None, None);
        work(self);
        (self.end_signal, self.lost) = halted;
    }
}
