//! Cycles of waits, and tangles that are not cycles.

use super::*;

/// The cycle that the waiter `me` of the first lease closes, as the leases' one-letter names.
fn cycle(me: Who, leases: &[(&str, &[ClaimRequest])]) -> Option<String> {
    let load = |wanted: &Name| {
        let (_, requests) = leases.iter().find(|(name, _)| *name == wanted.as_str())?;
        Some(Record { name: wanted.clone(), ..Bench::after(requests.to_vec()).record })
    };
    let names = find_cycle(&name(leases[0].0), token(me), load)?;
    Some(names.iter().map(Name::as_str).collect())
}

#[test]
fn a_wait_for_ones_own_lease_is_a_cycle() {
    assert_eq!(cycle(2, &[("a", &[job(1), guard(2).under("a", 1)])]).unwrap(), "aa");
    assert_eq!(cycle(2, &[("a", &[reader(1), guard(2).under("a", 1)])]).unwrap(), "aa");
}

#[test]
fn a_cycle_is_named_in_the_order_that_its_holders_wait() {
    let leases: [(&str, &[ClaimRequest]); 3] = [
        ("a", &[job(1), guard(30).under("b", 3)]),
        ("c", &[job(2), guard(10).under("a", 1)]),
        ("b", &[job(3), guard(20).under("c", 2)]),
    ];
    assert_eq!(cycle(30, &leases).unwrap(), "acba");
    assert_eq!(cycle(30, &[leases[0], leases[2]]), None);
}

#[test]
fn a_nested_reader_behind_a_writer_is_a_cycle_whichever_comes_last() {
    let requests = [reader(1), guard(2), reader(3).under("a", 1)];
    assert_eq!(cycle(3, &[("a", &requests)]).unwrap(), "aa");
    assert_eq!(cycle(2, &[("a", &requests)]).unwrap(), "aa");
}

#[test]
fn a_waiter_behind_someone_elses_cycle_is_not_to_blame() {
    assert_eq!(cycle(3, &[("a", &[job(1), guard(2).under("a", 1), guard(3)])]), None);
    let a = [job(1), guard(2).under("b", 5), guard(3).under("c", 7)];
    let (b, c) = ([job(5), guard(6).under("a", 1)], [job(7), guard(8)]);
    assert_eq!(cycle(3, &[("a", &a), ("b", &b), ("c", &c)]), None);
}

#[test]
fn a_slot_that_someone_else_will_free_is_no_cycle() {
    let slot = |who| job(who).mode(slots(2));
    assert_eq!(cycle(3, &[("a", &[slot(1), slot(2), slot(3).under("a", 1)])]), None);
    let both = [slot(1), slot(2), slot(3).under("a", 1), slot(4).under("a", 2)];
    assert_eq!(cycle(4, &[("a", &both)]).unwrap(), "aa");
}

#[test]
fn the_last_slot_holder_to_wait_closes_the_cycle() {
    let slot = |who| job(who).mode(slots(2));
    let pool = [slot(1), slot(2), slot(30).under("a", 3)];
    let waiting = [job(3), guard(10).under("p", 1), guard(20).under("p", 2)];
    assert_eq!(cycle(10, &[("a", &waiting[..2]), ("p", &pool)]), None);
    assert_eq!(cycle(20, &[("a", &waiting), ("p", &pool)]).unwrap(), "apa");
}

#[test]
fn a_wait_that_ends_frees_the_waits_that_depend_on_it() {
    let slot = |who| job(who).mode(slots(2));
    let a = [slot(1), slot(2), slot(3).under("a", 1), slot(4).under("b", 5)];
    let b = [job(5), guard(6).under("c", 7)];
    let c = [slot(7), slot(8), slot(9).under("a", 2)];
    assert_eq!(cycle(3, &[("a", &a), ("b", &b), ("c", &c)]), None);
}

#[test]
fn a_claim_that_has_ended_or_is_being_stopped_is_in_no_cycle() {
    assert_eq!(cycle(2, &[("a", &[job(1), guard(2).under("a", 7)])]), None);
    assert_eq!(cycle(2, &[("a", &[job(1), guard(2).under("b", 1)])]), None);
    assert_eq!(cycle(2, &[("a", &[job(1), guard(2).under("a", 1), guard(3).stealing()])]), None);
}

#[test]
fn a_link_survives_the_environment() {
    let link = ClaimRef { id: token(1), name: name("a b:c/É") };
    assert!(!link.to_string().contains(' '));
    assert_eq!(ClaimRef::parse(&link.to_string()), Some(link));
    for text in ["", "a", "x:a", &format!("{}:", token(1))] {
        assert_eq!(ClaimRef::parse(text), None, "{text}");
    }
}
