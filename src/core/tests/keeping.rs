//! What a lease keeps, and when it may be erased.

use super::*;

#[test]
fn a_lease_is_forgotten_only_when_nobody_holds_it_waits_or_has_disabled_it() {
    let may_forget = |bench: &mut Bench| bench.by(9, |change| change.forget()).is_ok();
    let mut bench = Bench::after([guard(1), guard(2)]);
    assert!(!may_forget(&mut bench));
    bench.release(1);
    assert!(!may_forget(&mut bench));
    bench.leave(2);
    assert!(may_forget(&mut bench) && bench.effects.may_write);
    bench.by(9, |change| change.disable(None, None));
    assert!(!may_forget(&mut bench));
    assert!(!may_forget(&mut Bench::after([guard(1)])));
}

#[test]
fn an_idle_lease_is_pruned_unless_it_has_been_granted_since_it_was_looked_at() {
    let mut bench = Bench::after([guard(1)]);
    let fence = bench.record.fence;
    bench.release(1);
    bench.pass(secs(10));
    let mut prunes = |age, last| bench.by(9, |change| change.prune(secs(age), last));
    assert_eq!([prunes(11, fence), prunes(10, fence - 1), prunes(10, fence)], [false, false, true]);
}

#[test]
fn an_ephemeral_lease_is_spent_when_the_last_has_left_unless_it_is_kept_for_a_failure() {
    for (ephemeral, outcome, is_spent) in [
        (Ephemeral::Never, Outcome::Succeeded, false),
        (Ephemeral::Always, Outcome::Failed, true),
        (Ephemeral::UnlessFailing, Outcome::Succeeded, true),
        (Ephemeral::UnlessFailing, Outcome::Failed, false),
    ] {
        let sharing = |who| ClaimRequest { ephemeral, ..guard(who).mode(slots(2)) };
        let mut bench = Bench::after([1, 2].map(sharing));
        let spent = [1, 2].map(|who| {
            let own = bench.holder(who);
            let mut change =
                Change::new(&mut bench.record, bench.now, &mut bench.world, token(who));
            change.release(Claimant::Own(&own), outcome.into(), None, BOOT).unwrap();
            change.into_effects().is_spent
        });
        assert_eq!(spent, [false, is_spent], "{ephemeral:?} {outcome}");
    }
}

#[test]
fn only_a_detached_claim_or_a_hold_must_outlast_a_power_cut() {
    let mut bench = Bench::after([guard(1)]);
    assert!(bench.record.is_held_by(token(1)) && !bench.record.is_held_by(token(2)));
    assert!(!bench.record.has_detached());
    bench.by(9, |change| change.disable(None, None));
    assert!(bench.record.has_detached());
    assert!(Bench::after([detached(1, "id")]).record.has_detached());
}

