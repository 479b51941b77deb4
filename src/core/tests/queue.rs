//! Who goes next, and who is told.

use super::*;
use crate::core::Wake::{Now, Soon};
use crate::core::lease::queue::TURN;

/// 1 holds the lease, and 2 to `last` wait for it.
fn line(last: Who) -> Bench {
    Bench::after((1..=last).map(guard))
}

fn watched(plan: &WaitPlan) -> (Vec<Who>, Vec<Who>) {
    let holders = plan.holders.iter().filter_map(Holder::pid).collect();
    (holders, plan.waiters.iter().map(|it| who(it.id)).collect())
}

#[test]
fn a_release_rings_the_next_and_alerts_two_more_however_long_the_queue() {
    let mut bench = line(50);
    assert_eq!(bench.wakes(), []);
    bench.release(1);
    assert_eq!(bench.wakes(), [(2, Now), (3, Soon), (4, Soon)]);
    bench.queues(guard(5));
    assert_eq!(bench.wakes(), [], "nobody is rung twice");
    bench.queues(guard(4));
    bench.grants(guard(2));
    assert_eq!(bench.wakes(), [(4, Soon)], "a watcher that has looked must see the new holder");
}

#[test]
fn a_hand_over_asks_after_the_same_few_however_long_the_queue() {
    let asked = [9, 900].map(|length| {
        let mut bench = line(length);
        bench.world.asked = 0;
        bench.release(1);
        bench.grants(guard(2));
        bench.world.asked
    });
    assert_eq!(asked[0], asked[1]);
}

#[test]
fn a_watcher_found_frozen_at_the_grant_is_replaced() {
    let mut bench = line(6);
    bench.release(1);
    bench.world.frozen.insert(3);
    bench.grants(guard(2));
    assert_eq!(bench.wakes(), [(5, Soon)]);
}

#[test]
fn a_release_rings_every_reader_that_it_lets_in() {
    let mut bench = Bench::after([guard(1), reader(2), reader(3), reader(4), guard(5), reader(6)]);
    bench.release(1);
    assert_eq!(bench.wakes(), [(2, Now), (3, Now), (4, Now), (5, Soon), (6, Soon)]);
    bench.grants(reader(4));
    bench.queues(reader(6));
}

/// 1 has just released the lease, and the readers 2 to 50 were waiting before the writer 51.
fn crowd() -> Bench {
    let readers = (2..=50).map(reader);
    let mut bench = Bench::after([guard(1)].into_iter().chain(readers).chain([guard(51)]));
    bench.release(1);
    bench
}

#[test]
fn a_crowd_is_called_a_few_at_a_time() {
    let mut bench = crowd();
    assert_eq!(bench.wakes(), [(2, Now), (3, Now), (4, Now), (5, Now), (6, Soon), (7, Soon)]);
    for who in 2..=45 {
        bench.grants(reader(who));
        assert_eq!(bench.wakes(), [(who + 4, Now), (who + 6, Soon)]);
        bench.world.asked = 0;
        bench.release(who);
        assert_eq!(bench.wakes(), []);
        assert!(bench.world.asked < 10, "nobody walks the queue");
    }
    assert_eq!(bench.queues(guard(51)).within, Some(TURN));
}

#[test]
fn nobody_in_a_crowd_has_to_wait_for_those_before_it_and_the_dead_make_way() {
    let mut bench = crowd();
    bench.grants(reader(50));
    bench.world.dead.insert(6);
    bench.grants(reader(2));
    assert_eq!(bench.wakes(), [(7, Now), (8, Soon), (9, Soon)]);
    bench.world.dead.extend(8..50);
    bench.pass(TURN + TICK);
    [2, 50].into_iter().for_each(|who| bench.release(who));
    bench.grants(guard(51));
}

#[test]
fn a_called_waiter_that_has_died_keeps_nobody_from_a_slot() {
    let mut bench = Bench::after([guard(1), guard(2).mode(slots(2)), guard(3).mode(slots(2))]);
    bench.release(1);
    bench.world.dead.insert(3);
    bench.grants(guard(4).mode(slots(2)).trying());
}

#[test]
fn an_expired_claim_is_not_evicted_for_room_that_a_dead_holder_has() {
    for dead in 2..=40 {
        let slot = |who| guard(who).mode(slots(40));
        let mut bench = Bench::after([slot(1).ttl(1)].into_iter().chain((2..=40).map(slot)));
        bench.pass(secs(2));
        bench.world.dead.insert(dead);
        bench.grants(slot(41));
        assert_eq!(bench.outcomes(), [Outcome::Crashed], "{dead}");
    }
}

