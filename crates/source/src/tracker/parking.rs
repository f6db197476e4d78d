//! A span of which only some keys are wanted. Regions that hold none of them are not subscribed to.

use bytes::Bytes;
use spanfeed_core::{Span, Ts};

use super::state::{Tracker, Wanted};

impl Tracker {
    /// See [`crate::Source::want`].
    pub fn want(&mut self, spans: impl IntoIterator<Item = Span>, ts: Ts) {
        let wanted = self.wanted.as_mut().expect("the source was made to be told what is wanted");
        wanted.through = wanted.through.max(ts);
        for span in spans {
            self.pieces.wake(&span, ts);
            wanted.ending.remove(&span.start);
            wanted.ranges.insert(span.start, span.end);
        }
    }

    /// See [`crate::Source::unwant`].
    pub fn unwant(&mut self, span: Span, ts: Ts) {
        let resolved = self.resolved();
        let Some(Wanted { ranges, ending, .. }) = &mut self.wanted else { return };
        // Until its last change is in, a range's regions must be found again wherever they move.
        // Looking only when the map is full keeps the cost of each call constant.
        if ending.len() == ending.capacity() {
            for (start, _) in ending.extract_if(|_, end| *end <= resolved) {
                ranges.remove(&start);
            }
            ending.reserve(ending.len());
        }
        ending.insert(span.start, ts);
    }

    pub fn resolved(&self) -> Ts {
        self.pieces.resolved().min(self.wanted.as_ref().map_or(Ts::MAX, |wanted| wanted.through))
    }

    /// Parks the unlocated pieces of a region that is not wanted, and says whether it is one.
    pub(super) fn park_unwanted(&mut self, region: &Span) -> bool {
        let Some(Wanted { ranges, through, .. }) = &self.wanted else { return false };
        let last = match &region.end {
            Some(end) => ranges.range::<Bytes, _>(..end).next_back(),
            None => ranges.last_key_value(),
        };
        if last.is_some_and(|(_, end)| end.as_ref().is_none_or(|end| *end > region.start)) {
            // One piece for the whole region: a stream holds a region only once.
            self.pieces.wake(region, *through);
            return false;
        }
        while let Some(id) = self.pieces.cut_unlocated(region) {
            self.pieces.park(id);
        }
        true
    }
}
