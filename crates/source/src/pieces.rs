//! The pieces that tile the span, and their frontier.

use std::collections::BTreeMap;
use std::ops::{Bound, Index, IndexMut};

use bytes::Bytes;
use slab::Slab;
use spanfeed_core::{Budget, Frontier, Progress, Span, Ts};

use crate::ids::PieceId;
use crate::piece::{Piece, State};

/// Every key of the span is in exactly one piece at all times, so the frontier never misses a range.
#[derive(Debug)]
pub(crate) struct Pieces {
    slab: Slab<Piece>,
    by_start: BTreeMap<Bytes, PieceId>,
    /// Those in [`State::Unlocated`].
    unlocated: BTreeMap<Bytes, PieceId>,
    parked: usize,
    frontier: Frontier,
    window_budget: Budget,
}

impl Pieces {
    pub fn new(progress: &Progress, window_budget: Budget) -> Self {
        let mut pieces = Self {
            slab: Slab::new(),
            by_start: BTreeMap::new(),
            unlocated: BTreeMap::new(),
            parked: 0,
            frontier: Frontier::default(),
            window_budget,
        };
        for (span, ts) in progress.ranges() {
            pieces.insert(Piece::new(span.clone(), *ts));
        }
        pieces
    }

    /// Without the parked ones.
    pub fn len(&self) -> usize {
        self.slab.len() - self.parked
    }

    /// For ids that may have outlived their piece.
    pub fn get(&self, id: PieceId) -> Option<&Piece> {
        self.slab.get(id)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PieceId, &mut Piece)> {
        self.slab.iter_mut()
    }

    pub fn resolved(&self) -> Ts {
        self.frontier.min().expect("there is always a piece")
    }

    /// One whose resolved ts is the lowest. It costs a walk over the pieces.
    pub fn slowest(&self) -> &Piece {
        let pieces = self.slab.iter().map(|(_, piece)| piece);
        pieces.min_by_key(|piece| piece.resolved).expect("there is always a piece")
    }

    #[inline]
    pub fn set_resolved(&mut self, id: PieceId, ts: Ts) {
        self.frontier.shift(std::mem::replace(&mut self.slab[id].resolved, ts), ts, 1);
    }

    /// Gives each piece the resolved ts that `resolve` returns. Most move from the same ts to the
    /// same ts, and the frontier hears of those together.
    pub fn resolve_each(
        &mut self,
        ids: &[PieceId],
        mut resolve: impl FnMut(PieceId, &mut Piece) -> Ts,
    ) {
        let mut step = (Ts::ZERO, Ts::ZERO);
        let mut count = 0;
        for &id in ids {
            let piece = &mut self.slab[id];
            let ts = resolve(id, piece);
            let next = (std::mem::replace(&mut piece.resolved, ts), ts);
            if next != step {
                self.frontier.shift(step.0, step.1, count);
                step = next;
                count = 0;
            }
            count += 1;
        }
        self.frontier.shift(step.0, step.1, count);
    }

    /// Returns the state that the piece was in.
    pub fn set_state(&mut self, id: PieceId, state: State) -> State {
        let piece = &mut self.slab[id];
        match (&piece.state, &state) {
            (_, State::Unlocated) => self.unlocated.insert(piece.span.start.clone(), id),
            (State::Unlocated, _) => self.unlocated.remove(&piece.span.start),
            _ => None,
        };
        std::mem::replace(&mut piece.state, state)
    }

    pub fn park(&mut self, id: PieceId) {
        self.set_state(id, State::Parked);
        self.set_resolved(id, Ts::MAX);
        self.parked += 1;
    }

    /// Makes the parked pieces that overlap `span` unlocated, to be subscribed from `ts`.
    pub fn wake(&mut self, span: &Span, ts: Ts) {
        let first = self.by_start.range::<Bytes, _>(..=&span.start).next_back();
        let from = first.map_or(&span.start, |(start, _)| start);
        let overlapping =
            self.by_start.range::<Bytes, _>(from..).take_while(|(start, _)| span.ends_after(start));
        let is_parked = |id: &PieceId| matches!(self.slab[*id].state, State::Parked);
        for id in Vec::from_iter(overlapping.map(|(_, &id)| id).filter(is_parked)) {
            let from = self.slab[id].from.max(ts);
            self.slab[id].from = from;
            self.set_state(id, State::Unlocated);
            self.set_resolved(id, from);
            self.parked -= 1;
        }
    }

    /// From the first unlocated key to the last.
    pub fn unlocated_span(&self) -> Option<Span> {
        let (start, _) = self.unlocated.first_key_value()?;
        let (_, &last) = self.unlocated.last_key_value()?;
        Some(Span { start: start.clone(), end: self.slab[last].span.end.clone() })
    }

