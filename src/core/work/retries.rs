//! When work that has failed is tried again.

use std::time::Duration;

use crate::core::time::Secs;

/// How often work is tried again, and the pause before the first retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retries {
    pub count: u32,
    pub delay: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self { count: 0, delay: Duration::from_secs(1) }
    }
}

impl Retries {
    /// The pause after this many tries have failed, or `None` if there is no other try. It doubles.
    pub fn pause_after(self, failures: u32) -> Option<Duration> {
        let doubled = self.delay.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
        (failures <= self.count).then(|| Secs::from(doubled).get())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_until_the_retries_are_used_up() {
        let retries = Retries { count: 3, delay: Duration::from_secs(5) };
        let pauses =
            [1, 2, 3, 4].map(|failures| retries.pause_after(failures).map(|it| it.as_secs()));
        assert_eq!(pauses, [Some(5), Some(10), Some(20), None]);
    }
}
