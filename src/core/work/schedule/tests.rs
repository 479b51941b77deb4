use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::*;
use crate::core::work::run::{Outcome, RunEntry};
use crate::core::{Mode, Secs, UNKNOWN_BOOT};

// POSIX rules, which need no time zone database.
const UTC: &str = "UTC0";
const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";
/// Skips midnight in spring, and has it twice in autumn.
const HAVANA: &str = "CST5CDT,M3.2.0/0,M11.1.0/1";
const KATHMANDU: &str = "<+0545>-5:45";
/// Moves its clocks by half an hour.
const LORD_HOWE: &str = "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0";

const BOOT: Uuid = Uuid::from_u128(1);
const NOON: &str = "2027-01-15T12:00Z";
const CALENDAR: [Every; 4] = [Every::Hour, Every::Day, Every::Week, Every::Month];

/// For schedules that must not spend time on finding a zone.
struct NoCalendar;

impl Calendar for NoCalendar {
    fn zone(&self) -> TimeZone {
        unreachable!()
    }

    fn next_time(&self, _: &Cron, _: Timestamp) -> Option<Timestamp> {
        unreachable!()
    }
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Every {
    /// Whether work is due at `now` on `machine`.
    pub(in crate::core) fn is_due(
        self,
        account: &Account,
        now: Timestamp,
        machine: Machine<'_>,
        calendar: &dyn Calendar,
    ) -> bool {
        self.due(account, Timestamp::MIN, now, machine, calendar) == Due::Now
    }
}

fn is_due(every: Every, zone: &str, last: Timestamp, now: Timestamp) -> bool {
    every.is_due(
        &Account::after(last, BOOT),
        now,
        Machine::in_boot(BOOT),
        &TimeZone::posix(zone).unwrap(),
    )
}

/// Asserts that after a success at `last`, work falls due at `next` and not a moment sooner.
#[track_caller]
fn falls_due(every: Every, zone: &str, last: &str, next: &str) {
    let (last, next) = (at(last), at(next));
    assert!(!is_due(every, zone, last, last), "due at once");
    assert!(!is_due(every, zone, last, next - 1.nanosecond()), "due early");
    assert!(is_due(every, zone, last, next), "not due on time");
}

#[test]
fn work_that_never_succeeded_is_due() {
    for every in CALENDAR.into_iter().chain([Every::Boot, Every::Interval(Duration::MAX)]) {
        assert!(
            every.is_due(&Account::default(), at(NOON), Machine::in_boot(BOOT), &TimeZone::UTC),
            "{every}"
        );
    }
}

#[test]
fn only_calendar_periods_look_for_the_time_zone() {
    for every in [Every::Boot, Every::Interval(seconds(60))] {
        assert!(!every.is_due(
            &Account::after(at(NOON), BOOT),
            at(NOON),
            Machine::in_boot(BOOT),
            &NoCalendar
        ));
    }
}

#[test]
fn a_daily_timer_that_fires_ten_seconds_early_runs() {
    assert!(is_due("24h".parse().unwrap(), UTC, at(NOON), at("2027-01-16T11:59:50Z")));
}

#[test]
fn the_slack_is_a_twentieth_of_the_period_and_at_most_thirty_seconds() {
    falls_due(Every::Interval(seconds(1)), UTC, NOON, "2027-01-15T12:00:00.95Z");
    falls_due(Every::Interval(seconds(60)), UTC, NOON, "2027-01-15T12:00:57Z");
    falls_due(Every::Interval(seconds(600)), UTC, NOON, "2027-01-15T12:09:30Z");
    falls_due(Every::Interval(seconds(86_400)), UTC, NOON, "2027-01-16T11:59:30Z");
}

#[test]
fn the_shortest_and_longest_intervals_mean_always_and_never() {
    assert!(is_due(Every::Interval(Duration::ZERO), UTC, at(NOON), at(NOON)));
    for (last, now) in [(Timestamp::MIN, Timestamp::MAX), (Timestamp::MAX, Timestamp::MIN)] {
        assert!(!is_due(Every::Interval(Duration::MAX), UTC, last, now));
    }
}

#[test]
fn an_interval_takes_no_notice_of_summer_time() {
    let day = Every::Interval(seconds(86_400));
    falls_due(day, BERLIN, "2027-03-27T12:00+01", "2027-03-28T12:59:30+02");
}

#[test]
fn a_day_ends_at_local_midnight_however_long_it_is() {
    for (zone, last, next) in [
        (UTC, "2027-01-15T23:59:59Z", "2027-01-16T00:00Z"),
        (KATHMANDU, "2027-01-15T00:00+05:45", "2027-01-16T00:00+05:45"),
        (BERLIN, "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
        (BERLIN, "2027-10-31T00:00+02", "2027-11-01T00:00+01"),
        (HAVANA, "2027-03-13T12:00-05", "2027-03-14T01:00-04"),
        (HAVANA, "2027-11-06T12:00-04", "2027-11-07T00:00-04"),
        (HAVANA, "2027-11-07T00:30-04", "2027-11-08T00:00-05"),
    ] {
        falls_due(Every::Day, zone, last, next);
    }
}

#[test]
fn an_hour_ends_on_the_local_hour() {
    for (zone, last, next) in [
        (UTC, "2027-01-15T12:00Z", "2027-01-15T13:00Z"),
        (UTC, "2027-01-15T12:59:59.5Z", "2027-01-15T13:00Z"),
        (KATHMANDU, "2027-01-15T12:10+05:45", "2027-01-15T13:00+05:45"),
        (BERLIN, "2027-03-28T01:30+01", "2027-03-28T03:00+02"),
        (LORD_HOWE, "2027-10-03T01:45+10:30", "2027-10-03T02:30+11"),
        (LORD_HOWE, "2027-10-03T02:30+11", "2027-10-03T03:00+11"),
    ] {
        falls_due(Every::Hour, zone, last, next);
    }
}

#[test]
fn an_hour_that_the_clock_repeats_is_a_period_of_its_own() {
    falls_due(Every::Hour, BERLIN, "2027-10-31T02:30+02", "2027-10-31T02:00+01");
    falls_due(Every::Hour, BERLIN, "2027-10-31T02:00+01", "2027-10-31T03:00+01");
}

#[test]
fn a_week_starts_on_monday_even_across_a_new_year() {
    falls_due(Every::Week, UTC, "2026-12-28T00:00Z", "2027-01-04T00:00Z");
    falls_due(Every::Week, UTC, "2027-01-03T23:59Z", "2027-01-04T00:00Z");
    falls_due(Every::Week, NEW_YORK, "2027-03-08T00:00-05", "2027-03-15T00:00-04");
}

#[test]
fn a_month_ends_on_its_own_last_day() {
    for (last, next) in [
        ("2027-01-31T23:00+01", "2027-02-01T00:00+01"),
        ("2027-02-01T00:00+01", "2027-03-01T00:00+01"),
        ("2028-02-28T12:00+01", "2028-03-01T00:00+01"),
        ("2027-03-01T00:00+01", "2027-04-01T00:00+02"),
        ("2027-12-31T23:59+01", "2028-01-01T00:00+01"),
    ] {
        falls_due(Every::Month, BERLIN, last, next);
    }
}

#[test]
fn a_nightly_timer_runs_on_every_day_of_the_year() {
    for zone in [BERLIN, NEW_YORK, HAVANA, LORD_HOWE] {
        let nights = jiff::civil::date(2027, 1, 1).at(2, 30, 0, 0).series(1.day()).take(366);
        let rules = TimeZone::posix(zone).unwrap();
        let fired: Vec<_> = nights.map(|night| rules.to_timestamp(night).unwrap()).collect();
        assert!(fired.windows(2).all(|pair| is_due(Every::Day, zone, pair[0], pair[1])), "{zone}");
    }
}

#[test]
fn a_success_counts_up_to_one_period_ahead_and_no_further() {
    let now = at("2027-01-31T12:00Z");
    for (every, furthest) in [
        (Every::Interval(seconds(600)), "2027-01-31T12:10Z"),
        (Every::Hour, "2027-01-31T13:00Z"),
        (Every::Day, "2027-02-01T12:00Z"),
        (Every::Week, "2027-02-07T12:00Z"),
        (Every::Month, "2027-02-28T12:00Z"),
    ] {
        assert!(!is_due(every, UTC, at(furthest), now), "{every}");
        assert!(is_due(every, UTC, at(furthest) + 1.nanosecond(), now), "{every}");
    }
}

#[test]
fn a_clock_step_of_a_year_blocks_no_schedule() {
    for every in CALENDAR.into_iter().chain([Every::Interval(seconds(86_400))]) {
        for stepped in [at("2026-01-15T12:00Z"), at("2028-01-15T12:00Z")] {
            let account = Account::after(at(NOON), BOOT);
            assert!(
                every.is_due(&account, stepped, Machine::in_boot(BOOT), &TimeZone::UTC),
                "{every}"
            );
            let account = Account::after(stepped, BOOT);
            assert!(
                !every.is_due(&account, stepped, Machine::in_boot(BOOT), &TimeZone::UTC),
                "{every}"
            );
        }
    }
}

#[test]
fn a_clock_at_the_end_of_its_range_makes_work_due() {
    for every in CALENDAR {
        assert!(is_due(every, BERLIN, at(NOON), Timestamp::MIN), "{every}");
        assert!(is_due(every, BERLIN, at(NOON), Timestamp::MAX), "{every}");
    }
}

#[test]
fn boot_work_is_due_once_in_each_boot_whatever_the_clock_says() {
    let (mut account, other) = (Account::after(at(NOON), BOOT), Uuid::from_u128(2));
    let is_due = |account: &Account, boot| {
        Every::Boot.is_due(account, Timestamp::UNIX_EPOCH, Machine::in_boot(boot), &TimeZone::UTC)
    };
    assert!(!is_due(&account, BOOT) && is_due(&account, other));
    account.add_boot(other, 2);
    assert!(!is_due(&account, BOOT) && !is_due(&account, other));
}

#[test]
fn without_a_boot_id_work_is_due_once_since_this_host_started() {
    for (theirs, ours) in [(UNKNOWN_BOOT, UNKNOWN_BOOT), (BOOT, UNKNOWN_BOOT), (UNKNOWN_BOOT, BOOT)]
    {
        let is_due = |host: &str, age: i64| {
            let mut account = Account::after(at(NOON) - age.seconds(), theirs);
            account.success.as_mut().unwrap().host = Some(host.into());
            Every::Boot.is_due(&account, at(NOON), Machine::in_boot(ours), &TimeZone::UTC)
        };
        assert!(!is_due("here", 3600));
        assert!(is_due("here", 3601) && is_due("here", -1) && is_due("there", 1));
    }
}

#[test]
fn a_full_account_forgets_the_boot_that_succeeded_longest_ago() {
    let mut account = Account::default();
    [0, 1, 2, 0, 0, 3].into_iter().for_each(|boot| account.add_boot(Uuid::from_u128(boot), 3));
    assert_eq!(account.boots, [2, 0, 3].map(Uuid::from_u128));
}

#[test]
fn an_hour_begins_on_the_hour_whatever_the_minute_and_second() {
    let is_due = |last| is_due(Every::Hour, UTC, at(last), at("2027-03-01T10:20:30Z"));
    assert_eq!(["2027-03-01T09:59:59Z", "2027-03-01T10:00:00Z"].map(is_due), [true, false]);
}

/// What is left of a minute's pause, `after` seconds from the end of a run.
fn held_off(outcome: Outcome, after: i64) -> Option<Duration> {
    let run = RunEntry {
        outcome,
        exit_code: None,
        started: Timestamp::UNIX_EPOCH,
        finished: at(NOON),
        waited: Secs::default(),
        fence: 1,
        id: String::new(),
        pid: None,
        mode: Mode::default(),
        host: None,
        program: None,
        label: None,
    };
    let now = at(NOON) + after.seconds();
    match crate::core::Backoff::Pause(seconds(60).into()).ends(&run, now, |_| Due::Never) {
        Due::At(end) => Some(span(now, end)),
        _ => None,
    }
}

#[test]
fn a_backoff_counts_from_the_end_of_the_failed_run() {
    let left = [0, 59, 60, 61].map(|after| held_off(Outcome::Failed, after));
    assert_eq!(left, [Some(seconds(60)), Some(seconds(1)), None, None]);
}

#[test]
fn only_a_verdict_on_the_work_holds_callers_off() {
    for outcome in [Outcome::Failed, Outcome::Killed, Outcome::Expired] {
        assert_eq!(held_off(outcome, 20), Some(seconds(40)), "{outcome}");
    }
    for outcome in [Outcome::Succeeded, Outcome::Crashed, Outcome::Stolen, Outcome::Paused] {
        assert_eq!(held_off(outcome, 20), None, "{outcome}");
    }
}

#[test]
fn a_clock_that_steps_back_never_lengthens_a_backoff() {
    assert_eq!(held_off(Outcome::Failed, -1), Some(seconds(59)));
    assert_eq!(held_off(Outcome::Failed, -365 * 86_400), None);
}

#[test]
fn a_period_reads_back_from_how_it_is_shown() {
    for (text, every) in [
        ("hourly", Every::Hour),
        ("daily", Every::Day),
        ("weekly", Every::Week),
        ("monthly", Every::Month),
        ("boot", Every::Boot),
        ("6h", Every::Interval(seconds(6 * 3600))),
    ] {
        assert_eq!(every.to_string(), text);
        assert_eq!(text.parse::<Every>().unwrap(), every);
    }
    assert_eq!(" Daily ".parse::<Every>().unwrap(), Every::Day);
}

#[test]
fn an_unknown_period_is_refused_with_the_choices() {
    for text in ["", "yearly", "-1h"] {
        let error = text.parse::<Every>().unwrap_err().to_string();
        assert!(error.contains("use hourly, daily, weekly, monthly, boot, a"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn calendar_work_is_due_exactly_when_the_local_date_names_another_period(
        zone in prop::sample::select(&[UTC, BERLIN, NEW_YORK, HAVANA, KATHMANDU, LORD_HOWE][..]),
        start in 0..4 * 365 * 86_400_i64,
        gap in prop_oneof![0..2 * 86_400_i64, 0..40 * 86_400_i64],
    ) {
        let last = at(NOON) + start.seconds();
        let now = last + gap.seconds();
        let rules = TimeZone::posix(zone).unwrap();
        for (every, period) in [(Every::Day, "%F"), (Every::Week, "%G %V"), (Every::Month, "%Y %m")] {
            let name = |time| rules.to_datetime(time).strftime(period).to_string();
            prop_assert_eq!(is_due(every, zone, last, now), name(last) != name(now));
        }
    }
}

#[cfg(feature = "cron")]
mod cron;
