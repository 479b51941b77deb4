//! What ends a sleep, when nobody writes to the store: a death, or a time.

use std::time::{Duration, Instant};

use crate::core::Wake;
use crate::os::{DeathWatch, Source};

/// How long a look that is not urgent may be put off, and how often to look at one who cannot be watched.
pub(crate) const SOON: Duration = Duration::from_millis(100);

/// The reasons to look at a lease again. A waiter, a sweep's worker and `watch` all sleep on these.
#[derive(Default)]
pub(crate) struct Wakeups {
    pub deaths: Vec<DeathWatch>,
    /// When to look, even if none of them dies.
    pub due: Option<Instant>,
}

impl Wakeups {
    pub fn after(delay: Duration) -> Self {
        Self { deaths: Vec::new(), due: Some(Instant::now() + delay) }
    }

    /// Brings the next look forward, unless it is sooner already.
    pub fn within(&mut self, delay: Duration) {
        self.add(Self::after(delay));
    }

    pub fn add(&mut self, other: Self) {
        self.deaths.extend(other.deaths);
        self.due = self.due.into_iter().chain(other.due).min();
    }

    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        self.deaths.iter().map(DeathWatch::source)
    }

    /// Takes in the deaths that have come, and any `message` from an inbox.
    pub fn listen(&mut self, mut message: Option<Wake>) {
        self.deaths.retain(|death| {
            let news = death.take();
            message = message.max(news);
            news.is_none()
        });
        match message {
            Some(Wake::Soon) => self.within(SOON),
            Some(Wake::Now | Wake::Evicted) => self.within(Duration::ZERO),
            None => {}
        }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }
}
