//! Many callers of one lease, who are all known to be waiting before the first one finishes.

use super::{Done, Process, Sandbox, Spawn};

impl Sandbox {
    /// Runs `tenure WORDS` on the lease `l` twenty times at once. Each run of `script` adds a line to
    /// the file `runs`, and the first starts only when the other 19 callers are in the queue.
    pub fn crowd(&self, words: &str, script: &str) -> Vec<Done> {
        let gate = self.gate("crowd");
        let script = format!("[ -e runs ] || {{ {}; }}; echo >>runs; {script}", gate.script());
        let callers: Vec<_> = (0..20).map(|_| self.job(words, &script).start()).collect();
        self.wait_for_waiters("l", 19);
        gate.open();
        callers.into_iter().map(Process::finish).collect()
    }
}
