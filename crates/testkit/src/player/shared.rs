//! What the player's PD and stores share: the playback, and the clock that moves with it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use spanfeed_proto::pdpb::Timestamp;

use super::playback::Playback;

/// How many times faster than it was recorded a recording is played.
const SPEED: u32 = 8;

pub(super) struct Shared {
    pub pd_addr: SocketAddr,
    pub playback: Mutex<Playback>,
    /// PD's clock, which shows the time of the recording.
    pub clock: Mutex<Timestamp>,
}

impl Shared {
    pub async fn play(self: Arc<Self>) {
        let times: Vec<_> =
            self.playback().recording.steps.iter().map(|&(unix_ms, _)| unix_ms).collect();
        for unix_ms in times {
            let ahead = unix_ms.cast_signed() - self.clock.lock().unwrap().physical;
            // Events that came close together are played together, since no sleep is that short.
            if ahead >= 20 {
                self.pass(Duration::from_millis(ahead.cast_unsigned()), SPEED).await;
            }
            while !self.playback().play() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        loop {
            self.pass(Duration::from_secs(1), 1).await;
            self.playback().repeat_marks();
        }
    }

    async fn pass(&self, time: Duration, speed: u32) {
        tokio::time::sleep(time / speed).await;
        let mut clock = self.clock.lock().unwrap();
        *clock =
            Timestamp { physical: clock.physical + time.as_millis() as i64, ..Default::default() };
    }

    pub fn timestamp(&self, count: u32) -> Timestamp {
        let mut clock = self.clock.lock().unwrap();
        clock.logical += i64::from(count);
        *clock
    }

    pub fn playback(&self) -> MutexGuard<'_, Playback> {
        self.playback.lock().unwrap()
    }
}
