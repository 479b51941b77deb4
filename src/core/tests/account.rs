//! Random histories of one lease's work, with what is due, red and owed checked against an oracle.

mod oracle;

use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use self::oracle::{Event, Oracle, Period, Verdict};
use super::*;

const DAY: i64 = 86_400;

const PERIODS: &[(&str, Period)] = &[
    ("10m", Period::Every(600)),
    ("6h", Period::Every(21_600)),
    ("daily", Period::Daily),
    #[cfg(feature = "cron")]
    ("0 */6 * * *", Period::AtMultiplesOf(21_600)),
    #[cfg(feature = "cron")]
    ("*/20 * * * *", Period::AtMultiplesOf(1200)),
];

#[derive(Clone, Copy, Debug)]
enum Step {
    Pass(i64),
    MoveClock(i64),
    /// Changes the schedule that later calls have.
    Edit(usize),
    /// A call, with the schedule or by hand. Its failure hook finishes this many reports.
    Call {
        is_scheduled: bool,
        reports: usize,
    },
    /// Someone holds the lease and does none of its work.
    Hold(Purpose, Mode, Outcome),
    End(Ending),
    /// The run is recorded, and its supervisor may then die in the hook.
    EndWithHook(Outcome, bool),
    Crash,
    Disable,
    Enable,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Outcome::{Failed, Killed, Partial, Paused, Released, Succeeded};
    let outcome = || select(&[Succeeded, Succeeded, Partial, Failed, Killed, Paused][..]);
    let hold = [
        Step::Hold(Purpose::Plain, Mode::Exclusive, Released),
        Step::Hold(Purpose::Plain, Mode::Shared, Succeeded),
        Step::Hold(Purpose::Plain, Mode::Shared, Failed),
        Step::Hold(Purpose::Also, Mode::Exclusive, Succeeded),
    ];
    let step = prop_oneof![
        8 => select(&[1, 200, 590, 3000, 7300, 21_600, DAY][..]).prop_map(Step::Pass),
        1 => select(&[-400 * DAY, -1000, 1000, 400 * DAY][..]).prop_map(Step::MoveClock),
        1 => (0..PERIODS.len()).prop_map(Step::Edit),
        7 => (prop::bool::weighted(0.75), 0..3_usize).prop_map(|(is_scheduled, reports)| Step::Call { is_scheduled, reports }),
        2 => select(hold.to_vec()),
        3 => outcome().prop_map(|it| Step::End(it.into())),
        1 => select(vec![Step::End(Ending::NothingToDo), Step::End(Ending::Unused)]),
        2 => (outcome(), any::<bool>()).prop_map(|(outcome, dies)| Step::EndWithHook(outcome, dies)),
        2 => Just(Step::Crash),
        2 => select(vec![Step::Disable, Step::Enable, Step::Enable]),
    ];
    prop::collection::vec(step, 1..80)
}

struct Model {
    bench: Bench,
    oracle: Oracle,
    period: usize,
    /// The job that is running.
    job: Option<Who>,
    callers: Who,
}

impl Model {
    fn now(&self) -> i64 {
        self.bench.now.wall.as_second()
    }

    fn note(&mut self, event: Event) {
        self.oracle.log.push((self.now(), event));
    }

    fn is_free(&self) -> bool {
        self.job.is_none() && self.bench.record.disabled().is_none()
    }

    fn call(&mut self, is_scheduled: bool, reports: usize) {
        let (text, period) = PERIODS[self.period];
        let (me, now) = (self.callers, self.bench.now.wall);
        if is_scheduled {
            let account = &self.bench.record.account;
            let terms = Terms { every: Some(text.into()), ..Terms::default() };
            let since = account.in_force_since(&terms, now).unwrap_or(now);
            let due = text.parse::<Every>().unwrap().due(
                account,
                since,
                now,
                Machine::in_boot(BOOT),
                &TimeZone::UTC,
            );
            self.bench.by(me, |change| change.keep_terms(&terms));
            self.note(Event::Called(period));
            assert_eq!(due == Due::Now, self.oracle.is_due(self.now()), "due");
            if due != Due::Now {
                return;
            }
        }
        if !self.is_free() {
            return;
        }
        let purpose = if is_scheduled { Purpose::Scheduled } else { Purpose::Plain };
        let Grant { holder, previous, .. } = self.bench.grants(ClaimRequest { purpose, ..job(me) });
        assert_eq!(previous.map(|run| run.outcome.as_str()), self.oracle.previous());
        self.note(Event::Began { fence: holder.fence, is_scheduled });
        self.job = Some(me);
        let mut told = None;
        for _ in 0..=reports {
            let owed =
                self.bench.by(me, |change| change.take_owed(Claimant::Own(&holder), told)).unwrap();
            told.into_iter().for_each(|fence| self.note(Event::Told(fence)));
            told = owed.map(|owed| owed.fence);
        }
    }

