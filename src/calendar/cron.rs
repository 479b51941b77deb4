//! The times of a cron expression, and saying what is wrong with one.

use std::cell::Cell;

use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::core::Cron;

struct Field {
    name: &'static str,
    least: u32,
    most: u32,
    /// The names of its values, from the least.
    words: &'static str,
}

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "sunday monday tuesday wednesday thursday friday saturday";
const FIELDS: [Field; 5] = [
    Field { name: "minute", least: 0, most: 59, words: "" },
    Field { name: "hour", least: 0, most: 23, words: "" },
    Field { name: "day", least: 1, most: 31, words: "" },
    Field { name: "month", least: 1, most: 12, words: MONTHS },
    Field { name: "weekday", least: 0, most: 7, words: WEEKDAYS },
];

/// An error is a clause that says what is wrong with the expression.
pub(super) fn next_time(
    cron: &Cron,
    after: Timestamp,
    zone: &TimeZone,
) -> Result<Timestamp, String> {
    thread_local! {
        /// One look at a lease asks for several times of one expression.
        static LAST: Cell<Option<(Cron, croner::Cron)>> = const { Cell::new(None) };
    }
    let times = match LAST.take() {
        Some((last, times)) if last == *cron => times,
        _ => times_of(cron)?,
    };
    let next = times.find_next_occurrence(&after.to_zoned_datetime(zone.clone()), false);
    LAST.set(Some((*cron, times)));
    next.map(|next| next.timestamp())
        .map_err(|_| "its time never comes; check its day against its month".into())
}

fn times_of(cron: &Cron) -> Result<croner::Cron, String> {
    Ok(match cron.as_str().split(' ').collect::<Vec<_>>()[..] {
        [word] if word.starts_with('@') => parse(word, false)
            .ok_or("use @hourly, @daily, @weekly, @monthly, @yearly or @reboot")?,
        ref given @ [_, _, day, _, weekday] => {
            let plain = FIELDS.iter().zip(given).map(|(field, text)| field.in_numbers(text));
            let plain = plain.collect::<Result<Vec<_>, _>>()?;
            // As in Vixie cron, either day is enough unless one of the two starts with a star.
            let times = parse(&plain.join(" "), day.starts_with('*') || weekday.starts_with('*'));
            times.ok_or_else(|| blame(&plain, given))?
        }
        _ => return Err("give five fields: minute, hour, day, month and weekday".into()),
    })
}

fn parse(text: &str, needs_both_days: bool) -> Option<croner::Cron> {
    let parser = CronParser::builder()
        .dom_and_dow(needs_both_days)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(text).ok()
}

/// Names the first field that is refused when it stands alone.
fn blame(plain: &[String], given: &[&str]) -> String {
    let is_refused = |index: &usize| {
        let mut alone = ["*"; 5];
        alone[*index] = &plain[*index];
        parse(&alone.join(" "), false).is_none()
    };
    let index = (0..FIELDS.len()).find(is_refused).unwrap_or(0);
    let Field { name, least, most, words } = FIELDS[index];
    let named = words.get(..3).map_or(String::new(), |word| format!(" or a name such as {word}"));
    format!(
        "its {name} is {:?}; write a number from {least} to {most}{named}, or *, a list such as 1,2, a range such as 1-5 or a step such as */2",
        given[index]
    )
}

impl Field {
    /// A name may be cut short after three letters.
    fn value(&self, text: &str) -> Option<u32> {
        let is_it = |word: &str| text.len() >= 3 && word.starts_with(&text.to_ascii_lowercase());
        text.parse()
            .ok()
            .or_else(|| Some(self.least + self.words.split(' ').position(is_it)? as u32))
    }

    /// `text` with numbers for its names. What it does not know is left for the parser.
    fn in_numbers(&self, text: &str) -> Result<String, String> {
        let items = text.split(',').map(|item| self.item_in_numbers(item));
        Ok(items.collect::<Result<Vec<_>, _>>()?.join(","))
    }

    fn item_in_numbers(&self, item: &str) -> Result<String, String> {
        let Self { name, least, most, words } = *self;
        let (range, step) = item.split_at(item.find('/').unwrap_or(item.len()));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let is_valid = |value: &u32| (least..=most).contains(value);
        let (Some(first), Some(last)) =
            (self.value(first).filter(is_valid), self.value(last).filter(is_valid))
        else {
            return Ok(item.into());
        };
        let between = |first, last| {
            if first == last { format!("{first}") } else { format!("{first}-{last}") }
        };
        match (first, last) {
            _ if !range.contains('-') && step.is_empty() => Ok(first.to_string()),
            _ if !range.contains('-') => Err(format!(
                "its {name} has a step with no range, {item}; write {first}-{most}{step}"
            )),
            // Sunday is both 0 and 7.
            (1.., 0) if words == WEEKDAYS => Ok(format!("{first}-7{step}")),
            (7, ..7) if words == WEEKDAYS => Ok(format!("0-{last}{step}")),
            _ if first <= last => Ok(format!("{first}-{last}{step}")),
            _ => {
                let end = if words == WEEKDAYS { 6 } else { most };
                let (before, after) = (between(first, end), between(least, last));
                let rest = if step.is_empty() {
                    ""
                } else {
                    ", or list the values that the step is to give"
                };
                Err(format!(
                    "its {name} has a range that runs backwards, {item}; write {before},{after}{rest}"
                ))
            }
        }
    }
}
