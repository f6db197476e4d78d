//! Notes which snapshot of a TiDB target equals which of the source, in TiCDC's table.

use mysql_async::prelude::Queryable;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::sql;
use spanfeed_sink::Barrier;

use crate::consistency::SyncPointSettings;
use crate::errors::{NO_SUCH_VARIABLE, back_off, unless};
use crate::pool::Pool;

const TABLE: &str = "tidb_cdc.syncpoint_v1";
const CREATE: [&str; 2] = [
    "CREATE DATABASE IF NOT EXISTS tidb_cdc",
    "CREATE TABLE IF NOT EXISTS tidb_cdc.syncpoint_v1 (ticdc_cluster_id VARCHAR(255), \
     changefeed VARCHAR(255), primary_ts VARCHAR(18), secondary_ts VARCHAR(18), \
     created_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, INDEX (created_at), \
     PRIMARY KEY (changefeed, primary_ts))",
];
/// The name that a cluster of TiCDC has unless it is given another.
const CLUSTER_ID: &str = "'default'";

/// They lie at whole multiples of the interval.
pub(crate) struct SyncPoints {
    settings: SyncPointSettings,
    /// As SQL.
    feed: String,
    /// The next point lies above this.
    passed_ts: Ts,
    /// A table is being copied, or no barrier has yet said that none is.
    may_lack_rows: bool,
    has_table: bool,
}

impl SyncPoints {
    /// An earlier start of the feed may have taken the target past any ts before `now`.
    pub fn new(settings: SyncPointSettings, feed_name: &str, now: Ts) -> Self {
        let feed = sql::string(feed_name);
        Self { settings, feed, passed_ts: now, may_lack_rows: true, has_table: false }
    }

    pub fn note_copy(&mut self) {
        self.may_lack_rows = true;
    }

    /// Follows [`SyncPoints::pass`] for the barrier's ts.
    pub fn note_barrier(&mut self, barrier: &Barrier) {
        // The last barrier of a delivery that is broken off says nothing of copies.
        self.may_lack_rows = barrier.last || barrier.copying_since().is_some();
    }

    /// The sink has been given every change up to `ts`, and none above the last call's. Returns the
    /// point to record before it takes more, if there is one.
    #[inline]
    pub fn pass(&mut self, ts: Ts) -> Option<Ts> {
        if ts <= self.passed_ts {
            return None;
        }
        let interval_ms = self.settings.interval.as_millis() as u64;
        let point = Ts::from_parts(ts.unix_ms() / interval_ms * interval_ms, 0);
        let is_new = point > std::mem::replace(&mut self.passed_ts, ts);
        (is_new && !self.may_lack_rows).then_some(point)
    }

    /// The target must equal the source at `point`.
    pub async fn record(&mut self, pool: &Pool, point: Ts) -> Result<()> {
        let mut failures = 0;
        while let Err(error) = self.try_record(pool, point).await {
            back_off(error.context("recording a sync point"), &mut failures).await?;
        }
        Ok(())
    }

    async fn try_record(&mut self, pool: &Pool, point: Ts) -> Result<()> {
        let mut connection = pool.take().await?;
        let feed = &self.feed;
        let record = async {
            if !self.has_table {
                for statement in CREATE {
                    connection.query_drop(statement).await?;
                }
            }
            connection.query_drop("BEGIN").await?;
            let now: Option<String> = connection.query_first("SELECT @@tidb_current_ts").await?;
            let now = sql::string(&now.unwrap_or_default());
            let insert = format!(
                "INSERT IGNORE INTO {TABLE} (ticdc_cluster_id, changefeed, primary_ts, secondary_ts) \
                 VALUES ({CLUSTER_ID}, {feed}, '{point}', {now})"
            );
            connection.query_drop(insert).await?;
            let expire = format!(
                "DELETE FROM {TABLE} WHERE changefeed = {feed} AND created_at < NOW() - INTERVAL {} SECOND",
                self.settings.retention.as_secs()
            );
            connection.query_drop(expire).await?;
            connection.query_drop("COMMIT").await?;
            let publish = connection.query_drop(format!("SET GLOBAL tidb_external_ts = {now}"));
            unless(&NO_SUCH_VARIABLE, publish.await)
        };
        pool.server.within(pool.server.call_timeout, record).await?;
        self.has_table = true;
        pool.give_back(connection);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_point_is_taken_once_and_only_where_the_target_is_known_to_equal_the_source() {
        let second = |seconds: u64| Ts::from_parts(seconds * 1000, 0);
        let interval = Duration::from_secs(10);
        let settings = SyncPointSettings { interval, retention: interval };
        let mut points = SyncPoints::new(settings, "f", second(25));
        let whole = Barrier::new(second(1), second(1)).0;
        points.note_barrier(&whole);

        assert_eq!(points.pass(second(24)), None);
        assert_eq!(points.pass(second(30).previous()), None);
        assert_eq!(points.pass(second(30)), Some(second(30)));
        assert_eq!(points.pass(second(39)), None);
        assert_eq!(points.pass(second(57)), Some(second(50)));
        points.note_copy();
        assert_eq!(points.pass(second(61)), None);
        points.note_barrier(&whole);
        assert_eq!(points.pass(second(62)), None);
    }
}
