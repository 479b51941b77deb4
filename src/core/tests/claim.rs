//! Asking for a lease: tries, steals, expiries, and what a refusal says.

use super::*;

#[test]
fn a_grant_records_what_was_asked() {
    let mut bench = Bench::new();
    let holder = bench.grants(ClaimRequest { waited: secs(3), ..reader(1).ttl(5) }).holder;
    assert_eq!((holder.mode, holder.waited.get()), (Mode::Shared, secs(3)));
    assert_eq!((holder.ttl_left(&bench.now), holder.heartbeat), (Some(secs(5)), None));
    assert_eq!(
        (holder.kind.id(), bench.effects.holding()),
        (token(1).to_string().into(), Some(true))
    );
    bench.grants(detached(2, "x").mode(Mode::Shared));
    assert_eq!(bench.effects.holding(), Some(false));
}

#[test]
fn a_try_passes_no_waiter_and_is_counted_until_the_next_grant() {
    let mut bench = Bench::after([reader(1), guard(2)]);
    bench.refuses(reader(3).trying());
    bench.release(1);
    assert_eq!(
        bench.refuses(guard(3).trying()),
        "being handed to a waiter (pid 2), with 1 waiting"
    );
    assert_eq!((bench.waiters(), bench.record.busy_skips), (vec![2], 2));
    bench.grants(guard(2));
    assert_eq!(bench.record.busy_skips, 0);
}

#[test]
fn a_refusal_names_up_to_three_holders() {
    let text = |text: &str| Some(text.to_owned());
    let mut bench = Bench::after([ClaimRequest {
        program: text("backup"),
        label: text("nightly"),
        host: text("here"),
        ..reader(1)
    }]);
    bench.grants_by_heartbeat(ClaimRequest { host: text("far"), ..reader(2) });
    bench.grants(detached(3, "x").mode(Mode::Shared));
    bench.pass(secs(5));
    let three = "held by backup (pid 1, \"nightly\") for 5s, a process (pid 2 on far) for 5s, \
                 id x (detached) for 5s";
    assert_eq!(bench.refuses(guard(9).trying()), three);
    (4..=7).for_each(|who| _ = bench.grants(reader(who)));
    bench.queues(guard(8));
    assert_eq!(bench.refuses(guard(9).trying()), format!("{three} and 4 more, with 1 waiting"));
}

#[test]
fn nothing_is_granted_while_someone_unlisted_is_at_work() {
    let mut bench = Bench::new();
    (bench.record.is_incomplete, bench.world.at_work) = (true, true);
    assert!(bench.refuses(reader(1).trying()).contains("whose record was lost"));
    bench.refuses(guard(1).stealing());
    assert!(bench.queues(guard(1)).blind);
    bench.world.at_work = false;
    bench.grants(guard(1));
    assert!(!bench.record.is_incomplete);
}

#[test]
fn a_dead_holder_is_no_holder() {
    let mut bench = Bench::after([reader(1), reader(2), reader(3)]);
    bench.world.dead.extend([1, 3]);
    bench.grants(reader(4));
    assert_eq!(bench.outcomes(), [Outcome::Crashed; 2]);
    assert_eq!((bench.holders(), bench.record.runs), (vec![2, 4], 2));
    assert_eq!(bench.effects.dead, [token(1), token(3)]);
}

#[test]
fn a_holder_is_dead_once_its_heartbeat_is_older_than_its_own_timeout() {
    let mut bench = Bench::new();
    bench.grants_by_heartbeat(guard(1).ttl(60));
    bench.pass(secs(14));
    assert_eq!(bench.queues(guard(2)).within, Some(secs(6)));
    bench.pass(secs(6));
    bench.queues(guard(2));
    bench.pass(TICK);
    bench.grants(guard(2));
    assert_eq!(bench.outcomes(), [Outcome::Crashed]);
}

#[test]
fn a_guard_is_replaced_strictly_after_its_ttl_and_only_if_its_room_is_needed() {
    let mut bench = Bench::after([reader(1).ttl(5)]);
    bench.pass(secs(5));
    bench.refuses(guard(2).trying());
    bench.pass(TICK);
    bench.grants(reader(2));
    assert_eq!(bench.holders(), [1, 2]);
    bench.grants(guard(3).mode(slots(2)));
    assert_eq!((bench.holders(), bench.wakes()), (vec![2, 3], vec![(1, Wake::Evicted)]));
    assert_eq!(bench.outcomes(), [Outcome::Expired]);
}

