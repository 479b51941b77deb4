//! How records, names and words are written and read.

use super::*;

fn json(record: &Record) -> String {
    let mut bytes = b"stale".to_vec();
    record.write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn parse(bytes: &[u8]) -> Result<Record, Unreadable> {
    Record::parse(bytes, &[])
}

fn damage(bytes: impl AsRef<[u8]>) -> String {
    match parse(bytes.as_ref()) {
        Err(Unreadable::Damaged(fault)) => fault,
        other => panic!("expected damage, not {other:?}"),
    }
}

#[test]
fn a_record_reads_back_as_it_was_and_leaves_out_defaults() {
    let ttl = Some(Duration::from_millis(1500).into());
    let requests =
        [guard(1), ClaimRequest { ttl, ..job(2) }.stealing(), reader(3).priority(2).under("a", 9)];
    let record = Bench::after(requests).record;
    let text = json(&record);
    assert!(text.contains("\"ttl\":1.5,") && !text.contains("exclusive"), "{text}");
    assert_eq!(parse(format!("\u{feff}{text}  ").as_bytes()), Ok(record));
}

#[test]
fn an_unreadable_stamp_does_not_cost_the_record() {
    let text = json(&Bench::after([guard(1)]).record).replace("\"micros\":", "\"x\":");
    assert_eq!(parse(text.as_bytes()).unwrap().holders[0].renewed, None);
}

#[test]
fn an_unreadable_waiter_costs_only_its_entry_and_the_others_are_copied_as_they_are() {
    let mut bench = Bench::after((1..=9).map(guard));
    let text = json(&bench.record).replace("\"pid\":2,", "").replace("\"pid\":9", "\"pid\": 9");
    bench.record = parse(text.as_bytes()).unwrap();
    bench.world.dead.insert(who(Token::nil()));
    bench.release(1);
    assert_eq!(bench.waiters(), [3, 4, 5, 6, 7, 8, 9]);
    let text = json(&bench.record);
    assert!(text.contains("\"pid\": 9"), "{text}");
    assert_eq!(parse(text.as_bytes()), Ok(bench.record));
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let with = |version| json(&Record { version, ..Record::new(name("l")) });
    assert_eq!(parse(with(3).as_bytes()), Err(Unreadable::Newer(3)));
    assert_eq!(parse(br#"{"version":7}"#), Err(Unreadable::Newer(7)));
    assert_eq!(damage(with(0)), "its version is unknown");
    assert_eq!(damage(r#"{"version":2}"#), "it cannot be read at line 1, column 13");
    assert_eq!(damage([0xff]), "it is not text");
}

#[test]
fn a_record_past_a_limit_is_damaged() {
    let with = |fence| json(&Record { fence, ..Record::new(name("l")) });
    assert!(parse(with((1 << 53) - 2).as_bytes()).is_ok());
    assert_eq!(damage(with((1 << 53) - 1)), "its fence is out of range");
    assert_eq!(damage(vec![0xff; 16 << 20]), "it is not text");
    assert_eq!(damage(vec![0xff; (16 << 20) + 1]), "it is over the limit of 16 MiB");
}

#[test]
fn a_record_that_could_not_be_read_back_is_not_written() {
    let mut record = Bench::after([ClaimRequest { label: Some(String::new()), ..guard(1) }]).record;
    let mut bytes = json(&record).into_bytes();
    record.holders[0].label = Some("x".repeat((16 << 20) - bytes.len()));
    record.write(&mut bytes).unwrap();
    record.runs = 10;
    assert!(record.write(&mut bytes).unwrap_err().to_string().contains("limit of 16 MiB"));
}

#[test]
fn a_name_is_1_to_200_bytes_without_control_characters() {
    assert_eq!(name(&"é".repeat(100)).as_str().len(), 200);
    assert_eq!(name("a b").to_string(), "'a b'");
    for (text, fault) in [("", "is empty"), (&"x".repeat(201), "201 bytes"), ("a\n", "control")] {
        assert!(Name::new(text).unwrap_err().to_string().contains(fault), "{text}");
    }
}

#[test]
fn each_name_has_one_escaped_spelling() {
    let spellings =
        [("a-1_b.c", "a-1_b.c"), ("..", "%2e."), ("A/b", "%41%2fb"), ("%2f é", "%252f%20%c3%a9")];
    for (text, escaped) in spellings {
        assert_eq!(name(text).escaped(), escaped);
        assert_eq!(Name::unescape(escaped), Some(name(text)));
    }
    for other in ["%61", "%2F", "A", "%", "%ff", "%é"] {
        assert_eq!(Name::unescape(other), None, "{other}");
    }
}

#[test]
fn what_a_terminal_would_act_on_is_escaped() {
    assert_eq!(printable("plain é"), "plain é");
    assert_eq!(printable("a\n\u{202e}b"), r"a\n\u{202e}b");
}

#[test]
fn words_for_people_are_those_in_json() {
    fn check(value: impl std::fmt::Display + serde::Serialize) {
        assert_eq!(serde_json::to_value(&value).unwrap(), value.to_string());
    }
    use Outcome::{Crashed, Expired, Failed, Killed, Paused, Stolen, Succeeded};
    [Succeeded, Failed, Killed, Expired, Stolen, Crashed, Paused].into_iter().for_each(check);
    use SweepState as Sweep;
    let states =
        [Sweep::Running, Sweep::Paused, Sweep::Interrupted, Sweep::Failed, Sweep::Completed];
    states.into_iter().for_each(check);
    assert!(Loss::Expired.cause().contains("TTL") && Loss::Stolen.cause().contains("stolen"));
}

#[test]
fn a_stored_duration_is_at_most_a_hundred_years() {
    assert_eq!(serde_json::from_str::<Secs>("1e15").unwrap().get(), secs(3_155_760_000));
    assert!(serde_json::from_str::<Secs>("-1").is_err());
}
