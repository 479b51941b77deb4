//! The way in to every recipe: ask whether there is work, and take the lease if so.

use std::time::Duration;

use jiff::Timestamp;

use super::Schedule;
use super::due::local_time;
use super::schedule::Condition;
use crate::core::{Due, Ephemeral, Mode, Outcome, Purpose, format_duration, span};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Caller, Guard, Lease, Request};
use crate::notice::NoticeKind;
use crate::os;

/// After how long a wait for the lease a condition is asked again.
const STALE: Duration = Duration::from_secs(1);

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

    /// Takes the lease, unless `is_done` finds no work before a splay or after it, or the condition is not met.
    /// Whoever held the lease may just have done the work, so the caller must ask again. The guard leaves no
    /// trace if it is dropped.
    pub async fn approach(
        &mut self,
        caller: Caller,
        is_done: fn(&Self) -> Result<bool>,
    ) -> Result<Option<Guard>> {
        self.check()?;
        if self.ask(caller, is_done).await? {
            return Ok(None);
        }
        self.schedule.has_splayed = true;
        if let Some(naps) = self.splay() {
            for nap in naps {
                caller.sleep(nap).await;
            }
            if self.ask(caller, is_done).await? {
                return Ok(None);
            }
        }
        let has_condition = self.schedule.condition.is_some();
        if has_condition && self.ask(caller, Self::is_unmet).await? {
            return Ok(None);
        }
        let guard = caller.acquire(self.scheduled_request()).await?.traceless_on_drop();
        if has_condition
            && guard.holder().waited.get() > STALE
            && self.ask(caller, Self::is_unmet).await?
        {
            return Ok(None);
        }
        Ok(Some(guard))
    }

    pub fn check(&self) -> Result<()> {
        self.request.check()?;
        self.schedule.check(self.lease())
    }

    fn ask(
        &self,
        caller: Caller,
        question: fn(&Self) -> Result<bool>,
    ) -> impl Future<Output = Result<bool>> + use<> {
        let precheck = self.clone();
        caller.step(move || question(&precheck))
    }

    /// Asks the condition. If that is not met, the lease is told, so that the work goes overdue in time.
    fn is_unmet(&self) -> Result<bool> {
        let (lease, Some(Condition(is_met))) = (self.lease(), &self.schedule.condition) else {
            return Ok(false);
        };
        if is_met() {
            return Ok(false);
        }
        lease.store().tell(
            self.schedule.not_due_notice(),
            format_args!("{} does not run, since its condition is not met", lease.valid_name()),
        );
        if let Some(terms) = self.scheduled_request().terms
            && self.request.ephemeral == Ephemeral::Never
        {
            lease.note(|change| change.note_unmet(&terms));
        }
        Ok(true)
    }

    /// The sleeps that a splay asks for, if any. Someone else may do the work during them.
    fn splay(&self) -> Option<impl Iterator<Item = Duration> + use<>> {
        let delay =
            Some(self.schedule.delay(self.lease().valid_name())).filter(|it| !it.is_zero())?;
        let end = os::now().wall.checked_add(delay).unwrap_or(Timestamp::MAX);
        let until = local_time(&self.schedule, end, delay);
        let store = self.lease().store();
        store.tell(NoticeKind::NotDue, format_args!("waiting until {until} for the splay"));
        Some(self.request.naps(delay))
    }

    pub fn scheduled_request(&self) -> Request {
        let mut request = self.request.clone();
        if self.schedule.is_scheduled() {
            request.purpose = Purpose::Scheduled;
        }
        // A hook of the lease that it follows has that held for it already.
        let is_held = |name: &&String| {
            self.lease().store().lease(name).is_ok_and(|it| it.enclosing_claim().is_some())
        };
        request.reads.extend(self.schedule.after.iter().filter(|name| !is_held(name)).cloned());
        // A reader says nothing of how the lease's work is called for.
        if self.schedule.is_scheduled() || request.mode != Mode::Shared {
            request.terms = Some(self.schedule.terms());
        }
        request
    }

    /// Fails if the last run's failure keeps this caller from trying.
    pub fn check_last_run(&self, guard: &Guard) -> Result<()> {
        if self.schedule.force {
            return Ok(());
        }
        let (claim, name) = (guard.at_grant(), self.lease().valid_name());
        let Some(last) = &claim.previous else { return Ok(()) };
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
            return Err(Error::new(ErrorKind::LeaderFailed { exit_code: last.exit_code }, message));
        }
        let now = guard.holder().since;
        let until = match self.schedule.backoff_ends(self.lease(), Some(last), now) {
            Due::Now => return Ok(()),
            Due::At(time) => format!("for another {}", format_duration(span(now, time))),
            Due::After | Due::Never => "until the next boot".into(),
        };
        let message = format!(
            "not retrying {name} {until}: its last run ended as {}{}",
            last.outcome,
            code()
        );
        Err(Error::new(ErrorKind::BackingOff, message))
    }
}
