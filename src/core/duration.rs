//! Durations as people type and read them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use super::Secs;
use crate::error::{Error, Result};

/// Parses `350ms`, `1.5h`, `1h30m`, `2 hours`, `1d` or a bare number of seconds. A day is 24 hours.
///
/// ```
/// assert_eq!(tenure::parse_duration("1h30m")?.as_secs(), 5400);
/// assert!(tenure::parse_duration("soon").is_err());
/// # Ok::<(), tenure::Error>(())
/// ```
///
/// # Errors
///
/// Refuses months and years, whose length varies, negative durations, and more than 100 years.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    // jiff wants a digit before the point, where sleep(1) and timeout(1) take `.5s`.
    let whole = if text.starts_with('.') && text.contains(|c: char| c.is_ascii_digit()) {
        format!("0{text}")
    } else {
        text.to_owned()
    };
    // jiff allows a fraction only on hours and smaller units, where timeout(1) also takes `1.5d`.
    let (number, unit) = text.strip_suffix('d').map_or((text, 1.0), |days| (days, 86_400.0));
    let parsed = if number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        number
            .parse::<f64>()
            .ok()
            .and_then(|number| Duration::try_from_secs_f64(number * unit).ok())
    } else {
        let span = whole
            .parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        span.ok().and_then(|signed| signed.try_into().ok())
    };
    parsed.filter(|duration| *duration <= Secs::MAX).ok_or_else(|| {
        Error::invalid(format_args!(
            "{text:?} is not a duration from 0 to 100 years; write it like 350ms, 10s, 1h30m or 2d"
        ))
    })
}

/// Writes a duration in its two largest units, such as `3h 5m`, `1.2s` or `350ms`.
///
/// ```
/// assert_eq!(tenure::format_duration(std::time::Duration::from_secs(11_130)), "3h 5m");
/// ```
pub fn format_duration(duration: Duration) -> String {
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match (duration.as_secs(), duration.subsec_millis()) {
        (0, millis) => format!("{millis}ms"),
        (secs @ 1..10, millis @ 100..) => format!("{secs}.{}s", millis / 100),
        (secs @ 1..60, _) => format!("{secs}s"),
        (secs @ 60..3600, _) => pair(secs / 60, 'm', secs % 60, 's'),
        (secs @ 3600..86_400, _) => pair(secs / 3600, 'h', secs % 3600 / 60, 'm'),
        (secs, _) => pair(secs / 86_400, 'd', secs % 86_400 / 3600, 'h'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_spelling() {
        let spellings = [
            ("350ms", 350),
            ("10s", 10_000),
            ("1.5h", 5_400_000),
            ("1h30m", 5_400_000),
            ("2 hours", 7_200_000),
            ("1d", 86_400_000),
            ("0.5d", 43_200_000),
            ("1d 1s", 86_401_000),
            ("1w", 604_800_000),
            (" 90 ", 90_000),
            ("0.25", 250),
            (".5s", 500),
            (".25h", 900_000),
            ("0", 0),
        ];
        for (text, millis) in spellings {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_fixed_length_of_time() {
        for text in
            ["", "d", ".", "-1", "-5s", "1h ago", "1mo", "1y", "nan", "inf", "1e3", "5x", "36526d"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(parse_duration("36525d").unwrap(), Secs::MAX);
    }

    #[test]
    fn writes_the_two_largest_units() {
        let cases = [
            (350, "350ms"),
            (1_000, "1s"),
            (1_250, "1.2s"),
            (59_900, "59s"),
            (60_000, "1m"),
            (185_000, "3m 5s"),
            (11_130_000, "3h 5m"),
            (180_000_000, "2d 2h"),
        ];
        for (millis, text) in cases {
            assert_eq!(format_duration(Duration::from_millis(millis)), text);
        }
    }
}
