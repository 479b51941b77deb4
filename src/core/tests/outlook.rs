//! When work is overdue, and what a lease is kept for.

use jiff::tz::TimeZone;

use super::*;

const LAST: &str = "2027-01-15T03:00:01Z";

/// Asserts that work is overdue after `limit` and not before, if its last success began at [`LAST`] and
/// `took` that many seconds.
#[track_caller]
fn is_overdue_after(every: &str, splay: u64, took: u64, is_running: bool, limit: &str) {
    let mut bench = Bench::new();
    let terms =
        Some(Terms { every: Some(every.into()), splay: secs(splay).into(), ..Terms::default() });
    let call = ClaimRequest { purpose: Purpose::Scheduled, terms, ..guard(1) };
    bench.now.wall = LAST.parse().unwrap();
    bench.grants(call.clone());
    bench.pass(secs(took));
    bench.release(1);
    if is_running {
        bench.grants(call);
    }
    let limit: Timestamp = limit.parse().unwrap();
    let overdue = [limit, limit + secs(1)].map(|now| {
        let (record, every, machine) = (&bench.record, every.parse().ok(), Machine::in_boot(BOOT));
        Outlook { record, every, upstreams: &[], now, machine, calendar: &TimeZone::UTC }
            .overdue_since()
            .is_some()
    });
    assert_eq!(overdue, [false, true]);
}

#[test]
fn due_work_may_lie_idle_for_its_period_or_two_hours_and_its_splay() {
    is_overdue_after("daily", 0, 0, false, "2027-01-16T05:00:01Z");
    is_overdue_after("1h", 0, 0, false, "2027-01-15T05:00:01Z");
    is_overdue_after("1h", 60, 600, false, "2027-01-15T05:01:01Z");
    is_overdue_after("10s", 0, 0, false, "2027-01-15T03:00:21Z");
    // It was not idle while it ran.
    is_overdue_after("5m", 0, 3600, false, "2027-01-15T04:05:01Z");
}

#[test]
fn running_work_also_has_its_period_or_twice_its_last_duration() {
    is_overdue_after("1h", 0, 600, true, "2027-01-15T06:00:01Z");
    is_overdue_after("1h", 0, 3000, true, "2027-01-15T06:40:01Z");
}

#[test]
#[cfg(feature = "cron")]
fn a_cron_job_is_not_overdue_over_a_weekend_that_it_leaves_out() {
    is_overdue_after("0 3 * * 1-5", 0, 0, false, "2027-01-18T05:00:00Z");
}

#[test]
fn a_disable_or_a_schedule_is_something_to_keep_a_lease_for_and_a_backoff_is_not() {
    let mut bench = Bench::new();
    let backoff = Terms { retry_after: Some(Backoff::Pause(secs(1).into())), ..Terms::default() };
    bench.by(1, |change| change.keep_terms(&backoff));
    assert!(!bench.record.must_be_kept());
    bench.by(1, |change| change.disable(None, None));
    assert!(bench.record.must_be_kept());
    bench.by(1, |change| change.enable(None));
    assert!(!bench.record.must_be_kept());
    bench.by(1, |change| change.keep_terms(&Terms { has_key: true, ..backoff }));
    assert!(bench.record.must_be_kept());
}

#[test]
fn of_two_successes_side_by_side_the_one_that_began_last_counts() {
    let mut bench = Bench::after([1, 2].map(|who| guard(who).mode(slots(2))));
    let later = bench.holder(2).fence;
    [2, 1].into_iter().for_each(|who| bench.release(who));
    assert_eq!(bench.record.account.success.unwrap().fence, later);
}

