//! Scans that send nothing for a long time.

use super::*;

const SWEEPS_PER_MINUTE: u64 = 15;

impl Rig {
    /// Region 2 gets its marks meanwhile.
    fn wait_beside_marks(&mut self, minutes: u64) -> &mut Self {
        for _ in 0..minutes * SWEEPS_PER_MINUTE {
            self.mark(2, 97).wait(4);
        }
        self
    }
}

/// Region 1 is being scanned, and region 2 is done.
fn half_scanned() -> Rig {
    let mut rig = Rig::new(regions(1, &[(1, "", "m", 1), (2, "m", "", 1)]), true, 1 << 20);
    rig.rows(2, "init").take();
    rig
}

#[test]
fn a_scan_that_is_silent_for_minutes_runs_to_its_end_and_its_neighbour_flows() {
    let mut rig = half_scanned();
    assert_eq!(rig.wait_beside_marks(25).rows(2, "n@98").take(), "n@98");
    assert_eq!(rig.rows(1, "a@20 init").mark(1, 97).take(), "a@20");
    assert_eq!(rig.resolved(), 94);
}

#[test]
fn a_stream_with_nothing_but_a_silent_scan_stays_for_as_long_as_it_answers() {
    let mut rig = Rig::new(regions(1, &[(1, "", "", 1)]), true, 1 << 20);
    rig.take();
    for _ in 0..25 * SWEEPS_PER_MINUTE {
        rig.wait(4);
    }
    assert_eq!(rig.take(), "");

    rig.answers_probes = false;
    for _ in 0..11 {
        rig.wait(4);
    }
    assert_eq!(rig.take(), "probe s1; close s1; open s2; s2 +1 ..@10");
}

#[test]
fn a_scan_that_was_given_up_gets_twice_the_time_although_its_neighbour_is_quick() {
    let mut rig = half_scanned();
    let again = rig.wait_beside_marks(30).wait(1).take();
    assert_eq!(again, "close s1; open s2; s2 +1 ..m@10; s2 +2 m..@94");
    assert_eq!(rig.rows(2, "init").wait_beside_marks(59).take(), "");
}
