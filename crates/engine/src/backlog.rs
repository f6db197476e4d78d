//! Where to cut a backlog of tables that does not fit on disk.
//!
//! It is cut by time and not by key. A subrange would separate rows from the DDL between them, and
//! rows that share a unique value from one another.

use spanfeed_core::Ts;

/// The lowest and the highest commit ts that a pass has given its sorter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    oldest: Ts,
    newest: Ts,
}

impl Backlog {
    pub const EMPTY: Self = Self { oldest: Ts::MAX, newest: Ts::ZERO };

    pub fn add(&mut self, ts: Ts) {
        self.oldest = self.oldest.min(ts);
        self.newest = self.newest.max(ts);
    }

    /// The end of the older half of what lies above `checkpoint`. `None` if it all has one ts.
    pub fn middle(self, checkpoint: Ts) -> Option<Ts> {
        let oldest = self.oldest.0.max(checkpoint.0.saturating_add(1));
        (oldest < self.newest.0).then(|| Ts(oldest.midpoint(self.newest.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_lies_above_the_checkpoint_and_leaves_the_newest_out() {
        for (commits, checkpoint, middle) in [
            (&[30, 20, 40][..], 5, Some(30)),
            (&[30, 20, 40], 29, Some(35)),
            (&[20, 21], 19, Some(20)),
            (&[20, 21], 20, None),
            (&[20, 20], 5, None),
            (&[], 5, None),
        ] {
            let mut backlog = Backlog::EMPTY;
            commits.iter().for_each(|&ts| backlog.add(Ts(ts)));
            assert_eq!(backlog.middle(Ts(checkpoint)), middle.map(Ts), "{commits:?}");
        }
    }
}
