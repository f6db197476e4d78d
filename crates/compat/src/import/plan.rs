//! Which of the peers' feeds can be imported. Every one is checked before any is stored.

use bytes::Bytes;
use spanfeed_api::Failure;
use spanfeed_cluster::{Etcd, Feed, FeedState, View};
use spanfeed_core::{ErrorKind, Ts};
use spanfeed_engine::overtaken;
use spanfeed_node::admin::{self, Admin, Result};

use super::imported::Imported;
use super::{ticdc, tikv_cdc};

const TAKEN: &str = "spanfeed has another feed of this id";

pub struct ImportRequest {
    /// All of the peers' feeds, if it is empty.
    pub ids: Vec<String>,
    /// TiCDC's `--cluster-id`.
    pub cluster: String,
    /// TiCDC's `--tz`. By default, that of our nodes.
    pub zone: Option<String>,
}

/// Each entry begins with a feed's id.
#[derive(Default)]
pub struct ImportPlan {
    /// With their checkpoints, in the order in which they must be stored.
    pub feeds: Vec<(String, Ts, Imported)>,
    /// With why there is nothing to do.
    pub skipped: Vec<(String, &'static str)>,
    pub refused: Vec<(String, Failure)>,
}

/// All that a plan is made from.
struct Planner<'a> {
    admin: &'a Admin,
    view: View,
    safe_point: Ts,
    zone: String,
    of_keys: tikv_cdc::Metadata,
    of_tables: ticdc::Metadata,
}

enum Verdict {
    Import(Box<Imported>),
    Skip(&'static str),
}

impl ImportPlan {
    pub async fn new(admin: &Admin, request: ImportRequest) -> Result<Self> {
        let ImportRequest { mut ids, cluster, zone } = request;
        let of_keys = tikv_cdc::Metadata::new(read(admin, tikv_cdc::PREFIX).await?);
        let pairs = read(admin, &ticdc::Metadata::prefix(&cluster)).await?;
        let of_tables = ticdc::Metadata::new(&cluster, pairs);
        let view = admin.metadata.view().await?;
        let safe_point = admin.pd().gc_safe_point().await?;
        let zone = zone.or_else(|| admin::zone_of(&view)).unwrap_or_default();
        if ids.is_empty() {
            ids = [of_keys.ids(), of_tables.ids()].concat();
        }
        ids.sort();
        ids.dedup();
        let planner = Planner { admin, view, safe_point, zone, of_keys, of_tables };
        let mut plan = Self::default();
        for id in ids {
            match planner.judge(&id).await {
                Ok(Verdict::Import(imported)) => {
                    plan.feeds.push((id, planner.view.checkpoint(&imported.feed), *imported));
                }
                Ok(Verdict::Skip(why)) => plan.skipped.push((id, why)),
                Err(failure) => plan.refused.push((id, failure)),
            }
        }
        // PD takes no hold below its lowest, so the oldest goes first: if it is held, all can be.
        plan.feeds.sort_by_key(|(_, checkpoint, _)| *checkpoint);
        Ok(plan)
    }
}

impl Planner<'_> {
    async fn judge(&self, id: &str) -> Result<Verdict> {
        let mut imported = self.read_feed(id)?;
        let feed = &imported.feed;
        match self.view.feed(id) {
            _ if feed.state == FeedState::Removed => return Ok(Verdict::Skip("it was removed")),
            Some(ours) if ours.definition.created == feed.definition.created => {
                return Ok(Verdict::Skip("it is imported already"));
            }
            Some(_) => return Err(Failure::refused("", TAKEN)),
            None => {}
        }
        if let Some(original) = &feed.imported_from {
            original.refuse_running(self.admin.pd()).await?;
        } else if feed.state.runs() && self.of_keys.has_nodes() {
            return Err(Failure::refused(
                "",
                "TiKV-CDC still runs it, and two writers would undo each other; pause it there, or stop every capture",
            ));
        }
        if feed.state.holds_gc() {
            let needed_ts = self.view.needed_ts(feed);
            if needed_ts < self.safe_point {
                return Err(overtaken(needed_ts, self.safe_point).into());
            }
            if feed.imported_from.is_some() {
                ticdc::look_at_source(self.admin, &mut imported, needed_ts).await?;
            }
        }
        Ok(Verdict::Import(imported.into()))
    }

    fn read_feed(&self, id: &str) -> Result<Imported> {
        let connectors = &self.admin.connectors;
        let has_id = |ids: Vec<String>| ids.iter().any(|it| it == id);
        match (has_id(self.of_keys.ids()), has_id(self.of_tables.ids())) {
            (true, true) => {
                Err(Failure::refused("", "TiKV-CDC and TiCDC both have a feed of this id"))
            }
            (_, false) => self.of_keys.feed(connectors, id),
            (false, true) => {
                let source_id = self.admin.pd().cluster_id();
                self.of_tables.feed(connectors, id, &ticdc::Origin { source_id, zone: &self.zone })
            }
        }
    }
}

/// The feed has a GC hold of its own before this returns, and the peer's stays until its user ends it.
pub async fn store(admin: &Admin, id: &str, feed: &Feed) -> Result<()> {
    if !admin.metadata.create(id, feed).await.map_err(|error| error.context(id))? {
        return Err(Failure::refused("", format_args!("{id}: {TAKEN}")));
    }
    Ok(())
}

/// The peers' keys are in PD's own etcd. Only a PD that has none leaves them to `--etcd`.
async fn read(admin: &Admin, prefix: &str) -> Result<Vec<(String, Bytes)>> {
    let pairs = match Etcd::new(admin.pd(), &[], None)?.read(prefix).await {
        Err(error) if error.kind() == ErrorKind::Invalid => {
            admin.metadata.etcd().read(prefix).await
        }
        pairs => pairs,
    };
    Ok(pairs?)
}
