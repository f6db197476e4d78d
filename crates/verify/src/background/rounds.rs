//! The life of one feed's check, from the feed's start to its end.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{Error, Mode, Result};
use spanfeed_engine::{Pipeline, VerifyRecord};
use spanfeed_feed::ConnectedFeed;
use spanfeed_sink::TargetKind;
use tokio::time::sleep;

use super::check::Check;
use super::checkpoint::FeedCheckpoint;
use super::recorder::Recorder;
use super::turns::Turns;
use crate::{keys, tables};

/// Between rounds, whatever the settings say.
const PAUSE_MIN: Duration = Duration::from_millis(100);

pub struct BackgroundCheck(Check);

/// What whoever runs a span knows of its check, beyond its feed's settings.
pub struct CheckSetup {
    /// What the feed's last start has left.
    pub record: VerifyRecord,
    /// That of the feed's identity. No other target is compared.
    pub target_id: Option<String>,
    pub metrics: Metrics,
    pub turns: Turns,
    /// Takes the secrets out of an error's text.
    pub redact: fn(&str) -> String,
}

impl BackgroundCheck {
    /// `None` unless the feed is to check itself, and `pipeline` is the span that does so.
    pub fn new(feed: &ConnectedFeed, pipeline: &Pipeline, setup: CheckSetup) -> Option<Self> {
        let ConnectedFeed { spec, source, destination } = feed;
        let config = spec.selection.file.verify;
        let is_first_span = pipeline.state.progress.span().start == spec.selection.span.start;
        if !config.enable || spec.properties.kind != TargetKind::Database || !is_first_span {
            return None;
        }
        // Such a target can be ahead of its source.
        if destination.store().keys().is_some_and(|target| target.has_other_writers()) {
            return None;
        }
        let status = pipeline.status.clone();
        let cluster = pipeline.config.cluster.as_ref();
        Some(Self(Check {
            spec: spec.clone(),
            config,
            source: source.clone(),
            destination: destination.clone(),
            target_id: setup.target_id,

            checkpoint: FeedCheckpoint {
                status: status.clone(),
                peers: cluster.map(|cluster| cluster.peers.clone()),
                clock: source.clock.clone(),
            },
            turns: setup.turns,
            recorder: Recorder::new(status, &setup.metrics, setup.record, setup.redact),
        }))
    }

    /// Runs until dropped. No failure ends it, or reaches the feed.
    pub async fn run(self) {
        let check = &self.0;
        sleep(check.config.delay).await;
        loop {
            check.checkpoint.wait_until_caught_up().await;
            check.recorder.begin_round(check.source.clock.now());
            let outcome = AssertUnwindSafe(Box::pin(self.compare())).catch_unwind().await;
            match outcome.unwrap_or_else(|_| Err(Error::unavailable("it panicked; see the log"))) {
                Ok(()) => check.recorder.end_round(),
                Err(error) => check.recorder.interrupt_round(&error),
            }
            sleep(check.config.interval.max(PAUSE_MIN)).await;
        }
    }

    /// From the round's position to its end.
    async fn compare(&self) -> Result<()> {
        match self.0.spec.selection.mode {
            Mode::Table => tables::compare_round(&self.0).await,
            Mode::Raw | Mode::Txn => keys::compare_round(&self.0).await,
        }
    }
}
