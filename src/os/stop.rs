//! Stopping a tree of processes: TERM, a grace period, then KILL until none is left. A job's own
//! supervisor, a contender and a watchdog all do it with [`Stop`].

use std::time::{Duration, Instant};

use crate::core::Process;

/// The bounds of the pause between looks at a tree. Most ends are heard of before it is over.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long KILL takes to end any process that it can.
const KILL_TIME: Duration = Duration::from_secs(1);

/// The processes of a job, or of one of its commands.
pub(crate) trait Tree {
    /// Looks for them.
    fn survey(&mut self) -> Left;
    /// Sends `order` to those that the last survey found, and returns whether any got it.
    fn send(&mut self, order: Order) -> bool;
}

/// What is left of a [`Tree`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Left {
    Nothing,
    Some,
    /// Nothing was seen, but something may be hidden.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Asks them to end, and resumes any that are suspended so that they can.
    Terminate,
    Resume,
    Kill,
}

/// The processes that keep a job's lease after its supervisor's death.
pub(crate) enum Remains {
    Seen(Vec<Process>),
    /// None can be seen. These, if any, are the caller's own and do not let themselves be examined.
    Suspected(Vec<Process>),
}

/// A stop in progress.
pub(crate) struct Stop {
    /// What is sent at the first look.
    opening: Option<Order>,
    kill_at: Instant,
    pause: Duration,
}

/// What one look at a tree came to.
pub(crate) struct Step {
    pub left: Left,
    /// An order that reached some process.
    pub sent: Option<Order>,
    /// When to call again, if anything is left.
    pub next: Option<Instant>,
}

impl Stop {
    /// Many programs abandon their clean-up at a second TERM, so a tree that `has_had_term` from
    /// someone else gets none.
    pub fn new(grace: Duration, has_had_term: bool) -> Self {
        let opening = Some(if has_had_term { Order::Resume } else { Order::Terminate });
        Self { opening, kill_at: Instant::now() + grace, pause: SHORTEST_PAUSE }
    }

    /// Leaves at most `grace` until the KILL.
    pub fn hurry(&mut self, grace: Duration) {
        self.kill_at = self.kill_at.min(Instant::now() + grace);
    }

    /// Whether what is left has outlived KILL.
    pub fn has_failed(&self) -> bool {
        Instant::now() > self.kill_at + KILL_TIME
    }

    /// Looks at the tree, and sends it what is due.
    pub fn advance(&mut self, tree: &mut impl Tree) -> Step {
        let (left, opening, now) = (tree.survey(), self.opening.take(), Instant::now());
        if left == Left::Nothing {
            return Step { left, sent: None, next: None };
        }
        let order = opening.or((now >= self.kill_at).then_some(Order::Kill));
        let next = match order {
            // Soon at first, and ever less often for a process that KILL does not end.
            Some(Order::Kill) => now + (now - self.kill_at).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            _ => self.kill_at.min(now + self.pause),
        };
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Step { left, sent: order.filter(|order| tree.send(*order)), next: Some(next) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tree that ends at its first KILL.
    #[derive(Default)]
    struct Stubborn(Vec<Order>);

    impl Tree for Stubborn {
        fn survey(&mut self) -> Left {
            if self.0.contains(&Order::Kill) { Left::Nothing } else { Left::Some }
        }

        fn send(&mut self, order: Order) -> bool {
            self.0.push(order);
            true
        }
    }

    #[test]
    fn a_tree_gets_one_term_at_most_and_kill_only_after_the_grace() {
        for (has_had_term, first) in [(false, Order::Terminate), (true, Order::Resume)] {
            let mut tree = Stubborn::default();
            let mut stop = Stop::new(Duration::from_secs(3600), has_had_term);
            let sent = [(); 3].map(|()| stop.advance(&mut tree).sent);
            assert_eq!(sent, [Some(first), None, None]);
            stop.hurry(Duration::ZERO);
            assert_eq!(stop.advance(&mut tree).sent, Some(Order::Kill));
            assert_eq!(stop.advance(&mut tree).next, None);
        }
    }
}