#[test]
fn a_success_that_reached_only_the_ledger_is_recorded_once_and_is_no_crash() {
    let mut bench = Bench::after([ClaimRequest { purpose: Purpose::Scheduled, ..job(1) }]);
    let before = bench.record.clone();
    bench.release(1);
    assert!(bench.effects.syncs_account);
    let ledger = std::mem::replace(&mut bench.record, before).account.to_ledger();
    bench.record.restore(&ledger).unwrap();
    bench.world.dead.insert(1);
    bench.grants(guard(2));
    assert_eq!((bench.outcomes(), bench.record.account.owed), (vec![Outcome::Succeeded], vec![]));
}

/// Asks about the bench's lease once it has these `upstreams`.
fn ask<T>(bench: &Bench, upstreams: &[Upstream], question: impl Fn(&Outlook<'_>) -> T) -> T {
    let record = &bench.record;
    let every = record.account.terms.as_ref().and_then(|terms| terms.every.as_ref()?.parse().ok());
    let (now, machine) = (bench.now.wall, Machine::in_boot(BOOT));
    question(&Outlook { record, every, upstreams, now, machine, calendar: &TimeZone::UTC })
}

#[test]
fn scheduled_work_may_be_disabled_with_no_end_for_a_week() {
    for (every, length, is_red) in [
        (Some("daily"), None, true),
        (Some("daily"), Some(secs(9 * 86_400)), false),
        (None, None, false),
    ] {
        let mut bench = Bench::new();
        bench.by(1, |change| {
            change.keep_terms(&Terms { every: every.map(Into::into), ..Terms::default() })
        });
        bench.by(1, |change| change.disable(length.map(Into::into), None));
        bench.pass(secs(7 * 86_400));
        assert!(ask(&bench, &[], |it| it.left_disabled_since()).is_none());
        bench.pass(secs(1));
        assert_eq!(ask(&bench, &[], |it| it.left_disabled_since()).is_some(), is_red);
    }
}

#[test]
#[cfg(feature = "cron")]
fn a_new_cron_job_is_idle_only_from_its_first_call() {
    for within in [None, Some(secs(240).into())] {
        let mut bench = Bench::new();
        let terms = Terms { every: Some("* * * * *".into()), within, ..Terms::default() };
        bench.by(1, |change| change.keep_terms(&terms));
        for (later, is_overdue) in [(60, false), (1, true)] {
            bench.pass(secs(later));
            assert_eq!(ask(&bench, &[], |it| it.overdue_since().is_some()), is_overdue);
        }
    }
}

#[test]
fn time_under_two_holds_is_excused_once() {
    let mut bench = Bench::new();
    let began = bench.now.wall;
    for (reason, lifts) in [("a", false), ("b", false), ("a", true), ("b", true)] {
        bench.by(1, |change| {
            if lifts {
                change.enable(Some(reason)).len() == 1
            } else {
                change.disable(None, Some(reason.into()))
            }
        });
        bench.pass(secs(10));
    }
    assert_eq!(
        bench.record.account.breaks,
        [(began, began + secs(10)), (began + secs(10), began + secs(30))]
    );
}

#[test]
fn a_time_that_its_window_has_missed_makes_work_overdue() {
    let mut bench = Bench::new();
    bench.now.wall = LAST.parse().unwrap();
    let terms =
        Terms { every: Some("daily".into()), within: Some(secs(600).into()), ..Terms::default() };
    bench.by(1, |change| change.keep_terms(&terms));
    for (now, is_overdue) in [("2027-01-16T02:00:00Z", false), ("2027-01-16T02:00:01Z", true)] {
        bench.now.wall = now.parse().unwrap();
        assert_eq!(ask(&bench, &[], |it| it.overdue_since()).is_some(), is_overdue);
        assert_eq!(ask(&bench, &[], |it| it.next_due()), "2027-01-17T00:00:00Z".parse().ok());
    }
}

#[test]
fn a_success_may_wait_for_its_follower_for_26_hours() {
    let (mut dump, mut bench, name) = (Bench::new(), Bench::new(), Name::new("dump").unwrap());
    dump.grants(guard(1));
    dump.release(1);
    bench.by(1, |change| {
        change.keep_terms(&Terms { after: vec![name.clone()], ..Terms::default() })
    });
    let last_run = dump.record.account.last_run().cloned();
    let upstreams = [Upstream {
        name,
        exists: true,
        is_closed: false,
        last_run,
        unfollowed_since: Some(bench.now.wall),
    }];
    bench.pass(secs(26 * 3600));
    assert!(ask(&bench, &upstreams, |it| it.overdue_since()).is_none());
    bench.pass(secs(1));
    assert!(ask(&bench, &upstreams, |it| it.overdue_since()).is_some());
}

#[test]
fn what_is_due_goes_by_the_period_the_key_and_unfinished_work() {
    let hourly = Terms { every: Some("1h".into()), ..Terms::default() };
    let keyed = Terms { has_key: true, ..hourly.clone() };
    let redoing = Terms { redoes_unfinished: true, ..hourly.clone() };
    let unreadable = Terms { every: Some("?".into()), ..Terms::default() };
    let later = Some(Due::At(Bench::new().now.wall + secs(3570)));
    for (terms, is_marked, cycle, due) in [
        (&hourly, false, SweepState::Completed, later),
        (&hourly, true, SweepState::Completed, later),
        (&hourly, false, SweepState::Paused, Some(Due::Now)),
        (&redoing, false, SweepState::Completed, later),
        (&redoing, true, SweepState::Completed, Some(Due::Now)),
        (&keyed, false, SweepState::Completed, Some(Due::Now)),
        (&unreadable, false, SweepState::Completed, None),
    ] {
        let (purpose, given) = (Purpose::Scheduled, Some(terms.clone()));
        let mut bench = Bench::after([ClaimRequest { purpose, terms: given, ..guard(1) }]);
        bench.release(1);
        bench.record.account.unfinished = is_marked.then_some(1);
        bench.record.sweep = Some(Progress { state: cycle, total: 1, done: 0, failed: 0 });
        assert_eq!(ask(&bench, &[], |it| it.due()), due, "{terms:?} {is_marked} {cycle:?}");
    }
}

#[test]
fn work_that_is_due_has_been_so_since_its_period_ended_and_a_key_alone_never_falls_due() {
    let after = |terms, later| {
        let (purpose, terms) = (Purpose::Scheduled, Some(terms));
        let mut bench = Bench::after([ClaimRequest { purpose, terms, ..guard(1) }]);
        bench.release(1);
        bench.record.account.success.as_mut().unwrap().key = Some(Digest::new(&WorkId(vec![1])));
        bench.pass(secs(later));
        ask(&bench, &[], |it| it.next_due())
    };
    let hourly = Terms { every: Some("1h".into()), ..Terms::default() };
    assert_eq!(after(hourly, 9000), Some(Bench::new().now.wall + secs(3570)));
    assert_eq!(after(Terms { has_key: true, ..Terms::default() }, 0), None);
}

#[test]
fn a_run_has_outlasted_its_period_once_the_next_would_be_due() {
    let (start, every) = (Bench::new().now.wall, Every::Interval(secs(3600)));
    let is_overrun =
        |every: Every, after| every.is_overrun(start, start + secs(after), &TimeZone::UTC);
    assert_eq!([3569, 3570].map(|after| is_overrun(every, after)), [false, true]);
    assert!(!is_overrun(Every::Interval(Duration::ZERO), 1));
    assert_eq!(every.without_slack(Due::At(start)), Due::At(start + secs(30)));
    assert_eq!([every, Every::Boot, Every::Day].map(Every::is_local), [false, false, true]);
}

#[test]
fn a_window_is_open_from_its_time_for_its_length() {
    let hour = Bench::new().now.wall;
    let window = |after| Every::Hour.window(secs(60), hour + secs(after), &TimeZone::UTC);
    assert_eq!([0, 59, 60].map(window), [Due::Now, Due::Now, Due::At(hour + secs(3600))]);
}
