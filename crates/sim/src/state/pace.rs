//! A limit in bytes a second.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub struct Pace {
    bytes_per_sec: Option<u64>,
    busy_until: Option<Instant>,
}

impl Pace {
    pub fn limit(&mut self, bytes_per_sec: Option<u64>) {
        *self = Self { bytes_per_sec, busy_until: None };
    }

    /// How long the work already booked will take.
    pub fn backlog(&self) -> Duration {
        self.busy_until.map_or(Duration::ZERO, |until| until - Instant::now())
    }

    pub fn book(&mut self, bytes: usize) {
        if let Some(rate) = self.bytes_per_sec {
            let cost = Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
            self.busy_until = Some(Instant::now() + self.backlog() + cost);
        }
    }
}
