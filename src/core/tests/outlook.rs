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
        Outlook { record, every, now, machine, calendar: &TimeZone::UTC }.overdue_since().is_some()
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
    let backoff = Terms { retry_after: Some(secs(1).into()), ..Terms::default() };
    bench.by(1, |change| change.keep_terms(&backoff));
    assert!(!bench.record.must_be_kept());
    bench.by(1, |change| change.disable(None, None));
    assert!(bench.record.must_be_kept());
    bench.by(1, |change| change.enable());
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
