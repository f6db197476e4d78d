//! The moments that a raw log cannot reproduce.

use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;

/// Open intervals, in order and apart. A scan gave only the newest version of each key, so inside
/// its interval the log may lack a value that the source had. Every other ts is a consistent point.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Gaps(Vec<(Ts, Ts)>);

impl Gaps {
    pub fn all(&self) -> &[(Ts, Ts)] {
        &self.0
    }

    pub fn add(&mut self, gaps: impl IntoIterator<Item = (Ts, Ts)>) {
        self.0.extend(gaps.into_iter().filter(|(start, end)| start < end));
        self.0.sort_unstable();
        self.0.dedup_by(|(start, end), (_, earlier_end)| {
            let overlaps = start < earlier_end;
            if overlaps {
                *earlier_end = (*end).max(*earlier_end);
            }
            overlaps
        });
    }

    /// The newest consistent point that is no later than `ts`.
    pub fn cut_at(&self, ts: Ts) -> Ts {
        self.0.iter().find(|&&(start, end)| start < ts && ts < end).map_or(ts, |gap| gap.0)
    }

    /// Takes out those that end by `ts`.
    pub fn split_through(&mut self, ts: Ts) -> Self {
        Self(self.0.extract_if(.., |(_, end)| *end <= ts).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_scans_join_and_a_shared_end_stays_a_cut() {
        let mut gaps = Gaps::default();
        gaps.add([(30, 40), (10, 20), (15, 30), (7, 7), (12, 14)].map(|(a, b)| (Ts(a), Ts(b))));
        assert_eq!(gaps.all(), [(Ts(10), Ts(30)), (Ts(30), Ts(40))]);
        let cuts = [9, 10, 11, 29, 30, 39, 40].map(|ts| gaps.cut_at(Ts(ts)).0);
        assert_eq!(cuts, [9, 10, 10, 10, 30, 30, 40]);
    }
}
