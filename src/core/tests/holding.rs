//! A claim after its grant: renewing, releasing and being stopped.

use super::*;

fn renew(bench: &mut Bench, claimant: Claimant<'_>, ttl: Option<u64>) -> Result<Holder, Loss> {
    bench.by(99, |change| change.renew(claimant, ttl.map(|ttl| secs(ttl).into())))
}

#[test]
fn a_renewal_wakes_others_only_if_their_timers_could_be_late() {
    let mut bench = Bench::after([guard(1).ttl(5), guard(2)]);
    let own = bench.holder(1);
    for (elapsed, ttl, left, is_news) in
        [(3, None, 5, false), (3, Some(5), 5, false), (1, Some(2), 2, true), (3, None, 2, true)]
    {
        bench.queues(guard(2));
        bench.pass(secs(elapsed));
        let holder = renew(&mut bench, Claimant::Own(&own), ttl).unwrap();
        assert_eq!(holder.ttl_left(&bench.now), Some(secs(left)));
        let rings = if is_news { vec![(1, Wake::Now), (2, Wake::Soon)] } else { vec![] };
        assert_eq!(bench.wakes(), rings, "{elapsed} {ttl:?}");
    }
}

#[test]
fn a_claim_is_found_by_its_id_and_its_fence() {
    let mut bench = Bench::after([detached(1, "x")]);
    let fence = bench.record.fence;
    let keys = [(" x\n", None), ("x", Some(fence)), ("x", Some(fence - 1)), ("y", Some(fence))];
    let found = keys.map(|(id, fence)| renew(&mut bench, Claimant::Id { id, fence }, None).is_ok());
    assert_eq!(found, [true, true, false, false]);
    let claimant = Claimant::Id { id: "x", fence: None };
    bench.by(2, |change| change.release(claimant, Ending::Unused, None, BOOT)).unwrap();
    assert_eq!((bench.record.holders.len(), bench.effects.holding()), (0, Some(false)));
}

#[test]
fn a_holder_that_lost_its_lease_cannot_act_on_a_later_grant() {
    let mut bench = Bench::after([guard(1)]);
    let old = bench.holder(1);
    bench.grants(guard(2).stealing());
    bench.grants(guard(1).stealing());
    let before = bench.record.clone();
    assert_eq!(renew(&mut bench, Claimant::Own(&old), None), Err(Loss::Gone));
    let released =
        bench.by(1, |change| change.release(Claimant::Own(&old), Ending::Unused, None, BOOT));
    assert_eq!((released, bench.effects.holding()), (Err(Loss::Gone), Some(false)));
    assert_eq!(bench.record, before);
}

#[test]
fn a_holder_restores_its_claim_to_a_lost_record_unless_it_was_evicted_or_has_no_room() {
    let mut bench = Bench::after([reader(1), reader(2)]);
    let (first, second) = (bench.holder(1), bench.holder(2));
    bench.record = Record::new(name("l"));
    assert_eq!(renew(&mut bench, Claimant::Own(&first), None), Err(Loss::Gone));
    bench.record.is_incomplete = true;
    assert_eq!(renew(&mut bench, Claimant::Evicted(&first), None), Err(Loss::Gone));
    bench.pass(secs(1));
    for (index, own) in [&second, &first].into_iter().enumerate() {
        assert_eq!(bench.by(9, |change| change.find(Claimant::Own(own))), Ok(index));
    }
    assert_eq!(
        (bench.record.fence, bench.holder(1).renewed),
        (second.fence, Some(bench.now.steady))
    );
    let writer = Bench::after([guard(3)]).holder(3);
    assert_eq!(renew(&mut bench, Claimant::Own(&writer), None), Err(Loss::Gone));
}

#[test]
fn a_provisional_claim_lapses_unrecorded_unless_it_begins() {
    let provisional = |who| ClaimRequest { provisional: true, ..guard(who).ttl(60) };
    let mut bench = Bench::after([provisional(1), guard(2).trying()]);
    bench.pass(PROVISIONAL_TTL + TICK);
    let own = bench.grants(provisional(2)).holder;
    assert_eq!((bench.outcomes(), bench.record.busy_skips), (vec![], 1));
    bench.pass(secs(1));
    let begun = bench.by(2, |change| change.begin(Claimant::Own(&own), None, secs(7), &[]));
    let begun = begun.unwrap().unwrap();
    assert_eq!((begun.provisional, begun.ttl, begun.since), (false, None, bench.now.wall));
    assert_eq!((begun.waited.get(), bench.record.busy_skips), (secs(7), 0));
}