#[test]
fn a_reader_vets_the_watchers_itself() {
    let line = [guard(1), reader(2), guard(3), guard(4), guard(5), guard(6)];
    let mut bench = Bench::after(line);
    bench.release(1);
    bench.world.frozen.extend([3, 4]);
    bench.grants(reader(2));
    assert_eq!(bench.wakes(), [(5, Soon), (6, Soon)]);
}

#[test]
fn a_grant_finds_all_the_dead_among_many_holders() {
    let mut bench = Bench::after((1..=100).map(reader));
    bench.world.dead.extend(1..=100);
    bench.grants(reader(101));
    assert_eq!(bench.effects.dead.len(), 100);
    bench.grants(guard(102).mode(slots(2)).trying());
    assert_eq!(bench.holders(), [101, 102]);
}

#[test]
fn a_dead_holder_among_many_is_found_in_time() {
    let mut bench = Bench::after((1..=100).map(reader));
    bench.world.dead.insert(60);
    for _ in 0..10 {
        bench.pass(10 * TICK);
        bench.grants(reader(101));
        bench.release(101);
    }
    assert!(!bench.holders().contains(&60));
}

#[test]
fn two_watchers_watch_the_holder_and_the_rest_only_the_waiter_in_front() {
    let mut bench = Bench::after([guard(1).ttl(5)]);
    let vigils = [2, 3, 4].map(|who| bench.queues(guard(who)));
    let expected = [(vec![1], vec![]), (vec![1], vec![2]), (vec![], vec![3])];
    assert_eq!(vigils.each_ref().map(watched), expected);
    assert_eq!(vigils.each_ref().map(|plan| plan.within), [Some(secs(5)), Some(secs(5)), None]);
    assert!(vigils.iter().all(|plan| !plan.blind && !plan.may_deadlock));
}

#[test]
fn past_sixteen_holders_only_a_waiter_that_needs_them_all_gone_can_sleep() {
    for (count, mode, blind) in
        [(16, slots(16), false), (17, slots(17), true), (17, Mode::Exclusive, false)]
    {
        let plan = Bench::after((1..=count).map(reader)).queues(guard(99).mode(mode));
        assert_eq!((plan.holders.len(), plan.blind), (16, blind), "{count} {mode:?}");
    }
}

#[test]
fn the_smallest_number_of_slots_counts() {
    let mut bench = Bench::after([guard(1).mode(slots(2)), reader(2)]);
    bench.refuses(guard(3).mode(slots(9)).trying());
    bench.release(1);
    bench.refuses(guard(3).mode(slots(1)).trying());
    bench.grants(guard(3).mode(slots(9)));
    bench.refuses(guard(4).mode(slots(2)).trying());
    bench.grants(guard(4).mode(slots(3)));
}

#[test]
fn priority_orders_the_queue_and_evicts_nobody() {
    let ranks = [(1, 0), (2, 0), (3, 5), (4, -1), (5, 5), (6, 0), (7, i32::MAX)];
    let bench = Bench::after(ranks.map(|(who, priority)| guard(who).priority(priority)));
    assert_eq!((bench.holders(), bench.waiters()), (vec![1], vec![7, 3, 5, 2, 6, 4]));
}

#[test]
fn a_waiter_is_told_when_someone_steps_in_front_of_it() {
    let mut bench = line(4);
    bench.refuses(guard(5).priority(1).trying());
    assert_eq!(bench.wakes(), []);
    bench.queues(guard(5).priority(1));
    assert_eq!(bench.wakes(), [(2, Soon)]);
    assert_eq!(watched(&bench.queues(guard(2))).1, [5]);
    bench.queues(guard(5).priority(1));
    assert_eq!(bench.wakes(), []);
}

#[test]
fn a_waiter_whose_entry_was_lost_returns_to_its_place() {
    let mut bench = Bench::after([guard(1), guard(9).priority(1)]);
    let since = [2, 3, 4].map(|who| {
        bench.pass(TICK);
        bench.queues(guard(who)).since
    });
    bench.record.waiters[0].since = i64::MAX;
    bench.record.waiters.remove(2);
    assert_eq!(bench.queues(ClaimRequest { queued: Some(since[1]), ..guard(3) }).since, since[1]);
    bench.queues(ClaimRequest { queued: Some(since[0]), ..guard(5) });
    assert_eq!(bench.waiters(), [9, 2, 5, 3, 4]);
}

