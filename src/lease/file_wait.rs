//! A request's wait for a file: its `flock`, or the record of the path that it makes.

use std::time::{Duration, Instant};

use super::cancel::ringing;
use super::request::Request;
use super::timing::Timing;
use crate::error::{Error, Result};
use crate::os::{Inbox, LockFile};
use crate::path::{Sleeper, Step, pause_after};

/// How long a steal allows the holder that it has just stopped to let go of the file.
const LETTING_GO: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct FileWait {
    sleeper: Sleeper,
    pub inbox: Option<Inbox>,
    /// When to try again even if nothing wakes the caller.
    pub next_look: Option<Instant>,
}

impl FileWait {
    /// Takes a `step`. Returns `None` if the caller should sleep on the inbox.
    pub fn advance<T>(
        &mut self,
        request: &Request,
        timing: &mut Timing,
        step: impl Fn(Option<LockFile>) -> Result<Step<T>>,
    ) -> Result<Option<T>> {
        let started = Instant::now();
        let blocked = loop {
            match step(self.sleeper.take())? {
                Step::Done(done) => return Ok(Some(done)),
                Step::Blocked(_) if request.steals && started.elapsed() < LETTING_GO => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                Step::Blocked(blocked) => break blocked,
            }
        };
        let (path, blockers) = (&blocked.path, blocked.blockers());
        if !request.waits() || timing.wait.is_over() {
            return Err(timing.wait.refusal(path.display(), blockers));
        }
        timing.announce(&request.lease, path.display(), &blockers);
        self.next_look =
            blocked.named.as_ref().map(|_| started + pause_after(timing.started.elapsed()));
        let inbox = self.inbox.take().map_or_else(Inbox::private, Ok);
        let inbox = self.inbox.insert(inbox.map_err(|it| Error::file("wait for", path, it))?);
        if self.sleeper.set_waker(ringing(inbox)) {
            self.next_look = Some(started);
        }
        if let Some(file) = blocked.lock {
            self.sleeper.wake_when_free(file)?;
        }
        Ok(None)
    }
}
