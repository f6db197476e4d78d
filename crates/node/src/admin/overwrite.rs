//! Moving a feed's checkpoint by hand, as TiCDC's `--overwrite-checkpoint-ts` does.

use spanfeed_api::Failure;
use spanfeed_cluster::{Feed, FeedState, View};
use spanfeed_core::{Mode, Ts};

use super::handle::{Admin, Result};
use super::request;

impl Admin {
    /// Leaves the feed to be resumed.
    pub(super) async fn overwrite_checkpoint(
        &self,
        view: &View,
        id: &str,
        feed: &Feed,
        ts: Ts,
    ) -> Result<()> {
        self.check_overwrite(view, feed, ts).await?;
        self.metadata.hold_for_overwrite(id, feed, ts).await?;
        let overwrite = |stored: &mut Feed| {
            if stored.uid != feed.uid {
                return Err(Failure::no_feed(id));
            }
            stored.pause();
            let is_done = stored.overwrite_checkpoint(ts);
            if is_done {
                // The owner looks after the hold of no failed feed.
                stored.state = FeedState::Stopped;
            }
            Ok(is_done)
        };
        let outcome = self.persist(id, "its spans are still stopping", overwrite).await;
        if outcome.is_err() {
            self.metadata.release_overwrite_hold(id, feed).await;
            return outcome;
        }
        let checkpoint = view.checkpoint(feed);
        if ts > checkpoint {
            tracing::warn!(
                feed = id,
                "the target will lack the changes from ts {checkpoint} to {ts}; `verify` shows which"
            );
        }
        Ok(())
    }

    async fn check_overwrite(&self, view: &View, feed: &Feed, ts: Ts) -> Result<()> {
        let refuse = |why: &str| {
            Err(Failure::parameter(format!("cannot overwrite the checkpoint with ts {ts}: {why}")))
        };
        let checkpoint = view.checkpoint(feed);
        let spec = request::validate(&self.connectors, feed)?;
        let is_copying = checkpoint == Ts::ZERO
            || checkpoint < view.resume_ts(feed)
            || feed.waits_to_copy()
            || feed.slots.iter().any(|slot| view.state(feed, slot).copies_tables());
        if feed.definition.mode != Mode::Table {
            return refuse("this is a feed of keys; resync it, or create a new one at that ts");
        } else if feed.state == FeedState::Normal && feed.error.is_none() {
            return refuse("the feed is running; pause it first");
        } else if ts > self.pd().now().await? {
            return refuse("it lies in the future");
        } else if ts >= feed.target_ts() {
            return refuse("it is not below the feed's target-ts");
        } else if is_copying {
            return refuse("a copy has not ended, and its table would stay half filled");
        } else if spec.redo_log.is_some() {
            return refuse("a redo log holds one unbroken history; create a new feed at that ts");
        } else if ts >= checkpoint {
            return Ok(());
        } else if spec.guarantees.exactly_once {
            return refuse(
                "an exactly-once sink skips what it has had; create a new feed at that ts",
            );
        }
        let revealed = self.secrets.reveal(feed, &self.connectors)?;
        let destination = request::validate(&self.connectors, &revealed)?.connect(None).await?;
        let floor = match destination.store().tables() {
            Some(tables) => tables.replay_floor(&feed.uid).await?,
            None => None,
        };
        match floor {
            Some(floor) if floor.previous() > ts => refuse(&format!(
                "the target records that it has this feed's changes up to ts {floor}, and would skip \
                 them. If it has been restored to that earlier ts, create a new feed there"
            )),
            _ => Ok(()),
        }
    }
}
