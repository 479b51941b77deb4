//! What must hold for any bytes that reach a parser. The fuzzer in `fuzz/` and the property tests
//! both call [`check`].

mod record;
mod samples;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

use crate::core::{ClaimRef, Due, Machine, Name, Outlook, Record, Secs};
use crate::path::Stored;
use crate::refresh::{Freshness, Judge, Seen};
use crate::{Credential, Every, ItemList, Separator, format_duration, parse_duration, printable};

/// Gives `bytes` to every parser, and panics if one of them does or breaks a rule.
pub fn check(bytes: &[u8]) {
    record::check(bytes);
    #[cfg(feature = "sweep")]
    crate::sweep::fuzz::check(bytes);
    ledger(bytes);
    value(bytes);
    items(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        name(text);
        duration(text);
        assert!(!printable(text).contains(char::is_control));
    }
}

fn ledger(bytes: &[u8]) {
    let Ok(mut record) = Name::new("l").map(Record::new) else { return };
    _ = record.restore(bytes);
    for every in [Every::Boot, Every::Hour, Every::Month, Every::Interval(Secs::MAX)] {
        let (now, machine) = (Timestamp::UNIX_EPOCH, Machine::in_boot(Uuid::nil()));
        let outlook = Outlook {
            upstreams: &[],
            record: &record,
            every: Some(every),
            now,
            machine,
            calendar: &TimeZone::UTC,
        };
        _ = (outlook.next_due(), outlook.overdue_since());
        let due = every.due(&record.account, now, now, machine, &TimeZone::UTC);
        assert!(
            due == Due::Now || record.account.success.is_some() || !record.account.boots.is_empty()
        );
    }
}

fn value(bytes: &[u8]) {
    let stored =
        Stored { bytes: bytes.to_vec(), obtained: Timestamp::UNIX_EPOCH, is_dated_by_file: false };
    let seen = Seen { stored, began: Timestamp::UNIX_EPOCH, was_issued: true };
    let nested = Credential::new().expires("a.b.0").field("a.b").skew(Duration::MAX);
    for credential in [Credential::new(), nested] {
        let is_usable = matches!(credential.test(&seen), Ok((Freshness::Fresh, _)));
        let is_adopted = Judge::Command(credential.into()).adopts(&seen.stored, None, None);
        let is_json =
            || serde_json::from_slice::<serde::de::IgnoredAny>(seen.stored.text()).is_ok();
        assert!(!(is_usable || is_adopted) || is_json());
    }
}

fn items(bytes: &[u8]) {
    for (separator, end) in [(Separator::Line, b'\n'), (Separator::Nul, 0)] {
        let Ok(list) = ItemList::read(bytes, separator) else { continue };
        assert!(list.iter().all(|item| !item.is_empty() && !item.contains(&end)));
    }
}

fn name(text: &str) {
    if let Ok(name) = Name::new(text) {
        let escaped = name.escaped();
        assert!(!escaped.starts_with('.') && !escaped.contains(['/', ' ']) && escaped.is_ascii());
        let link = ClaimRef { id: Uuid::max(), name };
        assert_eq!(ClaimRef::parse(&link.to_string()), Some(link));
    }
    assert!(Name::unescape(text).is_none_or(|name| name.escaped() == text));
}

fn duration(text: &str) {
    let Ok(duration) = parse_duration(text) else { return };
    assert!(duration <= Secs::MAX);
    assert_eq!(text.parse().ok(), Some(Every::Interval(duration)));
    // What is written for people can be typed back in, and is rounded down.
    assert!(parse_duration(&format_duration(duration)).is_ok_and(|shown| shown <= duration));
}
