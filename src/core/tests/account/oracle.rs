//! What the docs say of a history, worked out from the whole of it each time. It uses nothing of the
//! core's. Times are seconds in UTC, as the clock showed them.

const DAY: i64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "cron"), allow(dead_code))]
pub enum Period {
    Every(i64),
    Daily,
    /// A cron expression.
    AtMultiplesOf(i64),
}

impl Period {
    fn length(self) -> i64 {
        if let Self::Every(length) | Self::AtMultiplesOf(length) = self { length } else { DAY }
    }

    fn next_multiple(self, time: i64) -> i64 {
        (time / self.length() + 1) * self.length()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Success,
    Failure,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// So much time has really passed.
    Passed(i64),
    Called(Period),
    Began {
        fence: u64,
        is_scheduled: bool,
    },
    Ended(&'static str, Verdict),
    FoundDone,
    Withdrew,
    /// A failure hook has heard of the run with this fence.
    Told(u64),
    Disabled,
    Enabled,
}

/// A claim on the lease for its work.
#[derive(Clone, Copy)]
struct Run {
    fence: u64,
    is_scheduled: bool,
    began: i64,
    took: i64,
    /// Where in the log it ended, when, and how.
    end: Option<(usize, i64, Event)>,
}

impl Run {
    fn how(&self) -> Option<Event> {
        self.end.map(|(_, _, how)| how)
    }

    fn word(&self) -> Option<&'static str> {
        if let Some(Event::Ended(word, _)) = self.how() { Some(word) } else { None }
    }

    fn has(&self, verdict: Verdict) -> bool {
        matches!(self.how(), Some(Event::Ended(_, own)) if own == verdict)
    }
}

#[derive(Default)]
pub struct Oracle {
    pub log: Vec<(i64, Event)>,
}

impl Oracle {
    fn runs(&self) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for (place, &(time, event)) in self.log.iter().enumerate() {
            match (event, runs.last_mut().filter(|run| run.end.is_none())) {
                (Event::Began { fence, is_scheduled }, _) => {
                    runs.push(Run { fence, is_scheduled, began: time, took: 0, end: None })
                }
                (Event::Passed(seconds), Some(run)) => run.took += seconds,
                (Event::Ended(..) | Event::FoundDone | Event::Withdrew, Some(run)) => {
                    run.end = Some((place, time, event))
                }
                _ => {}
            }
        }
        runs.retain(|run| run.how() != Some(Event::Withdrew));
        runs
    }

    /// Those that have ended, less those by hand that came after a scheduled one.
    fn counted(&self) -> Vec<Run> {
        let mut runs = self.runs();
        runs.retain(|run| run.end.is_some());
        let first = runs.iter().find(|run| run.is_scheduled).map_or(u64::MAX, |run| run.fence);
        runs.retain(|run| run.is_scheduled || run.fence < first);
        runs
    }

    pub fn previous(&self) -> Option<&'static str> {
        self.runs().iter().rev().find_map(Run::word)
    }

    pub fn has_failed(&self) -> bool {
        self.counted()
            .iter()
            .rfind(|run| !run.has(Verdict::None))
            .is_some_and(|run| run.has(Verdict::Failure))
    }

    /// The fence of each crash that no hook has heard of, and how the run before it ended.
    pub fn owed(&self) -> Vec<(u64, Option<&'static str>)> {
        let (mut owed, mut previous) = (Vec::new(), None);
        for run in self.runs() {
            if run.word() == Some("crashed")
                && self.log.iter().all(|(_, it)| *it != Event::Told(run.fence))
            {
                owed.push((run.fence, previous));
            }
            previous = run.word().or(previous);
        }
        owed
    }

    /// The last call's period, and since when it has been in force.
    fn schedule(&self) -> Option<(Period, i64)> {
        self.log.iter().fold(None, |kept, &(time, event)| match (event, kept) {
            (Event::Called(new), Some((old, since))) if new == old && since <= time => kept,
            (Event::Called(new), _) => Some((new, time)),
            _ => kept,
        })
    }

    /// The last scheduled success, unless it is dated over a period ahead.
    fn success(&self, period: Period, now: i64) -> Option<Run> {
        let last =
            self.runs().into_iter().rfind(|run| run.is_scheduled && run.has(Verdict::Success));
        last.filter(|run| run.began <= now + period.length())
    }

    pub fn is_due(&self, now: i64) -> bool {
        let Some((period, since)) = self.schedule() else { return true };
        match (period, self.success(period, now).map(|run| run.began)) {
            (Period::AtMultiplesOf(_), last) => {
                period.next_multiple(last.unwrap_or(0).max(since - 300)) <= now
            }
            (_, None) => true,
            (Period::Daily, Some(last)) => now / DAY > last / DAY,
            (Period::Every(length), Some(last)) => now >= last + length - 30,
        }
    }

    pub fn is_overdue(&self, now: i64) -> bool {
        let switches = || {
            self.log
                .iter()
                .enumerate()
                .filter(|(_, it)| matches!(it.1, Event::Disabled | Event::Enabled))
        };
        let Some((period, since)) = self.schedule().filter(|_| switches().count() % 2 == 0) else {
            return false;
        };
        let (length, counted) = (period.length(), self.counted());
        let believed = |time: i64| Some(time).filter(|time| *time <= now + length);
        let success = self.success(period, now);
        let has_scheduled = counted.iter().any(|run| run.is_scheduled);
        let fresh = counted
            .iter()
            .rfind(|it| it.how() == Some(Event::FoundDone) && it.is_scheduled == has_scheduled);
        let done = success.map(|run| run.began).max(fresh.and_then(|run| believed(run.end?.1)));
        let Some(since) = believed(since).or(done) else { return true };
        let due = match (period, done) {
            (Period::AtMultiplesOf(_), _) => {
                since.max(period.next_multiple(done.unwrap_or(0).max(since - 300)))
            }
            (_, Some(done)) => since.max(done + length),
            (_, None) => since,
        };
        let idle = due.max(success.and_then(|run| believed(run.end?.1)).unwrap_or(0));
        let last_done = counted
            .iter()
            .rfind(|run| run.has(Verdict::Success) || run.how() == Some(Event::FoundDone));
        let last_done = last_done.and_then(|run| run.end).map_or(0, |(place, ..)| place);
        let switches: Vec<_> = switches().map(|(place, (time, _))| (place, *time)).collect();
        let spells = switches.chunks(2).filter(|spell| spell[1].0 > last_done && spell[1].1 <= now);
        let disabled: i64 = spells.map(|spell| (spell[1].1 - spell[0].1.max(idle)).max(0)).sum();
        let is_running =
            self.runs().last().is_some_and(|run| run.end.is_none() && run.is_scheduled);
        let took = success.and_then(|run| Some(run.took.min(run.end?.1 - run.began))).unwrap_or(0);
        now - idle - disabled > length.min(7200) + if is_running { length.max(2 * took) } else { 0 }
    }
}
