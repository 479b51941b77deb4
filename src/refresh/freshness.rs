//! Whether a value is due to be refreshed.

use std::time::{Duration, SystemTime};

/// How long before its expiry a value is refreshed, unless told otherwise.
pub(super) const DEFAULT_SKEW: Duration = Duration::from_secs(30);

/// What a test of usability says of a value. A test may also give `true` for
/// [`Fresh`](Self::Fresh) and `false` for [`Expired`](Self::Expired).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Freshness {
    /// It is used as it is.
    Fresh,
    /// It is refreshed, but still works, so it is used if that fails.
    Expiring,
    /// It is refreshed, and never used.
    Expired,
}

impl Freshness {
    /// The command's test, for a token that was issued to last for `lifetime`. It is expiring for
    /// its last 30 seconds, or for the second half of a shorter life than a minute.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    /// use tenure::Freshness;
    ///
    /// let expires_at = SystemTime::now() + Duration::from_secs(30);
    /// assert_eq!(Freshness::of(expires_at, Duration::from_secs(30)), Freshness::Fresh);
    /// assert_eq!(Freshness::of(expires_at, Duration::from_secs(3600)), Freshness::Expiring);
    /// ```
    pub fn of(expires_at: SystemTime, lifetime: Duration) -> Self {
        let left = expires_at.duration_since(SystemTime::now()).unwrap_or_default();
        Self::with(left, lifetime, DEFAULT_SKEW)
    }

    /// The skew is at most half the lifetime, or every caller would refresh a short-lived value.
    pub(super) fn with(left: Duration, lifetime: Duration, skew: Duration) -> Self {
        match left {
            Duration::ZERO => Self::Expired,
            _ if left > skew.min(lifetime / 2) => Self::Fresh,
            _ => Self::Expiring,
        }
    }
}

impl From<bool> for Freshness {
    fn from(is_usable: bool) -> Self {
        if is_usable { Self::Fresh } else { Self::Expired }
    }
}
