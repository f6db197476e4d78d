//! Ranges that are wanted no more, as those of truncated tables.

use super::*;

#[test]
fn an_unwanted_range_is_forgotten_once_it_is_resolved_and_not_before() {
    let mut rig = Rig::flowing(true, 1 << 20);
    let tracker = &mut rig.tracker;
    tracker.wanted = Some(Default::default());
    let [resolved, open, revived] = [Span::new("a", "b"), Span::new("c", "d"), Span::new("e", "f")];
    tracker.want([&resolved, &open, &revived].map(Span::clone), secs(99));
    tracker.unwant(open.clone(), secs(99));
    tracker.unwant(revived.clone(), secs(20));
    tracker.want([revived.clone()], secs(99));
    tracker.unwant(resolved.clone(), secs(20));
    // Ranges are forgotten only now and then.
    for number in 0..100 {
        tracker.unwant(Span::with_prefix(&[b'x', number]), secs(20));
    }
    assert!(tracker.park_unwanted(&resolved));
    assert!(!tracker.park_unwanted(&open));
    assert!(!tracker.park_unwanted(&revived));
}
