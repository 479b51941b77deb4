//! The fuzzer's checks on seeded mutations of its first inputs.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// Words at the edges of what the parsers take.
const EDGES: &str = r#"0 -1 1e308 1e-320 0.5 2147483648 4294967295 9007199254740990 null "" [] {}
    9223372036854775807 -9223372036854775808 18446744073709551615 9999 -009999 % \u0000 \ud800 é"#;

fn seeds() -> Vec<Vec<u8>> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/seeds");
    let files = std::fs::read_dir(folder).unwrap();
    let mut seeds: Vec<_> =
        files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    seeds
}

#[derive(Clone, Debug)]
enum Mutation {
    /// Replaces the next number, which mostly leaves the syntax whole.
    Number(&'static str),
    Insert(u8),
    Delete(usize),
}

fn mutation() -> impl Strategy<Value = Mutation> {
    prop_oneof![
        4 => select(EDGES.split_whitespace().collect::<Vec<_>>()).prop_map(Mutation::Number),
        1 => any::<u8>().prop_map(Mutation::Insert),
        1 => (1..40usize).prop_map(Mutation::Delete),
    ]
}

fn mutate(bytes: &mut Vec<u8>, at: usize, mutation: &Mutation) {
    match *mutation {
        Mutation::Number(word) => {
            let is_digit = u8::is_ascii_digit;
            let digit = at + bytes[at..].iter().take_while(|byte| !is_digit(byte)).count();
            let start = digit - bytes[..digit].iter().rev().take_while(|it| is_digit(it)).count();
            let end = digit + bytes[digit..].iter().take_while(|byte| is_digit(byte)).count();
            bytes.splice(start..end, word.bytes());
        }
        Mutation::Insert(byte) => bytes.insert(at, byte),
        Mutation::Delete(length) => _ = bytes.drain(at..bytes.len().min(at + length)),
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn no_damage_to_a_good_input_upsets_a_parser(
        mut bytes in select(seeds()),
        mutations in prop::collection::vec((any::<Index>(), mutation()), 0..4),
    ) {
        for (at, mutation) in &mutations {
            let at = at.index(bytes.len() + 1);
            mutate(&mut bytes, at, mutation);
        }
        super::check(&bytes);
    }

    #[test]
    fn no_text_upsets_a_parser(text in "\\PC{0,60}|([0-9.]{1,12} ?[a-z]{0,2}){1,3}|[%0-9a-fA/.]{1,9}") {
        super::check(text.as_bytes());
    }
}