#[test]
fn each_ending_is_recorded_as_what_it_is() {
    let (granted, began) = (Bench::new().now.wall, Timestamp::UNIX_EPOCH);
    let endings = [
        (Ending::Unused, None, None),
        (Ending::NothingToDo, None, None),
        (Outcome::Failed.into(), Some(Outcome::Failed), None),
        (Outcome::Succeeded.into(), Some(Outcome::Succeeded), Some(granted)),
        (
            Ending::Ran {
                outcome: Outcome::Succeeded,
                exit_code: None,
                work: Work { began: Some(began), ..Work::default() },
            },
            Some(Outcome::Succeeded),
            Some(began),
        ),
    ];
    for (ending, outcome, success) in endings {
        let mut bench = Bench::after([job(1)]);
        bench.pass(secs(1));
        bench.end(1, ending).unwrap();
        assert_eq!(bench.record.account.last_run().map(|run| run.outcome), outcome);
        assert_eq!(bench.record.account.success.as_ref().map(|success| success.started), success);
        assert_eq!(
            bench.record.account.fresh,
            (ending == Ending::NothingToDo).then_some(bench.now.wall)
        );

        let mut bench = Bench::after([job(1), guard(2).stealing()]);
        assert_eq!(bench.end(1, ending), Err(Loss::Stolen));
        assert_eq!(bench.outcomes(), Vec::from_iter(outcome.map(|_| Outcome::Stolen)));
        assert_eq!(
            (bench.record.account.success.clone(), bench.record.account.fresh),
            (None, None)
        );
    }
}

#[test]
fn only_a_running_sweep_is_interrupted_by_the_end_of_its_claim() {
    use SweepState::{Interrupted, Paused, Running};
    for (state, after) in [(Running, Interrupted), (Paused, Paused)] {
        let mut bench = Bench::after([guard(1)]);
        bench.record.sweep = Some(Progress { state, total: 2, done: 1, failed: 0 });
        bench.release(1);
        assert_eq!(bench.record.sweep.unwrap().state, after);
    }
}

#[test]
fn a_supervisor_orders_only_its_own_stop_and_takes_on_the_warning() {
    let shared_job = |who| job(who).mode(Mode::Shared).ttl(5);
    let mut bench = Bench::after([shared_job(1), shared_job(2), reader(3).ttl(5), guard(4)]);
    let commands = [Process { pid: 7, start: 8 }];
    let look = |bench: &mut Bench, who| {
        let own = bench.holder(who);
        let seen =
            bench.by(who, |change| change.supervise(Claimant::Own(&own), &commands)).unwrap();
        seen.stop().map(|stop| (stop.reason, stop.has_had_term))
    };
    assert_eq!(look(&mut bench, 1), None);
    assert_eq!(bench.holder(1).job().unwrap().commands, commands);
    bench.pass(secs(6));
    assert_eq!(look(&mut bench, 3), None);
    assert_eq!(look(&mut bench, 2), Some((Loss::Expired, false)));
    assert_eq!(bench.wakes(), [(4, Wake::Soon)]);
    assert_eq!(look(&mut bench, 2), Some((Loss::Expired, true)));
    assert_eq!(bench.holder(1).stop(), None);
    let own = bench.holder(2);
    assert_eq!(renew(&mut bench, Claimant::Own(&own), None), Err(Loss::Expired));
}

#[test]
fn a_stop_goes_from_term_to_kill_to_giving_up() {
    use StopStep::{Await, Defer, GiveUp, Kill, Terminate};
    let mut bench = Bench::after([job(1)]);
    assert_eq!(bench.holder(1).stop_step(&bench.now), None);
    bench.queues(guard(2).stealing());
    let step = |bench: &mut Bench, millis| {
        bench.pass(Duration::from_millis(millis));
        bench.queues(guard(2).stealing());
        let (step, left) = bench.holder(1).stop_step(&bench.now).unwrap();
        (step, left.map(|left| left.as_millis()))
    };
    assert_eq!(step(&mut bench, 0), (Defer, Some(100)));
    assert_eq!(step(&mut bench, 1_000), (Terminate, Some(9_000)));
    bench.by(2, |change| change.take_on_term(change.record().fence, &[]));
    assert_eq!(step(&mut bench, 1_000), (Await, Some(8_000)));
    assert_eq!(step(&mut bench, 8_500), (Kill, Some(1_500)));
    assert_eq!(step(&mut bench, 2_000), (GiveUp, None));
    bench.now.steady.clock = Uuid::nil();
    assert_eq!(step(&mut bench, 0), (Defer, Some(100)), "on a new clock it starts again");
}

#[test]
fn a_job_on_another_host_has_a_heartbeats_time_more_to_hear_of_its_stop() {
    for (timeout, more) in [(20, 1), (600, 3)] {
        let mut bench = Bench::after([job(1)]);
        bench.queues(guard(2).stealing());
        bench.pass(secs(11));
        let job = Holder { lease_timeout: Some(secs(timeout).into()), ..bench.holder(1) };
        assert_eq!(job.stop_step(&bench.now), Some((StopStep::Kill, Some(secs(1 + more)))));
    }
}

