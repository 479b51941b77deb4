//! Which items of a cycle are free, which are in flight and at whom, and which have ended.
//!
//! Each worker keeps a board of its own, and brings it up to date from the journal in the
//! transaction in which it takes items. Items are known by their places in its list, and workers by
//! their fences.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub(crate) struct Board {
    /// Whether each item has ever been started or has ended.
    is_touched: Vec<bool>,
    /// Every item before this one has been touched.
    next: usize,
    in_flight: BTreeMap<usize, u64>,
    /// Items that were started, and are free again.
    returned: BTreeSet<usize>,
    /// Starts that have not ended, for the items that have any.
    strikes: BTreeMap<usize, u8>,
}

impl Board {
    /// How many times running an item may take its worker down before it counts as failed.
    pub const STRIKES: u8 = 3;

    pub fn new(items: usize) -> Self {
        Self { is_touched: vec![false; items], ..Self::default() }
    }

    /// The items that may be taken, in the order of the list.
    fn free(&self) -> impl Iterator<Item = usize> {
        let untouched = (self.next..self.is_touched.len()).filter(|item| !self.is_touched[*item]);
        let (mut untouched, mut returned) = (untouched.peekable(), self.returned.iter().peekable());
        std::iter::from_fn(move || {
            let comes_first = |item: &&usize| untouched.peek().is_none_or(|other| *item < other);
            returned.next_if(comes_first).copied().or_else(|| untouched.next())
        })
    }

    /// How often an item has been started in vain, counting the present start if it is in flight.
    pub fn strikes(&self, item: usize) -> u8 {
        self.strikes.get(&item).copied().unwrap_or(0)
    }

    pub fn has_free(&self) -> bool {
        self.free().next().is_some()
    }

    /// The next `count` free items. One that has been started in vain before runs with no other
    /// beside it, so that a second crash is not held against its neighbours.
    pub fn offer(&self, count: usize, is_idle: bool) -> Vec<usize> {
        let items: Vec<_> = self.free().take(count).collect();
        if is_idle || items.iter().all(|item| self.strikes(*item) == 0) {
            items
        } else {
            Vec::new()
        }
    }

    pub fn start(&mut self, item: usize, worker: u64) {
        self.touch(item);
        self.in_flight.insert(item, worker);
        self.strikes.insert(item, self.strikes(item).saturating_add(1));
    }

    /// Takes back the start of an item that was stopped through no fault of its own.
    pub fn excuse(&mut self, item: usize) {
        if self.in_flight.remove(&item).is_some() {
            self.strikes.insert(item, self.strikes(item).saturating_sub(1));
            self.returned.insert(item);
        }
    }

    /// Clears the strikes of an item that has run, and stays in flight until its output is written.
    pub fn acquit(&mut self, item: usize) {
        self.strikes.remove(&item);
    }

    pub fn end(&mut self, item: usize) {
        self.touch(item);
        self.in_flight.remove(&item);
        self.strikes.remove(&item);
    }

    /// Frees the items of every worker that is not among the lease's `holders`.
    pub fn reclaim(&mut self, holders: &[u64]) {
        self.in_flight.retain(|item, worker| {
            let is_held = holders.contains(worker);
            self.returned.extend((!is_held).then_some(*item));
            is_held
        });
    }

    fn touch(&mut self, item: usize) {
        self.is_touched[item] = true;
        self.returned.remove(&item);
        while self.is_touched.get(self.next) == Some(&true) {
            self.next += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Board;

    #[test]
    fn the_items_of_a_worker_that_has_gone_come_back_in_order_and_run_alone() {
        let mut board = Board::new(5);
        [(1, 7), (2, 8), (3, 7)].into_iter().for_each(|(item, worker)| board.start(item, worker));
        board.end(3);
        assert_eq!(board.offer(9, true), [0, 4]);
        board.reclaim(&[8]);
        assert_eq!(board.offer(9, true), [0, 1, 4]);
        assert_eq!((board.offer(1, false), board.offer(2, false)), (vec![0], vec![]));
        board.excuse(2);
        assert_eq!([1, 2].map(|item| board.strikes(item)), [1, 0]);
    }
}
