//! All of a cluster's metadata, at one revision of etcd.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;
use spanfeed_engine::{State, VerifyRecord};

use crate::record::decode;
use crate::report::Report;
use crate::{Feed, FeedState, Node, Slot, SpanReport};

pub(crate) const META: &str = "meta";
pub(crate) const OWNER: &str = "owner";
pub(crate) const NODE: &str = "node/";
pub(crate) const REPORT: &str = "report/";
pub(crate) const FEED: &str = "feed/";
pub(crate) const PIN: &str = "pin/";

#[derive(Clone, Default)]
pub struct View {
    pub(crate) revision: i64,
    pub(crate) meta: Option<Stored<Meta>>,
    /// Its key is written once, so its revision names the owner's term.
    pub(crate) owner: Option<Stored<Owner>>,
    pub(crate) nodes: BTreeMap<String, Stored<Node>>,
    pub(crate) reports: BTreeMap<String, Stored<Report>>,
    pub(crate) feeds: BTreeMap<String, Stored<Feed>>,
    /// Keys that are left alone, and what is wrong with each.
    pub(crate) unreadable: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Stored<T> {
    pub value: Arc<T>,
    /// Of its last change.
    pub revision: i64,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Meta {
    /// Names the cluster's GC hold.
    pub id: String,
    pub next_span: u64,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Owner {
    pub node: String,
}

impl View {
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_ref().map(|owner| &*owner.value.node)
    }

    /// In order of id.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.nodes.iter().map(|(id, node)| (&**id, &*node.value))
    }

    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.get(id).map(|node| &*node.value)
    }

    /// In order of id.
    pub fn feeds(&self) -> impl Iterator<Item = (&str, &Feed)> {
        self.feeds.keys().filter_map(|id| Some((&**id, self.feed(id)?)))
    }

    pub fn feed(&self, id: &str) -> Option<&Feed> {
        self.feeds.get(id).map(|feed| &*feed.value).filter(|feed| feed.state != FeedState::Removed)
    }

    /// The last word from the slot's writer.
    pub fn report(&self, slot: &Slot) -> Option<&SpanReport> {
        let writer = slot.writer.as_ref()?;
        self.reports.get(&writer.node)?.value.spans.get(&writer.id)
    }

    /// Whether changes flow in the slot, as far as its node has said.
    pub fn is_running(&self, slot: &Slot) -> bool {
        let has_node = slot.writer.as_ref().is_some_and(|writer| self.node(&writer.node).is_some());
        let is_open =
            self.report(slot).is_some_and(|it| it.checkpoint.is_some() && it.end.is_none());
        has_node && is_open && slot.failures == 0
    }

    /// What the feed has found by comparing its target with its source.
    pub fn verify_record<'a>(&'a self, feed: &'a Feed) -> Option<&'a VerifyRecord> {
        let first = &feed.slots[0];
        let is_outdated = first.writer.as_ref().map(|writer| writer.id) == feed.outdated_checker;
        match self.report(first).and_then(|report| report.verify_record.as_ref()) {
            Some(reported) if !is_outdated => Some(reported),
            _ => feed.verify_record.as_ref(),
        }
    }

    /// Where the slot would resume if its writer died now.
    pub fn state(&self, feed: &Feed, slot: &Slot) -> State {
        let mut state = slot.state.clone();
        if let Some(report) = self.report(slot) {
            report.advance(&mut state);
        }
        if let Some(resync) = &feed.resync {
            resync.apply(&mut state);
        }
        state
    }

    /// Zero while a copy of the whole feed lasts. While some tables are being copied, it stays where
    /// they were last whole.
    pub fn checkpoint(&self, feed: &Feed) -> Ts {
        let pending = feed.pending_copies.iter().map(|copy| copy.since.previous());
        pending.fold(self.lowest(feed, |slot| self.state(feed, slot).checkpoint()), Ts::min)
    }

    /// Where the feed would resume. While some tables are being copied, that is past its checkpoint.
    pub fn resume_ts(&self, feed: &Feed) -> Ts {
        self.lowest(feed, |slot| self.state(feed, slot).progress.min())
    }

    pub fn resolved(&self, feed: &Feed) -> Ts {
        self.lowest(feed, |slot| {
            let reported = self.report(slot).map_or(Ts::ZERO, |report| report.resolved);
            self.state(feed, slot).progress.min().max(reported)
        })
    }

    /// What garbage collection must not pass: the checkpoint, or the start of a copy.
    pub fn needed_ts(&self, feed: &Feed) -> Ts {
        self.lowest(feed, |slot| self.state(feed, slot).needed_ts())
    }

    pub(crate) fn is_leaving(&self, node: &str) -> bool {
        self.reports.get(node).is_some_and(|report| report.value.leaving)
    }

    /// A node whose record is unreadable may still be writing.
    pub(crate) fn is_alive(&self, node: &str) -> bool {
        self.nodes.contains_key(node) || self.unreadable.contains_key(&format!("{NODE}{node}"))
    }

    /// Takes in a change to one key, named without the cluster's prefix. `None` deletes it.
    pub fn apply(&mut self, key: &str, value: Option<&[u8]>, revision: i64) {
        self.revision = self.revision.max(revision);
        self.unreadable.remove(key);
        let outcome = if key == META {
            read(value, revision).map(|meta| self.meta = meta)
        } else if key == OWNER {
            read(value, revision).map(|owner| self.owner = owner)
        } else if let Some(id) = key.strip_prefix(NODE) {
            set(&mut self.nodes, id, read(value, revision))
        } else if let Some(id) = key.strip_prefix(REPORT) {
            set(&mut self.reports, id, read(value, revision))
        } else if let Some(id) = key.strip_prefix(FEED) {
            set(&mut self.feeds, id, value.map(|value| read_feed(value, revision)).transpose())
        } else {
            // Pins are read by the spans that need them, and a later release may have more kinds.
            Ok(())
        };
        if let Err(why) = outcome {
            self.unreadable.insert(key.into(), why);
        }
    }

    fn lowest(&self, feed: &Feed, of: impl Fn(&Slot) -> Ts) -> Ts {
        feed.slots.iter().map(of).min().expect("a feed has a slot")
    }
}

/// `None` for a deleted key. An error says what is wrong with the value.
type Decoded<T> = Result<Option<Stored<T>>, String>;

fn read_feed(value: &[u8], revision: i64) -> Result<Stored<Feed>, String> {
    let feed = Feed::decode(value)?;
    if !feed.is_consistent() {
        return Err("has spans that do not tile".into());
    }
    Ok(Stored { value: Arc::new(feed), revision })
}

fn read<T: serde::de::DeserializeOwned>(value: Option<&[u8]>, revision: i64) -> Decoded<T> {
    value.map(|value| Ok(Stored { value: Arc::new(decode(value)?), revision })).transpose()
}

fn set<T>(map: &mut BTreeMap<String, Stored<T>>, id: &str, read: Decoded<T>) -> Result<(), String> {
    map.remove(id);
    if let Some(stored) = read? {
        map.insert(id.into(), stored);
    }
    Ok(())
}
