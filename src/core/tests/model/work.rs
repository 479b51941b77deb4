//! The record says that work is done only if a run of that work finished.

use super::*;

/// What a holder says as it leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Report {
    Succeeded,
    /// A sweep completed with a few failed items.
    Partial,
    Failed,
    Paused,
    Released,
    /// Its test found nothing to do.
    Fresh,
    Unused,
}

impl Report {
    pub const ALL: &[Self] = &[
        Self::Succeeded,
        Self::Partial,
        Self::Failed,
        Self::Paused,
        Self::Released,
        Self::Fresh,
        Self::Unused,
    ];

    pub fn ending(self, began: Timestamp) -> Ending {
        match self {
            Self::Succeeded => Outcome::Succeeded.into(),
            Self::Partial => {
                Ending::Ran { outcome: Outcome::Partial, exit_code: None, began: Some(began) }
            }
            Self::Failed => Outcome::Failed.into(),
            Self::Paused => Outcome::Paused.into(),
            Self::Released => Outcome::Released.into(),
            Self::Fresh => Ending::NothingToDo,
            Self::Unused => Ending::Unused,
        }
    }
}

/// The evidence that one kind of work is done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Done {
    /// The highest fence of a run that finished it.
    fence: Option<u64>,
    /// When a test last found it done.
    fresh: Option<Timestamp>,
}

impl Done {
    fn told_by(results: &Results) -> Self {
        Self { fence: results.last_success.map(|it| it.fence), fresh: results.last_fresh }
    }

    fn hear(&mut self, fence: u64, report: Report, now: Timestamp) {
        match report {
            Report::Succeeded | Report::Partial => self.fence = self.fence.max(Some(fence)),
            Report::Fresh => self.fresh = Some(now),
            _ => {}
        }
    }
}

/// What has really been done.
#[derive(Default)]
pub(super) struct Work {
    any: Done,
    scheduled: Done,
}

impl Work {
    /// Notes the report of a holder that still had the lease. Those who lost it or died add nothing.
    pub fn hear(&mut self, request: &ClaimRequest, fence: u64, report: Report, now: Timestamp) {
        match (request.purpose, request.mode) {
            (Purpose::Also, _) | (Purpose::Plain, Mode::Shared) => return,
            (Purpose::Plain, _) => {}
            (Purpose::Scheduled, _) => self.scheduled.hear(fence, report, now),
        }
        self.any.hear(fence, report, now);
    }

    pub fn check(&self, record: &Record) {
        let schedule = record.scheduled.as_ref().map(Done::told_by);
        assert_eq!(schedule.unwrap_or_default(), self.scheduled, "a schedule is misled");
        let expected = if schedule.is_some() { self.scheduled } else { self.any };
        let health = Done::told_by(&record.counted(&Ledger::default()));
        assert_eq!(health, expected, "a health check is misled");
    }
}
