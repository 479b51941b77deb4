//! When work is overdue, and what is kept through a rewrite by release 0.1.0.

use jiff::tz::TimeZone;

use super::*;

const LAST: &str = "2027-01-15T03:00:01Z";

/// Asserts that work which last succeeded at [`LAST`] is overdue after `limit`, and not before.
#[track_caller]
fn is_overdue_after(every: &str, splay: u64, took: u64, limit: &str) {
    let success = Success { started: LAST.parse().unwrap(), fence: 1, boot: BOOT };
    let (mut record, mut ledger) = (Record::new(name("l")), Ledger::default());
    ledger.add(success);
    record.scheduled.get_or_insert_default().add_success(success, success.started + secs(took));
    let terms = Terms { every: Some(every.into()), splay: secs(splay).into(), ..Terms::default() };
    record.terms = Some(terms);
    let limit: jiff::Timestamp = limit.parse().unwrap();
    let overdue = [limit, limit + secs(1)].map(|now| {
        let (every, machine) = (every.parse().ok(), Machine::in_boot(BOOT));
        let outlook = Outlook {
            record: &record,
            ledger: &ledger,
            every,
            now,
            machine,
            calendar: &TimeZone::UTC,
        };
        outlook.overdue_since().is_some()
    });
    assert_eq!(overdue, [false, true]);
}

#[test]
fn the_margin_covers_jitter_the_splay_and_twice_the_usual_duration() {
    is_overdue_after("daily", 0, 0, "2027-01-16T05:00:01Z");
    is_overdue_after("1h", 0, 0, "2027-01-15T04:06:01Z");
    is_overdue_after("1h", 60, 600, "2027-01-15T04:27:01Z");
    is_overdue_after("5m", 0, 0, "2027-01-15T03:06:01Z");
    is_overdue_after("10s", 0, 0, "2027-01-15T03:00:21Z");
}

#[test]
#[cfg(feature = "cron")]
fn a_cron_job_is_not_overdue_over_a_weekend_that_it_leaves_out() {
    is_overdue_after("0 3 * * 1-5", 0, 0, "2027-01-18T05:00:00Z");
}

#[test]
fn a_disable_and_slot_numbers_are_stored_in_fields_that_the_first_release_keeps() {
    let mut bench = Bench::after([guard(1).mode(slots(3)), guard(2).mode(slots(3))]);
    bench.release(1);
    bench.by(9, |change| change.disable(Some(secs(60).into()), Some("repairs".into())));
    let mut bytes = Vec::new();
    bench.record.write(&mut bytes).unwrap();

    let keep = |object: &mut serde_json::Value, known: &str| {
        object.as_object_mut().unwrap().retain(|key, _| known.split(' ').any(|it| it == key))
    };
    let mut stored: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
    keep(&mut stored, "version name fence holders waiters");
    for holder in stored["holders"].as_array_mut().unwrap() {
        keep(holder, "tie fence mode since ttl renewed provisional label");
    }
    let rewritten = Record::parse(stored.to_string().as_bytes()).unwrap();
    assert_eq!(rewritten.disabled.as_ref().unwrap().reason.as_deref(), Some("repairs"));
    assert_eq!(rewritten.disabled, bench.record.disabled);
    assert_eq!(rewritten.holders.iter().map(|it| it.slot).collect::<Vec<_>>(), [Some(1)]);
}

#[test]
fn a_disable_or_a_schedule_is_something_to_remember_and_a_backoff_is_not() {
    let remembers = |bench: &Bench| bench.record.remembers_something(&Ledger::default());
    let mut bench = Bench::new();
    let backoff = Terms { retry_after: Some(secs(1).into()), ..Terms::default() };
    bench.by(1, |change| change.keep_terms(&backoff));
    assert!(!remembers(&bench));
    bench.by(1, |change| change.disable(None, None));
    assert!(remembers(&bench));
    bench.by(1, |change| change.enable());
    assert!(!remembers(&bench));
    bench.by(1, |change| change.keep_terms(&Terms { has_key: true, ..backoff }));
    assert!(remembers(&bench));
}
