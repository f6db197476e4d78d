//! Sizes the steps of a table's copy, so that other tables' rows never wait long behind one. No I/O.

use std::collections::VecDeque;
use std::time::Duration;

use spanfeed_core::Ts;
use tokio::time::Instant;

/// The sink writes one while the next is read.
const STEPS_OPEN_MAX: usize = 2;
/// Few at first, since nothing is known of the rows' size or the sink's speed.
const KEYS_MIN: u32 = 16;
const KEYS_MAX: u32 = 32_768;
/// How much longer than the smallest step one should take.
const DELAY: Duration = Duration::from_millis(50);

pub(super) struct CopyPacer {
    /// For the next step.
    pub keys: u32,
    /// Those that the sink has yet to confirm, and when each was planned.
    open: VecDeque<(Ts, Instant)>,
    /// What a step takes however small it is.
    latency: Duration,
    delay: Duration,
}

impl CopyPacer {
    /// `flush_interval` is that of a redo log, for which a step may have to wait as well.
    pub fn new(flush_interval: Duration) -> Self {
        let delay = DELAY + flush_interval * 3 / 2;
        Self { keys: KEYS_MIN, open: VecDeque::new(), latency: Duration::MAX, delay }
    }

    pub fn has_room(&self) -> bool {
        self.open.len() < STEPS_OPEN_MAX
    }

    pub fn note_step(&mut self, ts: Ts, now: Instant) {
        self.open.push_back((ts, now));
    }

    pub fn note_confirmed(&mut self, durable_ts: Ts, now: Instant) {
        while let Some((_, planned_at)) = self.open.pop_front_if(|(ts, _)| *ts <= durable_ts) {
            let taken = now - planned_at;
            // A sink that has become slower shows only in the smallest steps.
            self.latency = if self.keys == KEYS_MIN { taken } else { self.latency.min(taken) };
            let wanted = self.latency.mul_f64(1.25) + self.delay;
            let factor = wanted.div_duration_f64(taken).clamp(0.5, 2.0);
            self.keys = ((f64::from(self.keys) * factor) as u32).clamp(KEYS_MIN, KEYS_MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size that steps settle at, for a sink that takes `latency` and 0.1 ms for each row.
    fn settled_keys(pacer: &mut CopyPacer, latency_ms: u64) -> u32 {
        let mut now = Instant::now();
        for step in (1..60).map(Ts) {
            pacer.note_step(step, now);
            now += Duration::from_millis(latency_ms) + Duration::from_micros(100) * pacer.keys;
            pacer.note_confirmed(step, now);
        }
        pacer.keys
    }

    #[test]
    fn a_step_adds_about_the_same_delay_whatever_the_sinks_latency() {
        let mut pacer = CopyPacer::new(Duration::ZERO);
        let near = settled_keys(&mut pacer, 4);
        assert!((450..650).contains(&near), "{near}");
        let far = settled_keys(&mut pacer, 400);
        assert!((1350..1650).contains(&far), "{far}");
    }
}
