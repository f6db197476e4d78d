//! Resuming a feed, perhaps past a DDL that has stopped it.

use spanfeed_api::Failure;
use spanfeed_api::model::ResumeRequest;
use spanfeed_cluster::{Feed, FeedState, View, tidb};
use spanfeed_core::{Mode, Ts};

use super::handle::{Admin, Result};

/// The list is part of the feed's record, which etcd limits in size.
const SKIPS_MAX: usize = 1024;

impl Admin {
    pub async fn resume(&self, id: &str, request: &ResumeRequest) -> Result<()> {
        // If there is no such feed, the change below says why.
        let view = self.metadata.view().await?;
        if let Some(feed) = view.feed(id) {
            self.check_skips(&view, feed, &request.skip_ddl).await?;
            if !feed.state.runs() {
                tidb::refuse_import(self.pd(), feed.definition.mode).await?;
            }
            if let Some(original) = &feed.imported_from {
                original.refuse_running(self.pd()).await?;
            }
            if request.target_has_data {
                view.state(feed, &feed.slots[0]).refuse_loaded_target()?;
                self.adopt_target(id, feed).await?;
            } else if feed.state != FeedState::Normal {
                self.refuse_replaced_target(id, feed).await?;
            }
            if request.overwrite_checkpoint_ts != 0 {
                self.overwrite_checkpoint(&view, id, feed, Ts(request.overwrite_checkpoint_ts))
                    .await?;
            }
        }
        let resume = |feed: &mut Feed| {
            for &ts in &request.skip_ddl {
                feed.skip_ddl(Ts(ts));
            }
            if request.target_has_data {
                feed.restart_spans();
                feed.forget_verification();
            }
            feed.resume();
            Ok(())
        };
        self.change(id, resume).await
    }

    async fn check_skips(&self, view: &View, feed: &Feed, skips: &[u64]) -> Result<()> {
        if skips.is_empty() {
            return Ok(());
        }
        let added = skips.iter().filter(|ts| !feed.skip_ddl_ts.contains(ts)).count();
        if feed.skip_ddl_ts.len() + added > SKIPS_MAX {
            return Err(Failure::parameter(format!(
                "a feed can skip the DDL of at most {SKIPS_MAX} timestamps; leave them out with an event filter"
            )));
        }
        let now = self.pd().now().await?;
        skips.iter().try_for_each(|&ts| check_skip(view, feed, Ts(ts), now))
    }
}

/// Refuses a ts that cannot be that of a DDL ahead of the feed. The same command may be given twice.
fn check_skip(view: &View, feed: &Feed, ts: Ts, now: Ts) -> Result<()> {
    if feed.skip_ddl_ts.contains(&ts.0) {
        return Ok(());
    }
    let checkpoint = view.checkpoint(feed);
    let why = if feed.definition.mode != Mode::Table {
        "a feed of keys has no DDL".to_owned()
    } else if ts <= checkpoint {
        format!("the feed has passed it, and is at {checkpoint}; give the ts that the error names")
    } else if ts > now {
        "it lies in the future; give the ts that the error names".to_owned()
    } else {
        return Ok(());
    };
    Err(Failure::parameter(format!("cannot skip the DDL at ts {ts}: {why}")))
}
