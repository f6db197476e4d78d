//! Which of TiKV-CDC's feeds can be imported. Every one is checked before any is stored.

use spanfeed_api::Failure;
use spanfeed_cluster::{Etcd, Feed, FeedState, View};
use spanfeed_core::{ErrorKind, Ts};
use spanfeed_engine::overtaken;
use spanfeed_node::admin::{Admin, Result};

use super::metadata::{Imported, Metadata, PREFIX};

const TAKEN: &str = "spanfeed has another feed of this id";

/// Each entry begins with a feed's id.
#[derive(Default)]
pub struct ImportPlan {
    /// With their checkpoints, in the order in which they must be stored.
    pub feeds: Vec<(String, Ts, Imported)>,
    /// With why there is nothing to do.
    pub skipped: Vec<(String, &'static str)>,
    pub refused: Vec<(String, Failure)>,
}

impl ImportPlan {
    /// For all of TiKV-CDC's feeds if `ids` is empty.
    pub async fn new(admin: &Admin, ids: Vec<String>) -> Result<Self> {
        let theirs = read(admin).await?;
        let view = admin.metadata.view().await?;
        let safe_point = admin.pd().gc_safe_point().await?;
        let mut ids = if ids.is_empty() { theirs.ids() } else { ids };
        ids.sort();
        ids.dedup();
        let mut plan = Self::default();
        for id in ids {
            let imported = theirs.feed(&admin.connectors, &id);
            match imported.and_then(|it| check(it, &theirs, &id, &view, safe_point)) {
                Ok(Ok(imported)) => {
                    plan.feeds.push((id, view.checkpoint(&imported.feed), imported))
                }
                Ok(Err(why)) => plan.skipped.push((id, why)),
                Err(failure) => plan.refused.push((id, failure)),
            }
        }
        // PD takes no hold below its lowest, so the oldest goes first: if it is held, all can be.
        plan.feeds.sort_by_key(|(_, checkpoint, _)| *checkpoint);
        Ok(plan)
    }
}

pub async fn store(admin: &Admin, id: &str, feed: &Feed) -> Result<()> {
    if !admin.metadata.create(id, feed).await.map_err(|error| error.context(id))? {
        return Err(Failure::refused("", format_args!("{id}: {TAKEN}")));
    }
    Ok(())
}

/// TiKV-CDC's keys are in PD's own etcd. Only a PD that has none leaves them to `--etcd`.
async fn read(admin: &Admin) -> Result<Metadata> {
    let pairs = match Etcd::new(admin.pd(), &[], None)?.read(PREFIX).await {
        Err(error) if error.kind() == ErrorKind::Invalid => {
            admin.metadata.etcd().read(PREFIX).await
        }
        pairs => pairs,
    };
    Ok(Metadata::new(pairs?))
}

/// The feed, or why there is nothing to do.
fn check(
    imported: Imported,
    theirs: &Metadata,
    id: &str,
    view: &View,
    safe_point: Ts,
) -> Result<Result<Imported, &'static str>> {
    let Imported { feed: feed @ Feed { definition, state, .. }, .. } = &imported;
    match view.feed(id) {
        _ if *state == FeedState::Removed => return Ok(Err("it was removed")),
        Some(ours) if ours.definition.created == definition.created => {
            return Ok(Err("it is imported already"));
        }
        Some(_) => return Err(Failure::refused("", TAKEN)),
        None => {}
    }
    if state.runs() && theirs.has_nodes() {
        return Err(Failure::refused(
            "",
            "TiKV-CDC still runs it, and two writers would undo each other; pause it there, or stop every capture",
        ));
    }
    if state.holds_gc() && view.needed_ts(feed) < safe_point {
        return Err(Failure::from(overtaken(view.needed_ts(feed), safe_point)));
    }
    Ok(Ok(imported))
}
