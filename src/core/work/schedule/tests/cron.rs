use super::*;

fn cron(text: &str) -> Every {
    text.parse().unwrap()
}

#[test]
fn work_falls_due_at_the_first_time_after_its_last_success_began() {
    for (text, last, next) in [
        ("30 3 * * *", "2027-01-15T03:29:59.9Z", "2027-01-15T03:30Z"),
        ("30 3 * * *", "2027-01-15T03:30:00.2Z", "2027-01-16T03:30Z"),
        (" */10\t* * * *\r\n", NOON, "2027-01-15T12:10Z"),
        ("0 9 * * mon-fri", NOON, "2027-01-18T09:00Z"),
        ("0 0 * * Monday", NOON, "2027-01-18T00:00Z"),
        ("0 0 * * tues,THURS", NOON, "2027-01-19T00:00Z"),
        ("0 0 * * sat-sun", "2027-01-16T12:00Z", "2027-01-17T00:00Z"),
        ("0 0 * * 6-0", "2027-01-16T12:00Z", "2027-01-17T00:00Z"),
        ("0 0 * * 7-2", NOON, "2027-01-17T00:00Z"),
        ("0 0 * * 0-sun", NOON, "2027-01-17T00:00Z"),
        ("0 0 1 july *", NOON, "2027-07-01T00:00Z"),
        // The extensions.
        ("0 0 L * ?", NOON, "2027-01-31T00:00Z"),
        ("0 0 16W * *", NOON, "2027-02-16T00:00Z"),
        ("0 0 * * fri#2", NOON, "2027-02-12T00:00Z"),
        ("0 0 * * 5L", NOON, "2027-01-29T00:00Z"),
        ("0 0 1 * +mon", NOON, "2027-02-01T00:00Z"),
        ("0 0 * * 7", NOON, "2027-01-17T00:00Z"),
        ("@weekly", NOON, "2027-01-17T00:00Z"),
        ("@Daily", NOON, "2027-01-16T00:00Z"),
        ("@yearly", NOON, "2028-01-01T00:00Z"),
        // Either day field is enough, unless one starts with a star.
        ("0 0 20 * 1", NOON, "2027-01-18T00:00Z"),
        ("0 0 */2 * 1", NOON, "2027-01-25T00:00Z"),
    ] {
        falls_due(cron(text), UTC, last, next);
    }
    assert_eq!(cron("@reboot"), Every::Boot);
}

#[test]
fn summer_time_neither_skips_a_fixed_time_nor_repeats_it() {
    for text in ["30 2 * * *", "30 2,2 * * *"] {
        falls_due(cron(text), BERLIN, "2027-03-27T02:30:01+01", "2027-03-28T03:00+02");
        falls_due(cron(text), BERLIN, "2027-10-31T02:30:01+02", "2027-11-01T02:30+01");
    }
}

#[test]
fn a_success_far_in_the_future_does_not_count() {
    assert!(!is_due(cron("@daily"), UTC, at("2027-01-15T13:00Z"), at(NOON)));
    assert!(is_due(cron("@daily"), UTC, at("2028-01-01T00:00Z"), at(NOON)));
}

#[test]
fn a_bad_expression_is_refused_with_its_fault() {
    for (text, fault) in [
        ("0 3 * *", "five fields"),
        ("0 0 3 * * *", "five fields"),
        ("0 0 30 2 *", "never comes"),
        ("@often", "use @hourly"),
        ("60 * * * *", "its minute is \"60\"; write a number from 0 to 59"),
        ("*/0 * * * *", "its minute is"),
        ("* é * * *", "its hour is"),
        ("0 0 0 * *", "its day is"),
        ("0 0 * ju *", "its month is \"ju\"; write a number from 1 to 12 or a name such as jan"),
        ("0 0 * * monkey", "its weekday is"),
        ("0 22-2 * * *", "its hour has a range that runs backwards, 22-2; write 22-23,0-2"),
        ("0 0 * * fri-mon", "write 5-6,0-1"),
        ("0 0 * dec-feb *", "write 12,1-2"),
        ("5/10 * * * *", "write 5-59/10"),
        (&format!("{}1 * * * *", "1,".repeat(100)), "over the limit"),
    ] {
        let error = text.parse::<Every>().unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}
