//! The metadata as users see it. Nothing leaves here with a secret in it.

use std::collections::BTreeMap;

use serde_json::Value;
use spanfeed_api::model::{FeedError, FeedOptions, FilterRequest, Lock};
use spanfeed_api::{FeedInfo, NodeInfo, Overview, SpanInfo};
use spanfeed_cluster::{Feed, FeedState, RunningError, Slot, View};
use spanfeed_core::{Keyspace, Span, Ts, Uri};
use spanfeed_engine::VerifyRecord;
use spanfeed_feed::table_states::describe_verification;
use spanfeed_sink::Delivery;

use super::handle::{Admin, Result};
use crate::secrets;

impl Admin {
    pub async fn overview(&self, view: &View) -> Overview {
        let node = |(id, node): (&str, &spanfeed_cluster::Node)| NodeInfo {
            id: id.into(),
            address: node.address.clone(),
            is_owner: view.owner() == Some(id),
        };
        let mut feeds = BTreeMap::new();
        let mut keyspaces = BTreeMap::new();
        for (id, feed) in view.feeds() {
            let name = feed.definition.keyspace.as_deref();
            let keyspace = match keyspaces.get(&name) {
                Some(&keyspace) => keyspace,
                None => self.keyspace(name).await,
            };
            keyspaces.insert(name, keyspace);
            let keyspace = if feed.definition.mode.is_raw() { keyspace } else { None };
            let lock = self.lock(view, feed).await;
            feeds.insert(id.into(), FeedInfo { lock, ..describe(view, feed, keyspace) });
        }
        Overview {
            cluster_id: self.pd().cluster_id(),
            nodes: view.nodes().map(node).collect(),
            feeds,
        }
    }

    /// Every key of the cluster, with its value.
    pub async fn stored(&self) -> Result<Vec<(String, String)>> {
        let show = |value: &[u8]| match serde_json::from_slice(value) {
            Ok(value @ Value::Object(_)) => secrets::mask(value).to_string(),
            _ => format!("({} bytes that are no record)", value.len()),
        };
        let pairs = self.metadata.etcd().read(self.metadata.prefix()).await?;
        Ok(pairs.into_iter().map(|(key, value)| (key, show(&value))).collect())
    }

    async fn lock(&self, view: &View, feed: &Feed) -> Option<Lock> {
        let locks = feed.slots.iter().filter_map(|slot| view.report(slot)?.lock.clone());
        let (key, start_ts) = locks.min_by_key(|(_, start_ts)| *start_ts)?;
        let age_seconds = self.pd().now().await.ok()?.since(start_ts).as_secs_f64();
        Some(Lock { key, start_ts: start_ts.to_string(), age_seconds })
    }

    /// `None` for one that PD does not know, whose feed must still be shown.
    async fn keyspace(&self, name: Option<&str>) -> Option<Keyspace> {
        match name {
            None => Some(Keyspace::raw(0)),
            Some(name) => self.pd().keyspace_id(name).await.ok().map(Keyspace::raw),
        }
    }
}

pub fn delivery_name(delivery: Delivery) -> &'static str {
    match delivery {
        Delivery::Eager => "eager",
        Delivery::Ordered => "ordered",
    }
}

/// As in TiKV-CDC, a `normal` feed does not show an error that a retry may get past.
pub fn stored_error(feed: &Feed) -> Option<FeedError> {
    if feed.state == FeedState::Normal {
        return None;
    }
    feed.error.clone().map(error_of)
}

fn stall_error(view: &View, feed: &Feed) -> Option<FeedError> {
    if !feed.state.runs() {
        return None;
    }
    feed.slots.iter().find_map(|slot| {
        let stall = view.report(slot)?.stall?;
        let node = view.node(&slot.writer.as_ref()?.node)?;
        Some(FeedError {
            addr: node.address.clone(),
            code: "CDC:ErrSinkStalled".into(),
            message: stall.to_string(),
        })
    })
}

pub(super) fn error_of(RunningError { addr, code, message }: RunningError) -> FeedError {
    FeedError { addr, code, message }
}

pub(super) fn describe(view: &View, feed: &Feed, keyspace: Option<Keyspace>) -> FeedInfo {
    let definition = &feed.definition;
    let checkpoint = view.checkpoint(feed);
    let filter =
        definition.config.get("filter").cloned().map(serde_json::from_value::<FilterRequest>);
    let reports = feed.slots.iter().filter_map(|slot| view.report(slot));
    FeedInfo {
        sink_uri: Uri::mask(&definition.sink_uri),
        created: definition.created.parse().unwrap_or_default(),
        start_ts: definition.start_ts.0,
        target_ts: definition.target_ts.map_or(0, |ts| ts.0),
        checkpoint: checkpoint.0,
        resolved: view.resolved(feed).0,
        last_row_ts: reports.map(|report| report.last_row_ts.0).max().unwrap_or(0),
        sort_engine: definition.sort_engine.clone(),
        state: feed.state.name(),
        error: stored_error(feed).or_else(|| stall_error(view, feed)),
        error_history: feed.history.clone(),
        lock: None,
        verification: view
            .verify_record(feed)
            .and_then(VerifyRecord::summary)
            .and_then(describe_verification),
        config: secrets::mask(definition.config.clone().into()),
        creator_version: definition.creator_version.clone(),
        options: FeedOptions {
            format: definition.format.clone(),
            start_key: definition.start_key.clone(),
            end_key: definition.end_key.clone(),
            mode: definition.mode.to_string(),
            keyspace: definition.keyspace.clone().unwrap_or_default(),
            copy: definition.start_ts == Ts::ZERO,
            copying: checkpoint < view.needed_ts(feed),
            delivery: delivery_name(definition.delivery).into(),
            rate_limit: definition.rate.map(|rate| rate.to_string()),
            filter: filter.and_then(|filter| filter.ok()).unwrap_or_default(),
        },
        spans: feed.slots.iter().filter_map(|slot| span(view, feed, slot, keyspace)).collect(),
    }
}

fn span(view: &View, feed: &Feed, slot: &Slot, keyspace: Option<Keyspace>) -> Option<SpanInfo> {
    let writer = slot.writer.as_ref().filter(|writer| view.node(&writer.node).is_some())?;
    let checkpoint = view.state(feed, slot).progress.min();
    let report = view.report(slot);
    let prefix = keyspace.as_ref().map_or(&[][..], Keyspace::prefix);
    let Span { start, end } = slot.span();
    let end = match end {
        Some(end) => [prefix, &end].concat(),
        None => Span::with_prefix(prefix).end.unwrap_or_default().to_vec(),
    };
    Some(SpanInfo {
        id: writer.id,
        node: writer.node.clone(),
        start: [prefix, &start].concat(),
        end,
        start_ts: slot.state.progress.min().0,
        checkpoint: checkpoint.0,
        resolved: report.map_or(checkpoint, |report| report.resolved.max(checkpoint)).0,
        count: report.map_or(0, |report| report.count),
    })
}
