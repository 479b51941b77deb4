//! The way in to every recipe: ask whether there is work, and take the lease if so.

use std::time::Duration;

use jiff::Timestamp;

use super::Schedule;
use super::due::local_time;
use crate::core::{Mode, Outcome, Purpose, backoff, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Caller, Guard, Lease, Request};
use crate::notice::NoticeKind;
use crate::os;

/// A request, with what decides whether it is made at all.
#[derive(Clone, Debug)]
pub(crate) struct Precheck {
    pub request: Request,
    pub schedule: Schedule,
    /// A caller that waited while the work failed takes that failure for its own.
    pub shares_failure: bool,
}

impl Precheck {
    pub fn new(request: Request, shares_failure: bool) -> Self {
        Self { request, schedule: Schedule::default(), shares_failure }
    }

    pub fn lease(&self) -> &Lease {
        &self.request.lease
    }

    /// Takes the lease, unless `is_done` finds no work before a splay or after it. Whoever held the lease
    /// may just have done the work, so the caller must ask again. The guard leaves no trace if it is dropped.
    pub async fn approach(
        &self,
        caller: Caller,
        is_done: fn(&Self) -> Result<bool>,
    ) -> Result<Option<Guard>> {
        let ask = || {
            let precheck = self.clone();
            caller.step(move || {
                precheck.request.check()?;
                precheck.schedule.check()?;
                is_done(&precheck)
            })
        };
        if ask().await? {
            return Ok(None);
        }
        if let Some(naps) = self.splay() {
            for nap in naps {
                caller.sleep(nap).await;
            }
            if ask().await? {
                return Ok(None);
            }
        }
        Ok(Some(caller.acquire(self.scheduled_request()).await?.traceless_on_drop()))
    }

    /// The sleeps that a splay asks for, if any. Someone else may do the work during them.
    fn splay(&self) -> Option<impl Iterator<Item = Duration> + use<>> {
        let delay =
            Some(self.schedule.delay(self.lease().valid_name())).filter(|it| !it.is_zero())?;
        let end = os::now().wall.checked_add(delay).unwrap_or(Timestamp::MAX);
        let until = local_time(end, delay);
        let store = self.lease().store();
        store.tell(NoticeKind::NotDue, format_args!("waiting until {until} for the splay"));
        Some(self.request.naps(delay))
    }

    pub fn scheduled_request(&self) -> Request {
        let mut request = self.request.clone();
        if self.schedule.has_period_or_key() {
            request.purpose = Purpose::Scheduled;
        }
        // A reader says nothing of how the lease's work is called for.
        if self.schedule.has_period_or_key() || request.mode != Mode::Shared {
            request.terms = Some(self.schedule.terms());
        }
        request
    }

    /// Fails if the last run's failure keeps this caller from trying.
    pub fn check_last_run(&self, guard: &Guard) -> Result<()> {
        if self.schedule.force {
            return Ok(());
        }
        self.refusal(guard).map_or(Ok(()), Err)
    }

    fn refusal(&self, guard: &Guard) -> Option<Error> {
        let (claim, name) = (guard.at_grant(), self.lease().valid_name());
        let last = claim.previous.as_ref()?;
        let code =
            || last.exit_code.map_or(String::new(), |code| format!(" with exit code {code}"));
        let saw_it_fail = claim.waited_for(last.fence) && last.outcome == Outcome::Failed;
        let attempt = || guard.read(|reader| Ok(reader.record()?.record.account.attempt));
        let is_own = |attempt| self.schedule.was_attempted_by(last.fence, attempt);
        if self.shares_failure && saw_it_fail && attempt().is_ok_and(is_own) {
            let message = format!(
                "the run of {name} that this call waited for failed{}; a new call will try again",
                code()
            );
            return Some(Error::new(
                ErrorKind::LeaderFailed { exit_code: last.exit_code },
                message,
            ));
        }
        let left =
            format_duration(backoff(last, self.schedule.retry_after?, guard.holder().since)?);
        let message = format!(
            "not retrying {name} for another {left}: its last run ended as {}{}",
            last.outcome,
            code()
        );
        Some(Error::new(ErrorKind::BackingOff, message))
    }
}
