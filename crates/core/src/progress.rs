//! How far each part of a span has got.

use std::fmt;

use crate::{Span, Ts};

/// A timestamp for every key of a span, as adjacent ranges in key order.
///
/// Most of the time there is one range. There are more during a copy, where [`Ts::ZERO`] marks
/// what is not copied yet, and while a large backlog goes a subrange at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    ranges: Vec<(Span, Ts)>,
}

impl Progress {
    pub fn new(span: Span, ts: Ts) -> Self {
        Self { ranges: vec![(span, ts)] }
    }

    /// `None` unless there is a range, none is empty, and each starts where the last one ended.
    pub fn from_ranges(ranges: impl IntoIterator<Item = (Span, Ts)>) -> Option<Self> {
        let mut joined: Vec<(Span, Ts)> = Vec::new();
        for (span, ts) in ranges {
            match joined.last_mut() {
                _ if span.is_empty() => return None,
                Some((last, _)) if last.end.as_ref() != Some(&span.start) => return None,
                Some((last, last_ts)) if *last_ts == ts => last.end = span.end,
                _ => joined.push((span, ts)),
            }
        }
        (!joined.is_empty()).then_some(Self { ranges: joined })
    }

    pub fn ranges(&self) -> &[(Span, Ts)] {
        &self.ranges
    }

    pub fn span(&self) -> Span {
        let end = self.ranges[self.ranges.len() - 1].0.end.clone();
        Span { start: self.ranges[0].0.start.clone(), end }
    }

    /// The timestamp that every key has reached.
    pub fn min(&self) -> Ts {
        self.ranges.iter().map(|(_, ts)| *ts).min().expect("there is always a range")
    }

    /// The timestamp of `key`, if it lies in the span.
    pub fn at(&self, key: &[u8]) -> Option<Ts> {
        let index = self.ranges.partition_point(|(span, _)| !span.ends_after(key));
        self.ranges.get(index).filter(|(span, _)| span.contains(key)).map(|(_, ts)| *ts)
    }

    /// The part inside `span`, if any.
    pub fn clip(&self, span: &Span) -> Option<Self> {
        let clipped = |(range, ts): &(Span, Ts)| Some((range.intersect(span)?, *ts));
        Self::from_ranges(self.ranges.iter().filter_map(clipped))
    }

    #[must_use]
    pub fn map(&self, change: impl Fn(Ts) -> Ts) -> Self {
        Self::from_ranges(self.ranges.iter().map(|(span, ts)| (span.clone(), change(*ts))))
            .expect("the ranges are unchanged")
    }

    /// Sets each key that `other` covers to `combine(ours, theirs)`.
    pub fn merge(&mut self, other: &Self, combine: impl Fn(Ts, Ts) -> Ts) {
        let covered = other.span();
        let mut merged = Vec::new();
        for (span, ts) in &self.ranges {
            merged.extend(span.before(&covered).map(|rest| (rest, *ts)));
            let first = other.ranges.partition_point(|(theirs, _)| !theirs.ends_after(&span.start));
            merged.extend(other.ranges[first..].iter().map_while(|(theirs, their_ts)| {
                Some((span.intersect(theirs)?, combine(*ts, *their_ts)))
            }));
            merged.extend(span.after(&covered).map(|rest| (rest, *ts)));
        }
        *self = Self::from_ranges(merged).expect("the pieces tile the same span");
    }

    /// Raises the keys of `span` to at least `ts`.
    pub fn forward(&mut self, span: &Span, ts: Ts) {
        self.merge(&Self::new(span.clone(), ts), Ts::max);
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self.ranges.iter().map(|(span, ts)| format!("{span}@{ts}")).collect();
        f.write_str(&ranges.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_split_as_they_advance_and_join_when_level() {
        let mut progress = Progress::new(Span::new("a", ""), Ts(10));
        progress.forward(&Span::new("f", "m"), Ts(30));
        assert_eq!(progress.to_string(), "a..f@10 f..m@30 m..@10");
        progress.forward(&Span::new("", "h"), Ts(20));
        assert_eq!(progress.to_string(), "a..f@20 f..m@30 m..@10");
        assert_eq!(progress.min(), Ts(10));
        assert_eq!([b"0", b"f", b"m"].map(|k| progress.at(k)), [None, Some(Ts(30)), Some(Ts(10))]);
        assert_eq!(progress.clip(&Span::new("g", "n")).unwrap().to_string(), "g..m@30 m..n@10");
        progress.forward(&Span::all(), Ts(30));
        assert_eq!(progress.to_string(), "a..@30");
    }

    #[test]
    fn ranges_that_do_not_tile_are_refused() {
        let range = |start, end| (Span::new(start, end), Ts(1));
        assert_eq!(Progress::from_ranges([]), None);
        assert_eq!(Progress::from_ranges([range("a", "b"), range("c", "d")]), None);
        assert_eq!(Progress::from_ranges([range("a", ""), range("c", "d")]), None);
        assert_eq!(Progress::from_ranges([range("b", "a")]), None);
    }
}
