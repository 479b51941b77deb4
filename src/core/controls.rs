//! Disabling a lease, and enabling it again.

use super::{Change, Disabled, Secs};

impl Change<'_> {
    /// Lets nobody new in, for `length` if there is one. It replaces any earlier order.
    pub fn disable(&mut self, length: Option<Secs>, reason: Option<String>) {
        let since = self.now.wall;
        let until = length.and_then(|length| since.checked_add(length.get()).ok());
        self.set_disabled(Some(Disabled { since, until, reason }));
    }

    /// Returns whether the lease was disabled.
    pub fn enable(&mut self) -> bool {
        self.set_disabled(None).is_some()
    }

    fn set_disabled(&mut self, disabled: Option<Disabled>) -> Option<Disabled> {
        self.reap();
        let before = std::mem::replace(&mut self.record.disabled, disabled);
        if let Some(Disabled { since, .. }) = before {
            let now = self.now.wall;
            self.account().add_break(since, now);
        }
        (self.effects.sync, self.has_news) = (true, true);
        self.call_next();
        before
    }
}
