//! What DDL means for the barriers of one pass: where they must fall, and how far they may go. No I/O.

use std::collections::{BTreeSet, VecDeque};

use spanfeed_core::{Span, Ts};
use spanfeed_tidb::keys;

pub(crate) struct DdlSchedule {
    span: Span,
    is_leader: bool,
    /// Where barriers must fall for DDL.
    pauses: VecDeque<Ts>,
    /// The tables that must lie in one span.
    indivisible: BTreeSet<i64>,
    /// The span shares such a table from here on, and waits to be merged with its neighbour.
    torn_at: Option<Ts>,
    /// It goes no further, since only a feed's only span can copy a table.
    stop_ts: Ts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NextBarrier {
    pub through: Ts,
    /// A DDL is next.
    pub is_pause: bool,
}

/// Whether the span is the one that sends the feed's DDL.
pub(crate) fn is_leader(span: &Span) -> bool {
    span.contains(&keys::ddl().start)
}

impl DdlSchedule {
    pub fn new(span: Span) -> Self {
        Self {
            is_leader: is_leader(&span),
            span,
            pauses: VecDeque::new(),
            indivisible: BTreeSet::new(),
            torn_at: None,
            stop_ts: Ts::MAX,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.is_leader
    }

    /// Whether any row of the table lies in the span.
    pub fn covers(&self, table_id: i64) -> bool {
        keys::records(table_id).intersect(&self.span).is_some()
    }

    /// DDL must be added in ts order, and before the source has resolved it.
    pub fn add_ddl(&mut self, ts: Ts) {
        let pause_ts = if self.is_leader { ts.previous() } else { ts };
        self.pauses.push_back(pause_ts);
    }

    /// Follow the changes of each ts with [`DdlSchedule::check_bounds`].
    pub fn set_divisible(&mut self, table_id: i64, is_divisible: bool) {
        if is_divisible {
            self.indivisible.remove(&table_id);
        } else {
            self.indivisible.insert(table_id);
        }
    }

    /// Stops barriers at `ts` if the span now shares a table that must lie in one span. The first
    /// time, it returns whether the span's start, and its end, lie inside one.
    pub fn check_bounds(&mut self, ts: Ts) -> Option<[bool; 2]> {
        let is_start_torn = !self.can_cut(&self.span.start);
        let is_end_torn = self.span.end.as_ref().is_some_and(|end| !self.can_cut(end));
        if self.torn_at.is_some() || !(is_start_torn || is_end_torn) {
            return None;
        }
        self.torn_at = Some(ts);
        Some([is_start_torn, is_end_torn])
    }

    pub fn stop_at(&mut self, ts: Ts) {
        self.stop_ts = self.stop_ts.min(ts);
    }

    /// How far the next barrier may go when the source is at `resolved`.
    pub fn next_barrier(&self, resolved: Ts, target_ts: Ts, others_ts: Ts) -> NextBarrier {
        // The leader's last barrier carries the feed's last watermark.
        let waits_for_others = self.is_leader && others_ts < target_ts;
        let end = if waits_for_others { target_ts.previous() } else { target_ts };
        let through = resolved.min(end).min(self.stop_ts).min(self.torn_at.unwrap_or(Ts::MAX));
        match self.pauses.front() {
            Some(&pause_ts) if pause_ts <= through => {
                NextBarrier { through: pause_ts, is_pause: true }
            }
            _ => NextBarrier { through, is_pause: false },
        }
    }

    /// The pause that [`DdlSchedule::next_barrier`] gave has been sent.
    pub fn mark_paused(&mut self) {
        self.pauses.pop_front();
    }

    /// Whether a span may begin at `key`.
    pub fn can_cut(&self, key: &[u8]) -> bool {
        match keys::table_id(key) {
            Some(id) if self.indivisible.contains(&id) => {
                let rows = keys::records(id);
                !rows.contains(key) || key == rows.start
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_sim::tidb::record_key;

    use super::*;

    /// From the middle of table 7 on.
    fn second_span() -> Span {
        Span { start: record_key(7, 100).into(), ..keys::all() }
    }

    /// The barriers up to `resolved`, with pauses marked by `!`. The target is at 90.
    fn barriers(schedule: &mut DdlSchedule, resolved: u64, others_ts: u64) -> String {
        let mut text = String::new();
        loop {
            let next = schedule.next_barrier(Ts(resolved), Ts(90), Ts(others_ts));
            if !next.is_pause {
                return format!("{text}{}", next.through.0);
            }
            text += &format!("{}! ", next.through.0);
            schedule.mark_paused();
        }
    }

    #[test]
    fn the_leader_pauses_just_before_each_ddl_and_the_others_at_it() {
        for (span, resolved, expected) in [
            (keys::all(), 18, "18"),
            (keys::all(), 19, "19! 19"),
            (keys::all(), 50, "19! 20! 50"),
            (second_span(), 19, "19"),
            (second_span(), 50, "20! 21! 50"),
        ] {
            let mut schedule = DdlSchedule::new(span);
            schedule.add_ddl(Ts(20));
            schedule.add_ddl(Ts(21));
            assert_eq!(barriers(&mut schedule, resolved, 0), expected);
        }
    }

    #[test]
    fn the_leader_reaches_the_target_last() {
        for (span, others_ts, expected) in
            [(keys::all(), 89, "89"), (keys::all(), 90, "90"), (second_span(), 0, "90")]
        {
            assert_eq!(barriers(&mut DdlSchedule::new(span), 99, others_ts), expected);
        }
    }

    #[test]
    fn a_span_stops_where_a_table_that_it_shares_becomes_indivisible() {
        let mut schedule = DdlSchedule::new(second_span());
        schedule.set_divisible(8, false);
        assert_eq!(schedule.check_bounds(Ts(20)), None);
        schedule.set_divisible(7, false);
        assert_eq!(schedule.check_bounds(Ts(30)), Some([true, false]));
        assert_eq!(schedule.check_bounds(Ts(40)), None);
        assert_eq!(barriers(&mut schedule, 50, 0), "30");
    }

    #[test]
    fn an_indivisible_table_can_be_cut_off_but_not_in_two() {
        let mut schedule = DdlSchedule::new(keys::all());
        schedule.set_divisible(7, false);
        assert!(schedule.can_cut(&keys::records(7).start));
        assert!(schedule.can_cut(&record_key(8, 1)));
        assert!(!schedule.can_cut(&record_key(7, 1)));
        schedule.set_divisible(7, true);
        assert!(schedule.can_cut(&record_key(7, 1)));
    }
}
