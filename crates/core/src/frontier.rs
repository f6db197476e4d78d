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
        let Entry::Occupied(mut holders) = self.holders.entry(ts) else {
            panic!("{ts} was never added to the frontier");
        };
        *holders.get_mut() -= 1;
        if *holders.get() == 0 {
            holders.remove();
        }
    }

    /// Moves one holder.
    pub fn replace(&mut self, holder: &mut Ts, ts: Ts) {
        if *holder != ts {
            self.remove(std::mem::replace(holder, ts));
            self.add(ts);
        }
    }

    pub fn min(&self) -> Option<Ts> {
        self.holders.keys().next().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_of_a_million_holders_decides_and_costs_one_entry() {
        let mut frontier = Frontier::default();
        let mut holders = vec![Ts(10); 1_000_000];
        holders.iter().for_each(|&ts| frontier.add(ts));
        holders[1..].iter_mut().for_each(|holder| frontier.replace(holder, Ts(30)));
        assert_eq!((frontier.min(), frontier.holders.len()), (Some(Ts(10)), 2));
        frontier.replace(&mut holders[0], Ts(20));
        assert_eq!(frontier.min(), Some(Ts(20)));
    }
}
