//! The random histories that the model is put through.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::*;

/// There are about `readers` shared arrivals for every four others.
fn steps(readers: usize) -> impl Strategy<Value = Vec<Step>> {
    use proptest::sample::select;
    let kind = select(&[Kind::Guard, Kind::Job, Kind::Detached][..]);
    let mode = [Mode::Exclusive, Mode::Exclusive, slots(2), slots(3)];
    let mode = select([&mode[..], &vec![Mode::Shared; readers]].concat());
    let rank = prop_oneof![
        8 => Just(Rank::default()),
        4 => (-1..3).prop_map(Rank::Priority),
        1 => Just(Rank::Steal),
    ];
    let ttl = proptest::option::weighted(0.25, 1..8_u64);
    let purpose = select(&[Purpose::Plain, Purpose::Plain, Purpose::Scheduled, Purpose::Also][..]);
    let arrival = (kind, mode, purpose, rank, ttl, proptest::bool::weighted(0.85)).prop_map(
        |(kind, mode, purpose, rank, ttl, waits)| {
            Step::Arrive(Arrival { kind, mode, purpose, rank, ttl, waits })
        },
    );
    let endings = [
        Outcome::Succeeded.into(),
        Outcome::Failed.into(),
        Outcome::Released.into(),
        Ending::NothingToDo,
        Ending::Unused,
    ];
    let choice = || 0..8_usize;
    let step = prop_oneof![
        12 => arrival,
        3 => (choice(), select(endings.to_vec())).prop_map(|(choice, ending)| Step::Release(choice, ending)),
        1 => (choice(), 1..8_u64).prop_map(|(choice, ttl)| Step::Renew(choice, ttl)),
        2 => choice().prop_map(Step::KillHolder),
        3 => choice().prop_map(Step::KillWaiter),
        2 => choice().prop_map(Step::Cancel),
        3 => choice().prop_map(Step::Freeze),
        1 => choice().prop_map(Step::Thaw),
        4 => choice().prop_map(Step::Look),
        1 => (0..4_000_u64).prop_map(Step::Stall),
        2 => Just(Step::Settle),
        1 => Just(Step::SetClockBack),
    ];
    proptest::collection::vec(step, 0..80)
}

/// `PROPTEST_CASES` sets how many histories are tried.
fn check(faults: Faults) {
    let config = Config { failure_persistence: None, ..Config::default() };
    let seeded = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let result = TestRunner::new_with_rng(config, seeded).run(
        &prop_oneof![2 => steps(1), 1 => steps(30)],
        |steps| {
            let (holders, queue) = Default::default();
            let mut model =
                Model { bench: Bench::new(), faults, holders, queue, arrivals: 0, fence: 0 };
            steps.iter().for_each(|step| model.take(step));
            model.serve_everyone();
            Ok(())
        },
    );
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn deaths_and_expiries_keep_exclusion_order_and_fences_and_everyone_is_served() {
    check(Faults { deaths_and_ttls: true, freezes: false });
}

#[test]
fn frozen_waiters_keep_exclusion_order_and_fences_and_everyone_is_served() {
    check(Faults { deaths_and_ttls: false, freezes: true });
}

#[test]
fn all_faults_together_keep_exclusion_order_and_fences_and_everyone_is_served() {
    check(Faults { deaths_and_ttls: true, freezes: true });
}
