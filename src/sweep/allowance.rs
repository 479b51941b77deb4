//! How many items may fail in a cycle that still counts as done.

use std::str::FromStr;

use crate::error::Error;

/// How many of a list's items may fail before its cycle does. The default is 10%.
///
/// A list in which every item failed is a failed cycle, unless 100% is allowed.
///
/// ```
/// use tenure::AllowedFailures;
///
/// assert_eq!("3".parse::<AllowedFailures>()?, AllowedFailures::Count(3));
/// assert_eq!("0.5%".parse::<AllowedFailures>()?, AllowedFailures::Percent(0.5));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum AllowedFailures {
    /// This many items.
    Count(u64),
    /// This share of the list, from 0 to 100, rounded up to whole items.
    Percent(f64),
}

impl Default for AllowedFailures {
    fn default() -> Self {
        Self::Percent(10.0)
    }
}

impl AllowedFailures {
    /// The most items that may fail in a list of `total`.
    pub(super) fn of(self, total: u64) -> u64 {
        let allowed = match self {
            Self::Count(count) => count,
            Self::Percent(100.0..) => return total,
            Self::Percent(percent) => {
                // In whole numbers, because floating point would round 1.1% of 1,000 up to 12.
                let billionths = (percent * 1e7).round() as u64;
                billionths.saturating_mul(total).div_ceil(1_000_000_000)
            }
        };
        allowed.min(total.saturating_sub(1))
    }
}

impl FromStr for AllowedFailures {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let allowed = match text.trim().strip_suffix('%') {
            Some(number) => {
                let percent = number.trim_end().parse().ok();
                percent.filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent)
            }
            None => text.trim().parse().ok().map(Self::Count),
        };
        allowed.ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not a number of items or a percentage from 0% to 100%"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::AllowedFailures;

    #[test]
    fn an_allowance_rounds_up_and_reaches_every_item_only_at_100_percent() {
        for (text, total, allowed) in [
            ("10%", 0, 0),
            ("10%", 1, 0),
            ("10%", 2, 1),
            ("10%", 10, 1),
            ("10%", 11, 2),
            ("7%", 100, 7),
            ("1.1%", 1000, 11),
            ("0%", 1000, 0),
            ("99.9%", 5, 4),
            ("100%", 5, 5),
            ("0", 5, 0),
            ("3", 5, 3),
            ("9", 5, 4),
        ] {
            assert_eq!(text.parse::<AllowedFailures>().unwrap().of(total), allowed, "{text}");
        }
    }

    #[test]
    fn what_is_no_count_or_percentage_is_refused() {
        for text in ["", "%", "-1", "1.5", "-1%", "101%", "NaN%", "inf%", "ten", "1%%"] {
            assert!(text.parse::<AllowedFailures>().is_err(), "{text}");
        }
    }
}
