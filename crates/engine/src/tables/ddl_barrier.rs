//! Keeps rows and DDL in order across spans, and across restarts. No I/O.
//!
//! For a DDL at F, the leader pauses at F − 1 until its own checkpoint is stored and every other
//! span's is at F. The others pause at F until the leader's is at F too. So no row overtakes a DDL,
//! and none from before F is sent again after it.

use spanfeed_core::Ts;

use crate::progress::{PassProgress, PeerProgress};

pub(super) struct DdlBarrier {
    is_leader: bool,
    /// How many passes have had their last input. The next input belongs to the pass after them.
    passes_seen: u64,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The next input is the first of its pass.
    Starting,
    Open,
    PausedAt(Ts),
}

/// An input, as far as it matters here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    /// A barrier just before a DDL.
    Pause(Ts),
    /// The barrier that ends a pass.
    Last,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Forward,
    /// Ask again once the stored checkpoints or the passes have changed.
    Wait,
    /// Its pass has ended in a pause. The next pass, or a restart, sends it again.
    Discard,
}

impl DdlBarrier {
    pub fn new(is_leader: bool) -> Self {
        Self { is_leader, passes_seen: 0, state: State::Starting }
    }

    pub fn admit(
        &mut self,
        arrival: Arrival,
        passes: PassProgress,
        stored: PeerProgress,
    ) -> Admission {
        if arrival == Arrival::Last {
            self.passes_seen += 1;
            self.state = State::Starting;
            return Admission::Forward;
        }
        // The span may have ended in a pause, and its schema at that ts shows no sign of it. The
        // leader stops short of the DDL, and so meets it again.
        let may_be_paused = self.state == State::Starting && !self.is_leader;
        if may_be_paused {
            self.state = State::PausedAt(passes.start_ts);
        }
        if let State::PausedAt(ts) = self.state {
            if passes.ended > self.passes_seen {
                return Admission::Discard;
            }
            if !self.can_resume(ts, stored) {
                return Admission::Wait;
            }
        }
        self.state = match arrival {
            Arrival::Pause(ts) => State::PausedAt(ts),
            _ => State::Open,
        };
        Admission::Forward
    }

    fn can_resume(&self, paused_at: Ts, stored: PeerProgress) -> bool {
        let has_leader_stored = stored.first_ts >= paused_at;
        if !self.is_leader {
            return has_leader_stored;
        }
        let have_others_stored = stored.others_ts > paused_at;
        have_others_stored && has_leader_stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays the arrivals `row`, `pause@ts` and `last`, and returns their admissions. `first@ts` and
    /// `others@ts` store a checkpoint, `end` ends the pass, and `start@ts` starts the next. All
    /// begins at ts 10.
    fn check(is_leader: bool, script: &str) -> String {
        let mut barrier = DdlBarrier::new(is_leader);
        let mut passes = PassProgress { ended: 0, start_ts: Ts(10) };
        let mut stored = PeerProgress { first_ts: Ts(10), others_ts: Ts(10), planned_ts: Ts::ZERO };
        let mut admissions = Vec::new();
        for step in script.split(' ') {
            let (name, ts) = step.split_once('@').unwrap_or((step, "0"));
            let ts = Ts(ts.parse().unwrap());
            match name {
                "first" => stored.first_ts = ts,
                "others" => stored.others_ts = ts,
                "end" => passes.ended += 1,
                "start" => passes.start_ts = ts,
                "row" => admissions.push(barrier.admit(Arrival::Other, passes, stored)),
                "pause" => admissions.push(barrier.admit(Arrival::Pause(ts), passes, stored)),
                "last" => admissions.push(barrier.admit(Arrival::Last, passes, stored)),
                _ => panic!("no step is called {name}"),
            }
        }
        Vec::from_iter(admissions.iter().map(|admission| format!("{admission:?}"))).join(" ")
    }

    #[test]
    fn the_leader_holds_a_ddl_at_20_until_it_has_stored_19_and_all_others_20() {
        for (stored, admission) in [
            ("first@19 others@20", "Forward"),
            ("first@18 others@20", "Wait"),
            ("first@19 others@19", "Wait"),
        ] {
            assert_eq!(
                check(true, &format!("pause@19 {stored} row")),
                format!("Forward {admission}")
            );
        }
    }

    #[test]
    fn another_span_holds_its_rows_until_the_leader_has_stored_the_ddl() {
        assert_eq!(
            check(false, "pause@20 first@19 row first@20 row row"),
            "Forward Wait Forward Forward"
        );
    }

    #[test]
    fn a_pause_waits_behind_the_one_before_it() {
        assert_eq!(
            check(false, "pause@20 pause@30 first@20 pause@30 row"),
            "Forward Wait Forward Wait"
        );
    }

    #[test]
    fn a_span_that_starts_ahead_of_the_leader_may_have_been_paused() {
        assert_eq!(check(false, "start@20 row first@20 row"), "Wait Forward");
        assert_eq!(check(true, "start@19 row"), "Forward");
    }

    #[test]
    fn a_pass_that_ends_in_a_pause_gets_only_its_last_barrier_through() {
        assert_eq!(
            check(true, "end row pause@19 first@19 others@20 row last"),
            "Forward Forward Discard Forward"
        );
    }

    #[test]
    fn the_next_pass_is_paused_by_its_own_start_and_not_by_the_last_pass() {
        let ended = "pause@20 end row last";
        assert_eq!(check(true, &format!("{ended} row")), "Forward Discard Forward Forward");
        assert_eq!(check(false, &format!("{ended} row")), "Forward Discard Forward Forward");
        assert_eq!(check(false, &format!("{ended} start@20 row")), "Forward Discard Forward Wait");
    }
}