#[test]
fn one_contender_takes_on_the_warning_and_writes_the_survivors_down() {
    let mut bench = Bench::after([job(1)]);
    let (fence, survivors) = (bench.record.fence, [7, 8].map(|pid| Process { pid, start: 1 }));
    let take = |bench: &mut Bench, count| {
        let holder = bench.by(2, |change| change.take_on_term(fence, &survivors[..count]))?;
        Some(holder.job()?.commands.clone())
    };
    assert_eq!(take(&mut bench, 1), None);
    bench.queues(guard(2).stealing());
    assert_eq!(take(&mut bench, 1).unwrap(), survivors[..1]);
    assert_eq!(take(&mut bench, 2), None);
    bench.by(2, |change| change.give_back_term(fence));
    assert_eq!(take(&mut bench, 2).unwrap(), survivors);
}

#[test]
fn only_a_job_under_orders_to_stop_can_be_noted_as_stopped() {
    let mut bench = Bench::after([job(1)]);
    let fence = bench.record.fence;
    bench.by(2, |change| change.note_stopped(fence));
    bench.queues(guard(2).stealing());
    bench.by(2, |change| change.note_stopped(fence + 1));
    assert_eq!(bench.holders(), [1]);
    bench.by(2, |change| change.note_stopped(fence));
    assert_eq!((bench.holders(), bench.outcomes()), (vec![], vec![Outcome::Stolen]));
}

#[test]
fn a_report_leaves_out_all_the_dead() {
    let mut bench = Bench::after((1..=5).map(guard));
    bench.world.dead.extend([1, 3, 5]);
    bench.by(9, |change| change.drop_dead());
    assert_eq!((bench.holders(), bench.waiters()), (vec![], vec![2, 4]));
    assert_eq!(bench.effects.finished[0].pid, Some(1));
}

#[test]
fn an_older_release_has_the_grace_period_to_record_how_its_job_was_stopped() {
    let mut bench = Bench::new();
    bench.grants(ClaimRequest { ttl: Some(secs(5).into()), ..job(1) });
    bench.record.is_older = true;
    bench.pass(secs(15));
    assert!(bench.by(2, |change| change.check_format()).is_err());
    bench.pass(secs(3));
    assert!(bench.by(2, |change| change.check_format()).is_ok());
}

#[test]
fn a_disable_keeps_its_length_when_the_clock_steps_back() {
    let mut bench = Bench::new();
    bench.by(1, |change| change.disable(Some(secs(60).into()), None));
    bench.now.wall = Timestamp::from_second(bench.now.wall.as_second() - 86_400).unwrap();
    bench.by(2, |change| change.drop_dead());
    bench.pass(secs(61));
    bench.grants(guard(3));
}

#[test]
fn a_downgrade_lets_readers_in_and_leaves_a_slot_a_slot() {
    for (mode, after) in [(Mode::Exclusive, Mode::Shared), (slots(1), slots(1))] {
        let mut bench = Bench::after([guard(1).mode(mode), reader(2)]);
        let own = bench.holder(1);
        let holder = bench.by(1, |change| change.downgrade(Claimant::Own(&own))).unwrap();
        assert_eq!(holder.mode, after);
        assert_eq!(bench.wakes().contains(&(2, Wake::Now)), after == Mode::Shared);
    }
}

#[test]
fn only_a_claim_that_may_still_act_saves_anything() {
    let mut bench = Bench::after([job(1)]);
    let (own, note) = (bench.holder(1), Some(Note::Value(bench.now.wall, None)));
    assert_eq!(bench.by(1, |change| change.save(Claimant::Own(&own), note)), Ok(()));
    assert!(bench.effects.may_write && bench.record.value_obtained.is_some());
    bench.queues(guard(2).stealing());
    assert_eq!(bench.by(1, |change| change.save(Claimant::Own(&own), note)), Err(Loss::Stolen));
    assert!(!bench.effects.may_write);
    bench.pass(secs(4));
    assert_eq!(bench.holder(1).grace_left(&bench.now), secs(6));
}

#[test]
fn past_its_ttl_a_process_may_be_at_work_and_a_detached_claim_is_not() {
    for (request, is_at_work) in [(guard(1), true), (detached(1, "id"), false)] {
        let mut bench = Bench::after([request.ttl(1)]);
        assert!(bench.record.holders[0].is_at_work(&bench.now));
        bench.pass(secs(2));
        assert_eq!(bench.record.holders[0].is_at_work(&bench.now), is_at_work);
    }
}

#[test]
fn a_lease_that_was_only_held_too_has_no_result() {
    let mut bench = Bench::after([ClaimRequest { purpose: Purpose::Also, ..guard(1) }]);
    bench.end(1, Outcome::Failed.into()).unwrap();
    assert_eq!(bench.outcomes(), [Outcome::Released]);
}

#[test]
fn a_wake_survives_being_sent_as_a_byte() {
    for wake in [Wake::Soon, Wake::Now, Wake::Evicted] {
        assert_eq!(Wake::from_byte(wake.to_byte()), wake);
    }
}