#[test]
fn a_stamp_that_could_never_expire_is_reset_and_costs_one_ttl() {
    let stamp = |clock, micros| Some(time::Stamp { clock, micros });
    for broken in [None, stamp(BOOT, 0), stamp(BOOT, i64::MAX), stamp(Uuid::nil(), 1)] {
        let mut bench = Bench::new();
        bench.grants_by_heartbeat(guard(1).ttl(5));
        let holder = &mut bench.record.holders[0];
        (holder.renewed, holder.heartbeat) = (broken, broken);
        assert_eq!(bench.queues(guard(2)).within, Some(secs(5)), "{broken:?}");
        assert_eq!(bench.holder(1).heartbeat, broken.map(|_| bench.now.steady));
    }
}

#[test]
fn a_job_past_its_ttl_is_stopped_and_only_then_replaced() {
    let mut bench = Bench::after([job(1).ttl(5)]);
    bench.refuses(guard(2).trying());
    bench.pass(secs(6));
    let plan = bench.queues(guard(2).trying());
    assert_eq!((plan.stopping.len(), bench.wakes()), (1, vec![(1, Wake::Evicted)]));
    bench.refuses(guard(3).trying());
    assert_eq!(bench.wakes(), [], "the order is given once");
    bench.world.dead.insert(1);
    assert_eq!(bench.grants(guard(2).trying()).previous.unwrap().outcome, Outcome::Expired);
}

#[test]
fn a_try_stays_only_for_a_stop_that_would_let_it_in() {
    let mut bench = Bench::after([job(1).mode(Mode::Shared).ttl(5), reader(2), reader(3).ttl(5)]);
    bench.pass(secs(6));
    bench.refuses(guard(4).trying());
    assert!(bench.holder(1).stop().is_some() && bench.holders() == [1, 2, 3]);
    bench.queues(guard(4).mode(slots(2)).trying());
}

#[test]
fn a_try_that_stays_for_a_stop_counts_those_called_before_it() {
    let mut bench = Bench::after([job(1).mode(slots(2)).ttl(1), reader(2), reader(3)]);
    bench.release(2);
    bench.pass(secs(2));
    bench.refuses(guard(4).trying());
    bench.pass(TICK);
    bench.queues(guard(4).trying());
}

#[test]
fn a_steal_evicts_every_holder_tells_each_and_leaves_the_queue_standing() {
    let mut bench = Bench::after([reader(1), reader(2), guard(3).priority(i32::MAX), reader(4)]);
    bench.grants(guard(5).stealing());
    assert_eq!(bench.wakes()[..2], [(2, Wake::Evicted), (1, Wake::Evicted)]);
    assert_eq!(bench.outcomes(), [Outcome::Stolen; 2]);
    assert_eq!((bench.holders(), bench.waiters()), (vec![5], vec![3, 4]));
}

#[test]
fn the_last_thief_wins() {
    let mut bench = Bench::after([job(1), guard(2)]);
    bench.queues(guard(3).stealing());
    bench.queues(guard(4).stealing());
    assert!(bench.wakes().contains(&(3, Wake::Now)));
    assert_eq!(bench.end(1, Outcome::Succeeded.into()), Err(Loss::Stolen));
    bench.grants(guard(4).stealing());
    assert!(matches!(bench.claim(&guard(3).stealing()), Answer::Superseded));
    assert_eq!((bench.holders(), bench.waiters()), (vec![4], vec![2]));
}

#[test]
fn part_of_a_job_cannot_steal_from_it() {
    let mut bench = Bench::after([job(1)]);
    assert!(matches!(bench.claim(&guard(2).stealing().under("l", 1)), Answer::OwnJob));
    assert_eq!(bench.holder(1).stop(), None);
    assert!(bench.queues(guard(2).under("l", 1)).may_deadlock);
    bench.queues(guard(3).stealing().under("other", 7));
}

#[test]
fn only_a_detached_holders_own_id_proceeds() {
    let mut bench = Bench::after([detached(1, "x").ttl(5), guard(2)]);
    let fence = bench.record.fence;
    bench.pass(secs(4));
    let grant = bench.grants(detached(3, "x").ttl(2));
    assert_eq!((grant.proceeded, grant.holder.fence), (true, fence));
    assert_eq!(bench.wakes(), [(2, Wake::Soon)]);
    assert_eq!(bench.queues(guard(2)).within, Some(secs(2)));
    bench.refuses(detached(3, "y").trying());

    Bench::after([guard(1)]).refuses(detached(2, &token(1).to_string()).trying());
}

