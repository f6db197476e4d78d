//! A cluster's time.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::Ts;

/// PD's clock, carried forward between readings by the monotonic clock. The machine's own wall
/// clock is never read, so its errors reach no TTL and no lag figure. Clones share readings.
#[derive(Clone, Debug)]
pub struct Clock(Arc<Mutex<(Ts, Instant)>>);

impl Clock {
    pub fn new(reading: Ts) -> Self {
        Self(Arc::new(Mutex::new((reading, Instant::now()))))
    }

    pub fn set(&self, reading: Ts) {
        *self.0.lock().expect("no panic under this lock") = (reading, Instant::now());
    }

    pub fn now(&self) -> Ts {
        let (reading, at) = *self.0.lock().expect("no panic under this lock");
        reading.plus(at.elapsed())
    }

    /// The last timestamp that PD really gave. While PD is away, stores' timestamps stand still
    /// too, so this is the one to compare them with.
    pub fn last_reading(&self) -> Ts {
        self.0.lock().expect("no panic under this lock").0
    }
}