#[test]
fn the_dead_are_skipped_and_their_traces_cleared() {
    let mut bench = line(6);
    bench.world.dead.extend([2, 4]);
    bench.release(1);
    assert_eq!(
        (bench.wakes(), bench.waiters()),
        (vec![(3, Now), (5, Soon), (6, Soon)], vec![3, 5, 6])
    );
    assert_eq!(bench.effects.dead, [token(2), token(4)]);
}

#[test]
fn a_dead_watcher_is_replaced_by_exactly_one_other() {
    for (dead, looker) in [(3, 2), (2, 3)] {
        let mut bench = line(6);
        bench.world.dead.insert(dead);
        bench.queues(guard(looker));
        assert_eq!(bench.wakes(), [(4, Soon)], "{dead}");
    }
}

#[test]
fn a_sleeper_watches_the_nearest_living_waiter() {
    let mut bench = line(7);
    bench.world.dead.extend([5, 6]);
    assert_eq!(watched(&bench.queues(guard(7))), (vec![], vec![4]));
}

#[test]
fn a_waiter_is_passed_over_strictly_after_its_turn_and_keeps_its_place() {
    let mut bench = line(4);
    bench.release(1);
    assert_eq!(bench.queues(guard(3)).within, Some(TURN));
    bench.pass(TURN);
    bench.queues(guard(3));
    bench.pass(TICK);
    bench.grants(guard(3));
    bench.queues(guard(2));
    bench.release(3);
    bench.queues(guard(4));
    bench.grants(guard(2));
}

#[test]
fn a_waiter_that_cannot_be_rung_keeps_its_turn_until_it_is_late() {
    let mut bench = line(3);
    bench.world.polling.insert(2);
    bench.release(1);
    bench.pass(TURN + TICK);
    assert_eq!(bench.queues(guard(3)).within, Some(TURN));
    bench.world.polling.clear();
    bench.pass(TURN + TICK);
    bench.grants(guard(3));
}

#[test]
fn a_row_of_frozen_waiters_costs_one_turn_in_all() {
    let mut bench = line(6);
    bench.world.frozen.extend([2, 3, 4]);
    bench.release(1);
    assert_eq!(bench.wakes(), [(2, Now), (3, Now), (4, Now), (5, Soon), (6, Soon)]);
    assert_eq!(bench.queues(guard(5)).within, Some(TURN));
    bench.pass(TURN + TICK);
    bench.grants(guard(5));
}

#[test]
fn frozen_waiters_are_not_counted_as_watchers() {
    let mut bench = line(5);
    bench.world.frozen.extend([2, 3]);
    assert_eq!(watched(&bench.queues(guard(5))).0, [1]);
    assert_eq!(bench.wakes(), []);
    bench.grants(guard(9).stealing());
    assert_eq!(bench.wakes(), [(1, Wake::Evicted), (2, Soon), (3, Soon), (4, Soon), (5, Soon)]);
}

#[test]
fn a_waiter_that_leaves_alerts_the_one_behind_and_is_replaced_as_a_watcher() {
    for (leaver, alerted) in [(2, &[3, 4][..]), (3, &[4, 2]), (4, &[5, 2, 3]), (6, &[2, 3])] {
        let mut bench = line(6);
        bench.leave(leaver);
        let expected: Vec<_> = alerted.iter().map(|who| (*who, Soon)).collect();
        assert_eq!((bench.wakes(), bench.record.busy_skips), (expected, 0), "{leaver}");
    }
}

#[test]
fn a_watcher_among_frozen_waiters_is_replaced_when_it_leaves() {
    let mut bench = line(7);
    bench.world.frozen.extend([2, 3, 5]);
    bench.release(1);
    bench.leave(4);
    assert!(bench.wakes().contains(&(7, Soon)), "{:?}", bench.wakes());
}

#[test]
fn a_writer_that_leaves_lets_the_readers_behind_it_in() {
    let mut bench = Bench::after([reader(1), guard(2), reader(3), reader(4)]);
    bench.leave(2);
    assert!(bench.wakes().ends_with(&[(3, Now), (4, Now)]), "{:?}", bench.wakes());
}