    /// The first unlocated piece that overlaps `span`, cut so that it lies inside.
    pub fn cut_unlocated(&mut self, span: &Span) -> Option<PieceId> {
        let straddling = self.unlocated.range(..span.start.clone()).next_back();
        let inside = self.unlocated.range(span.start.clone()..).next();
        let overlaps = |id: &PieceId| self.slab[*id].span.intersect(span).is_some();
        let mut id = straddling.into_iter().chain(inside).map(|(_, &id)| id).find(overlaps)?;
        if self.slab[id].span.start < span.start {
            id = self.split(id, span.start.clone());
        }
        if let Some(end) = span.end.clone().filter(|end| self.slab[id].span.ends_after(end)) {
            self.split(id, end);
        }
        Some(id)
    }

    pub fn previous(&self, id: PieceId) -> Option<PieceId> {
        let before = (Bound::Unbounded, Bound::Excluded(&self.slab[id].span.start[..]));
        self.by_start.range::<[u8], _>(before).next_back().map(|(_, &id)| id)
    }

    pub fn next(&self, id: PieceId) -> Option<PieceId> {
        self.by_start.get(self.slab[id].span.end.as_ref()?).copied()
    }

    /// Makes two adjacent pieces, neither subscribed, one: `lower`, as far behind as the slower.
    pub fn join(&mut self, lower: PieceId, upper: PieceId) {
        let upper = self.slab.remove(upper);
        self.by_start.remove(&upper.span.start);
        self.unlocated.remove(&upper.span.start);
        self.frontier.remove(upper.resolved);
        self.set_resolved(lower, self.slab[lower].resolved.min(upper.resolved));
        let lower = &mut self.slab[lower];
        lower.span.end = upper.span.end;
        lower.from = lower.from.min(upper.from);
        lower.failures = lower.failures.max(upper.failures);
        lower.window.absorb(upper.window, &self.window_budget);
    }

    /// Which ranges have been copied, and how far each run of those has got; and the share of
    /// pieces that have. This walks every piece, so it is only for the length of a copy.
    pub fn copy_progress(&self) -> (Progress, f64) {
        let mut runs = Vec::<(Span, Ts)>::new();
        let mut copied = 0;
        for piece in self.by_start.values().map(|&id| &self.slab[id]) {
            copied += usize::from(piece.resolved > Ts::ZERO);
            match runs.last_mut() {
                Some((span, ts)) if (*ts == Ts::ZERO) == (piece.resolved == Ts::ZERO) => {
                    span.end = piece.span.end.clone();
                    *ts = piece.resolved.min(*ts);
                }
                _ => runs.push((piece.span.clone(), piece.resolved)),
            }
        }
        (
            Progress::from_ranges(runs).expect("pieces tile the span"),
            copied as f64 / self.len() as f64,
        )
    }

    /// The region bound that best halves the recent rows, or failing those the regions.
    pub fn middle(&self, can_cut: impl Fn(&[u8]) -> bool) -> Option<Bytes> {
        let weight = |piece: &Piece| {
            if matches!(piece.state, State::Parked) { 0 } else { u64::from(piece.load) + 1 }
        };
        let total: u64 = self.slab.iter().map(|(_, piece)| weight(piece)).sum();
        let mut below = 0;
        let mut best = None;
        for (start, &id) in &self.by_start {
            let unevenness = total.abs_diff(2 * below);
            if (1..total).contains(&below)
                && best.is_none_or(|(least, _)| unevenness < least)
                && can_cut(start)
            {
                best = Some((unevenness, start));
            }
            below += weight(&self.slab[id]);
        }
        best.map(|(_, start)| start.clone())
    }

    /// Cuts an unlocated piece, and returns the part from `at` on.
    fn split(&mut self, id: PieceId, at: Bytes) -> PieceId {
        let lower = &mut self.slab[id];
        let span = Span { start: at.clone(), end: lower.span.end.replace(at) };
        let window = lower.window.split_off(&span.start, &self.window_budget);
        let upper = Piece { span, window, state: State::Unlocated, ..*lower };
        self.insert(upper)
    }

    fn insert(&mut self, piece: Piece) -> PieceId {
        let start = piece.span.start.clone();
        self.frontier.add(piece.resolved);
        let id = self.slab.insert(piece);
        self.by_start.insert(start.clone(), id);
        self.unlocated.insert(start, id);
        id
    }
}

impl Index<PieceId> for Pieces {
    type Output = Piece;

    fn index(&self, id: PieceId) -> &Piece {
        &self.slab[id]
    }
}

impl IndexMut<PieceId> for Pieces {
    fn index_mut(&mut self, id: PieceId) -> &mut Piece {
        &mut self.slab[id]
    }
}
