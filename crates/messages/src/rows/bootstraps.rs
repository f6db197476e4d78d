//! When a table's schema is sent again, for consumers that begin in the middle of a topic.

use std::time::Duration;

use spanfeed_core::Result;
use spanfeed_sink::Options;
use tokio::time::Instant;

/// A table that has had no row for so long gets no more.
const IDLE_MAX: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy)]
pub struct BootstrapSettings {
    interval: Duration,
    row_count: u64,
    /// Otherwise they go to the first.
    pub to_all_partitions: bool,
    /// Every table gets one when the feed starts, with or without rows.
    pub for_all_at_start: bool,
}

/// One table's, since its last bootstrap.
pub struct BootstrapTimer {
    sent_at: Instant,
    /// When its last row was noticed.
    active_at: Instant,
    rows: u64,
    rows_noticed: u64,
}

impl BootstrapSettings {
    /// `None` if the file turns them off, which a 0 for either the interval or the count does.
    pub fn read(options: &Options) -> Result<Option<Self>> {
        let positive = |path: &str, default: i64| -> Result<Option<u64>> {
            let number = options.setting::<Option<i64>>(path)?.unwrap_or(default);
            Ok(u64::try_from(number).ok().filter(|&number| number > 0))
        };
        let seconds = positive("sink.send-bootstrap-interval-in-sec", 120)?;
        let row_count = positive("sink.send-bootstrap-in-msg-count", 10_000)?;
        let (Some(seconds), Some(row_count)) = (seconds, row_count) else { return Ok(None) };
        let to_all: Option<bool> = options.setting("sink.send-bootstrap-to-all-partition")?;
        Ok(Some(Self {
            interval: Duration::from_secs(seconds),
            row_count,
            to_all_partitions: to_all.unwrap_or(true),
            for_all_at_start: options.setting("sink.send-all-bootstrap-at-start")?,
        }))
    }
}

impl BootstrapTimer {
    /// For a table whose first bootstrap goes out `now`.
    pub fn new(now: Instant) -> Self {
        Self { sent_at: now, active_at: now, rows: 0, rows_noticed: 0 }
    }

    #[inline]
    pub fn count_row(&mut self) {
        self.rows += 1;
    }

    /// Whether one is to be sent `now`. If so, it counts as sent.
    pub fn take_due(&mut self, settings: &BootstrapSettings, now: Instant) -> bool {
        if self.rows > self.rows_noticed {
            self.rows_noticed = self.rows;
            self.active_at = now;
        }
        let is_due = self.rows >= settings.row_count || now - self.sent_at >= settings.interval;
        if !is_due || now - self.active_at > IDLE_MAX {
            return false;
        }
        *self = Self { active_at: self.active_at, ..Self::new(now) };
        true
    }
}
