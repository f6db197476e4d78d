//! One start of a feed, and what must be kept up beside it.

use std::sync::Arc;

use futures::future::OptionFuture;
use spanfeed_api::Listener;
use spanfeed_capture::{end_hold, warn_of_overshoot};
use spanfeed_cluster::FeedHold;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::task::joined;
use spanfeed_core::{ErrorKind, Pins, Result};
use spanfeed_engine::{Ending, Pipeline};
use spanfeed_feed::{DataDir, WriteMarker};
use spanfeed_verify::BackgroundCheck;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::pins::FilePins;
use crate::{monitor, tables, verify_pin};

/// The newest ts that a feed has delivered past its target ts.
pub const OVERSHOOT_PIN: &str = "overshoot";

/// A feed whose checkpoint is stored and whose changes the source is holding.
pub struct Ready {
    pub feed: Pipeline,
    pub check: Option<BackgroundCheck>,
    pub metrics: Metrics,
    pub hold: FeedHold,
    pub marker: Option<WriteMarker>,
    pub listener: Option<Listener>,
    pub pins: Arc<FilePins>,
    pub data_dir: DataDir,
}

impl Ready {
    /// The tasks in `beside` end with the feed.
    pub async fn run(self, mut beside: JoinSet<()>, stop: CancellationToken) -> Result<Ending> {
        let Self { feed, check, metrics, mut hold, marker, listener, pins, data_dir: _locked } =
            self;
        let status = feed.status.clone();
        if let Some(listener) = listener {
            beside.spawn(monitor::serve(listener, metrics, status.clone(), tables::lister(&feed)));
        }
        if let Some(check) = check {
            beside.spawn(check.run());
            beside.spawn(verify_pin::keep_saved(pins.clone(), status.clone()));
        }
        let ending = tokio::select! {
            // On the runtime's workers it can hand work to its sink and its connections without
            // waking another thread.
            ending = joined(tokio::spawn(feed.run(stop))) => ending,
            Some(never) = OptionFuture::from(marker.as_ref().map(WriteMarker::keep_alive)) => match never {},
            never = hold.keep_marked() => match never {},
        };
        beside.shutdown().await;
        verify_pin::save(&*pins, &status).await;
        if let Some(marker) = marker {
            marker.remove().await;
        }
        let is_over = match &ending {
            Ok(ending) => *ending != Ending::Stopped,
            Err(error) => error.kind() == ErrorKind::Lost,
        };
        if is_over {
            end_hold(hold.release()).await;
        }
        let ending = ending?;
        if let Ending::Finished { overshoot: Some(newest) } = ending {
            pins.set(OVERSHOOT_PIN, &newest.to_string()).await?;
        }
        warn_of_overshoot(ending);
        let what =
            if ending == Ending::Stopped { "feed stopped" } else { "feed reached the target ts" };
        tracing::info!(checkpoint = %status.snapshot().checkpoint, "{what}");
        Ok(ending)
    }
}