#[test]
fn a_full_lease_takes_nobody_until_someone_has_gone() {
    let mut bench = Bench::after([guard(1), guard(2)]);
    let waiter = Waiter::clone(&bench.record.waiters[0]);
    let more =
        (3..MAX_PARTICIPANTS as Who).map(|who| Waiter { id: token(who), ..waiter.clone() }.into());
    bench.record.waiters.extend(more);
    bench.queues(guard(20_000));
    assert!(matches!(bench.claim(&guard(20_001)), Answer::Full));
    bench.world.dead.insert(5_000);
    bench.queues(guard(20_001));
}

#[test]
fn fences_follow_the_clock_and_rise_whatever_it_does() {
    let mut bench = Bench::new();
    let start = bench.now.wall.as_microsecond();
    let clocks = [start, start, 5, -5, start + 100, 1 << 52, (1 << 52) - 1];
    let fences = clocks.map(|micros| {
        bench.now.wall = Timestamp::from_microsecond(micros).unwrap();
        let fence = bench.grants(guard(1)).holder.fence;
        bench.release(1);
        fence as i64
    });
    let expected =
        [start, start + 1, start + 2, start + 3, start + 100, start + 101, (1 << 52) - 1];
    assert_eq!(fences, expected);
}

#[test]
fn an_id_changes_its_mode_if_the_others_leave_room_and_two_never_wait_for_each_other() {
    let sharing = |who, id| detached(who, id).mode(Mode::Shared);
    let mut bench = Bench::after([sharing(1, "a"), reader(2).ttl(1), guard(3)]);
    bench.pass(secs(2));
    bench.grants(detached(1, "a"));
    assert_eq!((bench.record.holders.len(), bench.waiters()), (1, vec![3]));

    let mut bench = Bench::after([sharing(1, "a"), sharing(2, "b")]);
    bench.queues(detached(1, "a"));
    bench.queues(ClaimRequest { queued: Some(0), ..detached(1, "a") });
    bench.refuses(detached(2, "b"));
    assert_eq!(bench.waiters(), [1]);
    bench.grants(detached(2, "b").stealing());
}

#[test]
fn one_that_has_waited_elsewhere_takes_the_place_that_its_arrival_gave_it() {
    let mut bench = Bench::after([guard(1), guard(2)]);
    bench.pass(secs(10));
    bench.queues(guard(3));
    bench.queues(ClaimRequest { waited: secs(5), ..guard(4) });
    assert_eq!(bench.waiters(), [2, 4, 3]);
}

#[test]
fn a_follower_shares_only_with_those_who_do_not_do_the_work() {
    let with = |purpose, request| ClaimRequest { purpose, ..request };
    let follower = with(Purpose::Follows, reader(1)).trying();
    for (other, shares) in [
        (reader(2), true),
        (with(Purpose::Follows, reader(2)), true),
        (with(Purpose::Also, guard(2).mode(slots(2))), true),
        (with(Purpose::Scheduled, reader(2)), false),
        (guard(2).mode(slots(2)), false),
    ] {
        for pair in [[follower.clone(), other.clone()], [other.clone(), follower.clone()]] {
            assert_eq!(Bench::after(pair).holders().len() == 2, shares, "{other:?}");
        }
    }
}

#[test]
fn only_a_request_to_evict_is_granted_while_the_lease_is_disabled() {
    let mut bench = Bench::after([guard(1).ttl(1)]);
    bench.by(9, |change| change.disable(None, None));
    bench.pass(secs(2));
    bench.refuses(guard(2).stealing());
    bench.queues(guard(3));
    bench.grants(ClaimRequest { purpose: Purpose::Evicts, ..guard(4).priority(1) });
    assert_eq!(bench.outcomes(), [Outcome::Expired]);
}

#[test]
fn the_store_is_told_whether_a_holder_is_a_guard_that_is_alone() {
    for (request, is_sole_guard) in [(guard(1), true), (reader(1), false), (job(1), false)] {
        let participation = Bench::after([request]).effects.participation;
        assert_eq!(participation, Some(Participation::Holder { is_sole_guard }));
    }
}

#[test]
fn workers_share_only_with_each_other() {
    let worker = |who| guard(who).mode(Mode::Worker);
    assert_eq!(Bench::after([worker(1), worker(2), reader(3)]).holders(), [1, 2]);
    assert_eq!(Bench::after([reader(1), worker(2)]).holders(), [1]);
}

#[test]
fn a_steal_leaves_a_hook_alone_and_stays_for_its_end() {
    let mut bench = Bench::after([job(1)]);
    let (own, ending) = (bench.holder(1), (Outcome::Succeeded.into(), None));
    bench.by(1, |it| it.report(Claimant::Own(&own), ending, BOOT, secs(60).into())).unwrap();
    bench.refuses(guard(2).trying());
    bench.queues(guard(3).stealing());
    assert_eq!(bench.holder(1).stop(), None);
}