#[test]
fn an_older_ledger_is_ignored_and_a_newer_format_is_refused() {
    let mut bench = Bench::after([guard(1)]);
    let old = bench.record.account.to_ledger();
    bench.release(1);
    bench.record.restore(&old).unwrap();
    assert!(bench.record.account.success.is_some());
    assert_eq!(bench.record.restore(br#"{"version":9}"#), Err(9));
}

#[test]
fn fences_start_above_a_floor_unless_that_would_leave_too_few() {
    for (floor, fence) in [(7, 7), (1 << 52, 0)] {
        let mut record = Record::new(name("l"));
        record.start_above(floor);
        assert_eq!(record.fence, fence);
    }
}

#[test]
fn a_hold_says_how_long_it_has_left_and_ends_by_itself() {
    let mut bench = Bench::new();
    bench.by(9, |change| change.disable(Some(secs(90).into()), Some("why".into())));
    bench.pass(secs(30));
    assert_eq!(bench.refuses(guard(1).trying()), "disabled for another 1m: why");
    bench.pass(secs(60));
    bench.grants(guard(1));
    let mut holds =
        (0..=MAX_HOLDS).map(|it| bench.by(9, |change| change.disable(None, Some(it.to_string()))));
    assert_eq!(holds.position(|is_added| !is_added), Some(MAX_HOLDS));
}

#[test]
fn a_slot_has_the_lowest_number_that_is_free() {
    let mut bench = Bench::after([1, 2, 3].map(|who| guard(who).mode(slots(4))));
    bench.release(2);
    let taken = [4, 5].map(|who| bench.grants(guard(who).mode(slots(4))).holder.slot);
    assert_eq!(taken, [Some(1), Some(3)]);
}

#[test]
fn a_sweep_is_kept_until_it_is_complete_with_no_failed_item() {
    for (state, failed, is_kept) in [
        (SweepState::Completed, 0, false),
        (SweepState::Completed, 1, true),
        (SweepState::Paused, 0, true),
    ] {
        let sweep = Some(Progress { state, total: 2, done: 2, failed });
        assert_eq!(Record { sweep, ..Record::new(name("l")) }.must_be_kept(), is_kept);
    }
}

#[test]
fn a_digest_matches_only_its_own_key_which_may_not_be_blank() {
    let [one, other, blank] = ["v1", "v2", " "].map(|key| WorkId(key.into()));
    assert!(Digest::new(&one).matches(&one) && !Digest::new(&one).matches(&other));
    assert!(one.check().is_ok() && blank.check().is_err());
}

#[test]
fn the_ledger_is_synced_for_a_scheduled_success_and_for_the_first_failure_after_one() {
    let mut bench = Bench::new();
    let mut syncs = |purpose, outcome: Outcome| {
        bench.grants(ClaimRequest { purpose, ..guard(1) });
        bench.end(1, outcome.into()).unwrap();
        bench.effects.syncs_account
    };
    assert!(
        !syncs(Purpose::Plain, Outcome::Succeeded) && !syncs(Purpose::Scheduled, Outcome::Failed)
    );
    assert!(
        syncs(Purpose::Scheduled, Outcome::Succeeded) && !syncs(Purpose::Plain, Outcome::Succeeded)
    );
    assert!(
        syncs(Purpose::Scheduled, Outcome::Failed) && !syncs(Purpose::Scheduled, Outcome::Failed)
    );
}

#[test]
fn unfinished_work_is_mended_by_its_own_run_or_a_scheduled_one_but_not_by_a_reader() {
    for (request, purpose, is_own, is_mended) in [
        (guard(1), Purpose::Plain, true, true),
        (guard(1), Purpose::Plain, false, false),
        (guard(1), Purpose::Scheduled, false, true),
        (reader(1), Purpose::Scheduled, false, false),
    ] {
        let mut bench = Bench::after([ClaimRequest { purpose, ..request }]);
        bench.record.account.unfinished = Some(if is_own { bench.record.fence } else { 1 });
        bench.release(1);
        assert_eq!(bench.record.account.unfinished.is_none(), is_mended, "{purpose:?} {is_own}");
    }
}

#[test]
fn a_schedule_stays_in_force_through_a_change_of_anything_but_its_period_or_its_zone() {
    let kept = Terms {
        every: Some("daily".into()),
        zone: Some("CET".into()),
        utc_offset: Some(3600),
        ..Terms::default()
    };
    let (zone, utc_offset) = (Some("Europe/Paris".into()), Some(7200));
    for (terms, is_new, stays) in [
        (kept.clone(), false, true),
        (Terms::default(), false, true),
        (Terms { utc_offset, ..kept.clone() }, true, true),
        (Terms { zone: zone.clone(), ..kept.clone() }, true, true),
        (Terms { zone, utc_offset, ..kept.clone() }, true, false),
        (Terms { every: Some("weekly".into()), ..kept.clone() }, true, false),
    ] {
        let mut bench = Bench::new();
        let first = bench.now.wall;
        bench.by(1, |change| change.keep_lasting_terms(&kept));
        assert!(bench.effects.syncs_account);
        bench.pass(secs(1));
        bench.by(1, |change| change.note_unmet(&terms));
        let Terms { given, since, .. } = bench.record.account.terms.unwrap();
        assert_eq!((given == bench.now.wall, since == first), (is_new, stays), "{terms:?}");
        assert_eq!(bench.record.account.unmet_since, Some(bench.now.wall));
    }
}

#[test]
fn a_record_of_format_1_is_not_changed_while_its_release_is_at_work() {
    let old = br#"{"version":1,"name":"l","fence":0,"holders":[],"waiters":[]}"#;
    assert!(Record::parse(old, b"").unwrap().is_older);
    for (request, is_older, may_change) in
        [(job(1), true, false), (job(1), false, true), (detached(1, "id"), true, true)]
    {
        let mut bench = Bench::after([request]);
        bench.record.is_older = is_older;
        assert_eq!(bench.by(2, |change| change.check_format()).is_ok(), may_change);
    }
}

#[test]
fn a_record_is_read_up_to_its_limit_of_holders_and_waiters() {
    let mut record = Bench::after([guard(1), guard(2)]).record;
    for (waiters, is_read) in [(MAX_PARTICIPANTS - 1, true), (MAX_PARTICIPANTS, false)] {
        record.waiters.resize(waiters, record.waiters[0].clone());
        let mut bytes = Vec::new();
        record.write(&mut bytes).unwrap();
        assert_eq!(Record::parse(&bytes, b"").is_ok(), is_read);
    }
}