    fn ended(&mut self, outcome: Outcome) {
        let verdict = match outcome {
            Outcome::Succeeded | Outcome::Partial => Verdict::Success,
            Outcome::Paused => Verdict::None,
            _ => Verdict::Failure,
        };
        self.note(Event::Ended(outcome.as_str(), verdict));
    }

    fn kill(&mut self, who: Who) {
        self.bench.world.dead.insert(who);
        self.bench.by(0, |change| change.drop_dead());
    }

    fn take(&mut self, step: Step) {
        self.callers += 1;
        let me = self.callers;
        let ends = matches!(step, Step::End(_) | Step::EndWithHook(..) | Step::Crash);
        match (step, self.job.take_if(|_| ends)) {
            (Step::Pass(seconds), _) => {
                self.bench.pass(secs(seconds.unsigned_abs()));
                self.note(Event::Passed(seconds));
            }
            (Step::MoveClock(seconds), _) => {
                self.bench.now.wall = Timestamp::from_second(self.now() + seconds).unwrap()
            }
            (Step::Edit(period), _) => self.period = period,
            (Step::Call { is_scheduled, reports }, _) => self.call(is_scheduled, reports),
            (Step::Hold(purpose, mode, outcome), _) if self.is_free() => {
                self.bench.grants(ClaimRequest { purpose, mode, ..job(me) });
                self.bench.end(me, outcome.into()).unwrap();
                assert_eq!(self.bench.effects.finished.len(), 1);
            }
            (Step::End(ending), Some(job)) => {
                self.bench.end(job, ending).unwrap();
                match ending {
                    Ending::Ran { outcome, .. } => self.ended(outcome),
                    Ending::NothingToDo => self.note(Event::FoundDone),
                    Ending::Unused => self.note(Event::Withdrew),
                }
            }
            (Step::EndWithHook(outcome, dies), Some(job)) => {
                let (own, limit) = (self.bench.holder(job), secs(60).into());
                self.bench
                    .by(job, |change| {
                        change.report(Claimant::Own(&own), (outcome.into(), None), BOOT, limit)
                    })
                    .unwrap();
                assert_eq!(self.bench.outcomes(), [outcome]);
                self.ended(outcome);
                if dies {
                    self.kill(job)
                } else {
                    self.bench.end(job, Ending::Unused).unwrap()
                }
                assert_eq!(self.bench.outcomes(), []);
            }
            (Step::Crash, Some(job)) => {
                self.kill(job);
                self.ended(Outcome::Crashed);
            }
            (Step::Disable, _) if self.bench.record.disabled().is_none() => {
                self.bench.by(me, |change| change.disable(None, None));
                self.note(Event::Disabled);
            }
            (Step::Enable, _) if !self.bench.by(me, |change| change.enable(None)).is_empty() => {
                self.note(Event::Enabled)
            }
            _ => {}
        }
    }

    fn check(&self) {
        let (record, now) = (&self.bench.record, self.bench.now.wall);
        let every =
            record.account.terms.as_ref().and_then(|terms| terms.every.as_ref()?.parse().ok());
        let outlook = Outlook {
            upstreams: &[],
            record,
            every,
            now,
            machine: Machine::in_boot(BOOT),
            calendar: &TimeZone::UTC,
        };
        assert_eq!(record.account.failure().is_some(), self.oracle.has_failed(), "failed");
        assert_eq!(
            outlook.overdue_since().is_some(),
            self.oracle.is_overdue(self.now()),
            "overdue"
        );
        let owed =
            record.account.owed.iter().map(|it| (it.fence, it.previous.map(Outcome::as_str)));
        assert_eq!(owed.collect::<Vec<_>>(), self.oracle.owed(), "owed");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(27), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_due_red_and_owed_agrees_with_an_oracle(period in 0..PERIODS.len(), steps in steps()) {
        let mut model = Model { bench: Bench::new(), oracle: Oracle::default(), period, job: None, callers: 0 };
        for step in steps {
            model.take(step);
            model.check();
        }
    }
}
