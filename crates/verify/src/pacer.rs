//! `--rate-limit`, for all readers together.

use std::sync::{Arc, Mutex};

use spanfeed_core::{Rate, Throttle};
use tokio::time::{Instant, sleep_until};

/// Clones share the rate.
#[derive(Clone)]
pub(crate) struct Pacer(Option<Arc<Mutex<Throttle>>>);

impl Pacer {
    pub fn new(rate: Option<Rate>) -> Self {
        Self(rate.map(|rate| Arc::new(Mutex::new(Throttle::new(Some(rate), Instant::now())))))
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// Waits until `count` keys or rows that have been read, of `bytes` in all, are paid for.
    pub async fn pay(&self, count: usize, bytes: usize) {
        if let Some(due) = self.spend(count, bytes) {
            sleep_until(due).await;
        }
    }

    fn spend(&self, count: usize, bytes: usize) -> Option<Instant> {
        let mut throttle = self.0.as_ref()?.lock().expect("no panic under this lock");
        let now = Instant::now();
        for _ in 0..count {
            throttle.spend(bytes.div_ceil(count), now);
        }
        throttle.blocked_until(now)
    }
}
