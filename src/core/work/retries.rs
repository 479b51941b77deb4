//! When work that has failed is tried again.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::run::{Outcome, RunEntry};
use super::schedule::Due;
use crate::core::time::Secs;

/// How often work is tried again, and the pause before the first retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retries {
    pub count: u32,
    pub delay: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self { count: 0, delay: Duration::from_secs(1) }
    }
}

impl Retries {
    /// The pause after this many tries have failed, or `None` if there is no other try. It doubles.
    pub fn pause_after(self, failures: u32) -> Option<Duration> {
        let doubled = self.delay.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        (failures <= self.count).then(|| Secs::from(doubled).get())
    }
}

/// How long callers are turned away after a run that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Backoff {
    /// The run has used up its period, as a success would have.
    Next,
    #[serde(untagged)]
    Pause(Secs),
}

impl Backoff {
    /// When a call may try again after the run `last`, as seen at `now`. `due_after` tells when the schedule
    /// makes work due that was last done at a time.
    pub fn ends(
        self,
        last: &RunEntry,
        now: Timestamp,
        due_after: impl FnOnce(Timestamp) -> Due,
    ) -> Due {
        match (self, last.outcome) {
            (_, Outcome::Succeeded | Outcome::Partial | Outcome::Released | Outcome::Paused) => {
                Due::Now
            }
            (Self::Next, _) => due_after(last.started),
            // Neither is a verdict on the work.
            (Self::Pause(_), Outcome::Crashed | Outcome::Stolen) => Due::Now,
            (Self::Pause(pause), _) => {
                let left =
                    pause.get().saturating_sub(now.duration_since(last.finished).unsigned_abs());
                if left.is_zero() {
                    Due::Now
                } else {
                    now.checked_add(left).map_or(Due::Never, Due::At)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_until_the_retries_are_used_up() {
        let retries = Retries { count: 3, delay: Duration::from_secs(5) };
        let pauses =
            [1, 2, 3, 4].map(|failures| retries.pause_after(failures).map(|it| it.as_secs()));
        assert_eq!(pauses, [Some(5), Some(10), Some(20), None]);
    }
}
