//! Whether a feed has delivered all, now that its source takes no more writes.

use std::time::Duration;

use serde::Serialize;
use spanfeed_core::Ts;
use utoipa::ToSchema;

use crate::FeedInfo;
use crate::model::ts_time;

const QUIET_SECONDS: u64 = 300;
const LAG_SECONDS: u64 = 15;

#[derive(Serialize, ToSchema)]
pub struct Synced {
    /// No row has come for `synced_check_interval`, and the checkpoint is within `checkpoint_interval` of now.
    synced: bool,
    sink_checkpoint_ts: String,
    puller_resolved_ts: String,
    last_synced_ts: String,
    now_ts: String,
    info: &'static str,
}

impl Synced {
    pub fn of(feed: &FeedInfo, now: Ts) -> Self {
        let interval = |name: &str, default| {
            let seconds = feed.config["synced-status"][name].as_u64().filter(|&it| it > 0);
            Duration::from_secs(seconds.unwrap_or(default))
        };
        let checkpoint = Ts(feed.checkpoint);
        let last_row = Ts(feed.last_row_ts);
        let is_quiet = now.since(last_row) > interval("synced-check-interval", QUIET_SECONDS);
        let lag_max = interval("checkpoint-interval", LAG_SECONDS);
        // A feed that has stopped sees no rows, however many are written.
        let is_running = feed.state == "normal" && feed.error.is_none() && !feed.spans.is_empty();
        let synced =
            is_running && is_quiet && checkpoint >= last_row && now.since(checkpoint) < lag_max;
        let info = if synced {
            "Data syncing is finished"
        } else if is_running && is_quiet && Ts(feed.resolved).since(checkpoint) < lag_max {
            "Please check whether PD is online and TiKV Regions are all available. \
             `changefeed explain` says what holds the checkpoint"
        } else {
            "The data syncing is not finished, please wait"
        };
        Self {
            synced,
            sink_checkpoint_ts: ts_time(feed.checkpoint),
            puller_resolved_ts: ts_time(feed.resolved),
            last_synced_ts: ts_time(feed.last_row_ts),
            now_ts: ts_time(now.0),
            info,
        }
    }
}
