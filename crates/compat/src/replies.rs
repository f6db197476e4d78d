//! What TiKV-CDC's commands print, with its fields in its order.

use std::collections::BTreeMap;

use serde::Serialize;
use spanfeed_api::Overview;
use spanfeed_api::model::{FeedError, Keyspan, Lock, Processor, Summary};
use spanfeed_api::table_model::Verification;
use spanfeed_cluster::Feed;
use spanfeed_node::admin::Result;
use spanfeed_node::version::{BUILD_TIME, GIT_BRANCH, GIT_HASH, RELEASE};

use crate::feed_info::{Info, admin_job_type};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Capture<'a> {
    id: &'a str,
    is_owner: bool,
    address: &'a str,
}

#[derive(Serialize)]
pub struct ListedFeed<'a> {
    id: &'a str,
    summary: Summary,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct FeedDetail<'a> {
    info: Info,
    status: FeedStatus,
    count: u64,
    task_status: Vec<Task<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<Lock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verification: Option<Verification>,
}

#[derive(Serialize)]
pub struct ProcessorDetail {
    status: TaskStatus,
    position: TaskPosition,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct FeedStatus {
    resolved_ts: u64,
    checkpoint_ts: u64,
    admin_job_type: u8,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Task<'a> {
    capture_id: &'a str,
    status: TaskStatus,
}

/// One feed's spans on one node.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct TaskStatus {
    keyspans: Option<BTreeMap<u64, Keyspan>>,
    operation: Option<serde_json::Map<String, serde_json::Value>>,
    admin_job_type: u8,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct TaskPosition {
    checkpoint_ts: u64,
    resolved_ts: u64,
    count: u64,
    error: Option<FeedError>,
}

/// `version`, which deployment tools read.
pub fn version() -> String {
    format!(
        "Release Version: {RELEASE}\nGit Commit Hash: {GIT_HASH}\nGit Branch: {GIT_BRANCH}\n\
         UTC Build Time: {BUILD_TIME}\nGo Version: None\nFailpoint Build: false\n"
    )
}

/// `capture list`.
pub fn captures(overview: &Overview) -> Vec<Capture<'_>> {
    let nodes = overview.nodes.iter();
    nodes
        .map(|node| Capture { id: &node.id, is_owner: node.is_owner, address: &node.address })
        .collect()
}

/// `changefeed list`.
pub fn feeds(overview: &Overview) -> Vec<ListedFeed<'_>> {
    overview.feeds.iter().map(|(id, feed)| ListedFeed { id, summary: feed.summary() }).collect()
}

/// `changefeed query`.
pub fn feed<'a>(overview: &'a Overview, id: &str, stored: &Feed) -> Result<FeedDetail<'a>> {
    let feed = overview.feed(id)?;
    let admin_job_type = admin_job_type(stored.state);
    let task = |capture_id| {
        let keyspans = feed.processor(capture_id).keyspans;
        let operation = keyspans.as_ref().map(|_| Default::default());
        Task { capture_id, status: TaskStatus { keyspans, operation, admin_job_type } }
    };
    Ok(FeedDetail {
        info: Info::of(stored, feed.error.clone()),
        status: FeedStatus {
            resolved_ts: feed.resolved,
            checkpoint_ts: feed.checkpoint,
            admin_job_type,
        },
        count: feed.count(),
        task_status: overview.task_nodes(feed).map(task).collect(),
        lock: feed.lock.clone(),
        verification: feed.verification.clone(),
    })
}

/// `processor query`.
pub fn processor(overview: &Overview, feed: &str, node: &str) -> Result<ProcessorDetail> {
    let Processor { checkpoint_ts, resolved_ts, keyspans, count, error } =
        overview.processor(feed, node)?;
    Ok(ProcessorDetail {
        status: TaskStatus { keyspans, operation: None, admin_job_type: 0 },
        position: TaskPosition { checkpoint_ts, resolved_ts, count, error },
    })
}
