//! The lowest of many timestamps.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::Ts;

/// The minimum over the resolved timestamps of any number of ranges.
///
/// Stores resolve regions in large groups, so a million regions hold only a few distinct values.
/// Counting the holders of each value makes a step, and the minimum, cost next to nothing.
#[derive(Debug, Default)]
pub struct Frontier {
    holders: BTreeMap<Ts, usize>,
}

impl Frontier {
    pub fn add(&mut self, ts: Ts) {
        *self.holders.entry(ts).or_default() += 1;
    }

    pub fn remove(&mut self, ts: Ts) {
        self.remove_many(ts, 1);
    }

    /// Moves so many holders.
    pub fn shift(&mut self, from: Ts, to: Ts, count: usize) {
        if from != to {
            self.remove_many(from, count);
            *self.holders.entry(to).or_default() += count;
        }
    }

    pub fn min(&self) -> Option<Ts> {
        self.holders.keys().next().copied()
    }

    fn remove_many(&mut self, ts: Ts, count: usize) {
        let Entry::Occupied(mut holders) = self.holders.entry(ts) else {
            panic!("{ts} was never added to the frontier");
        };
        *holders.get_mut() -= count;
        if *holders.get() == 0 {
            holders.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_a_million_holders_decides_and_costs_one_entry() {
        let mut frontier = Frontier::default();
        (0..1_000_000).for_each(|_| frontier.add(Ts(10)));
        frontier.shift(Ts(10), Ts(30), 999_999);
        assert_eq!((frontier.min(), frontier.holders.len()), (Some(Ts(10)), 2));
        frontier.shift(Ts(10), Ts(20), 1);
        assert_eq!(frontier.min(), Some(Ts(20)));
    }
}
