//! The raw scans whose rows are still in the sorter.
//!
//! A scan's row stands for older versions of its key too, so the checkpoint stays at the scan's
//! start until that row is out.

use spanfeed_core::Ts;

#[derive(Default)]
pub(crate) struct RawScans {
    /// The start and the newest row of each.
    scans: Vec<(Ts, Ts)>,
    /// How many of them a barrier has told the sink of.
    announced: usize,
}

impl RawScans {
    pub fn add(&mut self, from: Ts, newest: Ts) {
        if newest > from {
            self.scans.push((from, newest));
        }
    }

    /// Notes that the rows up to `ts` go out. Returns the scans that have ended since the last call.
    pub fn release(&mut self, ts: Ts) -> Vec<(Ts, Ts)> {
        let new = self.scans[self.announced..].to_vec();
        self.scans.retain(|(_, newest)| *newest > ts);
        self.announced = self.scans.len();
        new
    }

    /// What a barrier at `through` proves.
    pub fn checkpoint(&self, through: Ts) -> Ts {
        self.scans.iter().map(|(from, _)| *from).fold(through, Ts::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_is_announced_once_and_holds_the_checkpoint_until_its_newest_row_is_out() {
        let mut scans = RawScans::default();
        scans.add(Ts(10), Ts(30));
        scans.add(Ts(5), Ts::ZERO);
        assert_eq!(scans.release(Ts(20)), [(Ts(10), Ts(30))]);
        assert_eq!(scans.checkpoint(Ts(20)), Ts(10));
        assert_eq!(scans.release(Ts(30)), []);
        assert_eq!(scans.checkpoint(Ts(30)), Ts(30));
    }
}
