//! Where an hourly period begins.

use super::*;

#[test]
fn an_hour_begins_on_the_hour_whatever_the_minute_and_second() {
    let now = "2027-03-01T10:20:30Z".parse().unwrap();
    let due = ["2027-03-01T09:59:59Z", "2027-03-01T10:00:00Z"].map(|started| {
        let last = Some(Success { started: started.parse().unwrap(), fence: 1, boot: BOOT });
        Every::Hour.is_due(
            &Ledger { last, ..Ledger::default() },
            now,
            Machine::in_boot(BOOT),
            &jiff::tz::TimeZone::UTC,
        )
    });
    assert_eq!(due, [true, false]);
}
