//! The decision that every claim goes through.

use std::time::Duration;

/// What a caller should do about one holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Take the lease.
    Claim,
    /// Carry on: the lease is already the caller's.
    Proceed,
    /// Leave the lease alone.
    Defer,
}

/// The row of the decision table that matched. See [`decide`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Row 1: the caller has no id.
    Anonymous,
    /// Row 2: there is no holder.
    Vacant,
    /// Row 3: the caller is the holder.
    Mine,
    /// Row 4: the holder's timestamp is missing, zero or negative.
    Undated,
    /// Row 5: the holder's timestamp is in the future.
    Postdated,
    /// Row 6: the holder has gone strictly longer than its TTL.
    Expired,
    /// Row 7: the holder is within its TTL, or has none.
    Held,
}

impl Decision {
    /// What the row tells the caller to do.
    pub fn action(self) -> Action {
        match self {
            Self::Vacant | Self::Expired => Action::Claim,
            Self::Mine => Action::Proceed,
            Self::Anonymous | Self::Undated | Self::Postdated | Self::Held => Action::Defer,
        }
    }
}

/// Decides whether `me` may take a lease from `holder`. The first row of [`Decision`] that matches
/// wins.
///
/// `stamp` (when the holder last renewed) and `now` are microseconds on one clock. Ids are trimmed,
/// and a blank holder is no holder. Rows 4 and 5 would block for ever, so the first contender to meet
/// such a timestamp resets it, and it expires one TTL later.
///
/// ```
/// use std::time::Duration;
/// use tenure::{Action, decide};
///
/// let ttl = Some(Duration::from_micros(10));
/// assert_eq!(decide("b", Some("a"), Some(100), 110, ttl).action(), Action::Defer);
/// assert_eq!(decide("b", Some("a"), Some(100), 111, ttl).action(), Action::Claim);
/// ```
pub fn decide(
    me: &str,
    holder: Option<&str>,
    stamp: Option<i64>,
    now: i64,
    ttl: Option<Duration>,
) -> Decision {
    let (me, holder) = (me.trim(), holder.map_or("", str::trim));
    match stamp {
        _ if me.is_empty() => Decision::Anonymous,
        _ if holder.is_empty() => Decision::Vacant,
        _ if holder == me => Decision::Mine,
        None | Some(..=0) => Decision::Undated,
        Some(stamp) if stamp > now => Decision::Postdated,
        Some(stamp) if ttl.is_some_and(|ttl| Duration::from_micros(now.abs_diff(stamp)) > ttl) => {
            Decision::Expired
        }
        Some(_) => Decision::Held,
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::Decision::*;
    use super::*;

    #[test]
    fn every_row_and_its_edges() {
        let ttl = Some(Duration::from_micros(10));
        let rows = [
            ("", None, None, ttl, Anonymous, Defer),
            (" \t", Some(" \t"), Some(1), ttl, Anonymous, Defer),
            ("me", None, None, ttl, Vacant, Claim),
            ("me", Some("  "), Some(100), ttl, Vacant, Claim),
            ("me", Some("me"), Some(1), ttl, Mine, Proceed),
            (" me\n", Some("me "), None, ttl, Mine, Proceed),
            ("me", Some("Me"), None, ttl, Undated, Defer),
            ("me", Some("you"), Some(0), ttl, Undated, Defer),
            ("me", Some("you"), Some(-1), ttl, Undated, Defer),
            ("me", Some("you"), Some(i64::MIN), ttl, Undated, Defer),
            ("me", Some("you"), Some(101), ttl, Postdated, Defer),
            ("me", Some("you"), Some(i64::MAX), ttl, Postdated, Defer),
            ("me", Some("you"), Some(89), ttl, Expired, Claim),
            ("me", Some("you"), Some(1), ttl, Expired, Claim),
            ("me", Some("you"), Some(99), Some(Duration::ZERO), Expired, Claim),
            ("me", Some("you"), Some(90), ttl, Held, Defer),
            ("me", Some("you"), Some(100), Some(Duration::ZERO), Held, Defer),
            ("me", Some("you"), Some(1), None, Held, Defer),
            ("me", Some("you"), Some(1), Some(Duration::MAX), Held, Defer),
        ];
        for (me, holder, stamp, ttl, row, action) in rows {
            let decision = decide(me, holder, stamp, 100, ttl);
            assert_eq!((decision, decision.action()), (row, action), "{me:?} {holder:?} {stamp:?}");
        }
    }
}
