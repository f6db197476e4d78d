//! Delays between retries.

use std::time::Duration;

/// A schedule of doubling delays.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    pub const fn from_millis(first: u64, cap: u64) -> Self {
        Self { first: Duration::from_millis(first), cap: Duration::from_millis(cap) }
    }

    /// The delay after `failures` earlier failures, less up to a quarter. `salt` picks how much
    /// less, so that different callers spread out and yet a run can be replayed.
    pub fn delay(&self, failures: u32, salt: u64) -> Duration {
        let full = self.first.saturating_mul(1 << failures.min(20)).min(self.cap);
        let jitter = fastrand::Rng::with_seed(salt ^ (u64::from(failures) << 32)).f64();
        full.mul_f64(1.0 - jitter / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap() {
        let backoff = Backoff::from_millis(100, 1000);
        for (failures, full) in [(0, 100), (1, 200), (3, 800), (4, 1000), (u32::MAX, 1000)] {
            let delay = backoff.delay(failures, 7).as_millis();
            assert!((full * 3 / 4..=full).contains(&delay), "{failures}: {delay}");
        }
    }
}
