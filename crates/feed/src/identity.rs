//! Working out a feed's identity, and keeping it among the feed's pins.
//!
//! The pin is a stored format.

use serde::{Deserialize, Serialize};
use spanfeed_core::identity::{Identity, Messages, Target};
use spanfeed_core::{Error, Pins, Result};
use spanfeed_schema::Zone;
use spanfeed_sink::{Properties, TargetKind};
use spanfeed_tikv::Client;

use crate::selection::Selection;

pub const PIN: &str = "identity";
/// The zone of a feed of tables whose settings name none.
pub const ZONE_PIN: &str = "time-zone";
const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
struct Pinned<T> {
    version: u64,
    identity: T,
}

/// The cluster and the keyspace that a feed reads.
#[derive(Clone, Copy, Default)]
pub struct SourceId {
    pub cluster_id: u64,
    pub keyspace_id: u32,
}

impl SourceId {
    pub fn of(source: &Client) -> Self {
        Self { cluster_id: source.pd().cluster_id(), keyspace_id: source.keyspace().id() }
    }
}

/// All that the settings tell. The target's id is left to the caller.
pub fn describe(source: SourceId, selection: &Selection, sink: &Properties) -> Result<Identity> {
    let tables = selection.file.tables.as_ref();
    let mut messages = None;
    if let TargetKind::Messages { protocol } = &sink.kind {
        let zone = tables.map(|tables| tables.selection.zone.id()).transpose()?;
        messages = Some(Messages {
            protocol: protocol.clone(),
            zone: zone.unwrap_or_default(),
            dispatchers: tables.map(|tables| tables.dispatchers.clone()).unwrap_or_default(),
        });
    }
    Ok(Identity {
        cluster_id: source.cluster_id,
        mode: selection.mode,
        keyspace_id: source.keyspace_id,
        range: selection.span.clone(),
        filter: selection.file.filter.clone(),
        tables: tables.map(|tables| tables.choice.clone()),
        messages,
        target: sink.target.clone()?,
    })
}

/// How checkpoint files and bookmarks name a target. Their default directories follow from it, and
/// from the sink's hosts. Where those do not count, the target's id does.
pub fn target_label(target: &Target, sink: &Properties) -> String {
    match &target.id {
        Some(id) if sink.directory_hosts.is_empty() => format!("{} {id}", target.name),
        _ => target.name.clone(),
    }
}

/// An update says itself that a feed is to deliver less, so only a wider or another feed is refused.
pub fn refuse_gap(past: &Identity, asked: &Identity) -> Result<()> {
    match past.differences(asked).iter().find(|difference| !difference.is_narrower) {
        None => Ok(()),
        Some(difference) => Err(Error::invalid(format!(
            "the target would lack what the feed has delivered so far: {difference}. If it holds that \
             data, say --target-has-data to `changefeed update` or `resume`. To fill an empty target, \
             pause the feed and say --copy to `update`"
        ))),
    }
}

/// `None` until the feed has run under a release that stores it.
pub async fn load(pins: &dyn Pins) -> Result<Option<Identity>> {
    pins.get(PIN).await?.map(|text| decode(&text)).transpose()
}

pub async fn store(pins: &dyn Pins, identity: &Identity) -> Result<()> {
    let pinned = serde_json::json!(Pinned { version: VERSION, identity });
    pins.set(PIN, &pinned.to_string()).await
}

/// The zone that the feed has had so far, which for a new one is `own`.
pub async fn pin_zone(pins: &dyn Pins, own: &Zone) -> Result<String> {
    match pins.get(ZONE_PIN).await? {
        Some(zone) => Ok(zone),
        None => pins.get_or_insert(ZONE_PIN, &own.id()?).await,
    }
}

pub fn decode(text: &str) -> Result<Identity> {
    let damaged = |error| Error::invalid(format!("the feed's stored identity is damaged: {error}"));
    let pinned: Pinned<serde_json::Value> = serde_json::from_str(text).map_err(damaged)?;
    if pinned.version != VERSION {
        return Err(Error::invalid(format!(
            "the feed's stored identity has format version {}, which needs a newer spanfeed",
            pinned.version
        )));
    }
    Identity::deserialize(pinned.identity).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use spanfeed_core::{MemoryPins, Mode};
    use spanfeed_sink::Options;

    use super::*;

    /// Another label would make a feed without `--data-dir` forget its checkpoint.
    #[test]
    fn the_labels_of_targets_are_frozen() {
        for (uri, expected) in [
            ("tikv://a:1", "tikv ID"),
            ("kafka://a:1/orders", "kafka topic orders"),
            ("mysql://a:1", "mysql"),
        ] {
            let options = Options::new(uri.parse().unwrap(), Mode::Raw);
            let sink = crate::connectors().find(&options.uri).unwrap().properties(&options);
            let target = Target { id: Some("ID".into()), ..sink.target.clone().unwrap() };
            assert_eq!(target_label(&target, &sink), expected);
        }
    }

    #[tokio::test]
    async fn the_frozen_sample_opens_whole() {
        let frozen = include_str!("../../../testdata/identity-v1.json");
        let pins = MemoryPins::default();
        store(&pins, &decode(frozen).unwrap()).await.unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&pins.get(PIN).await.unwrap().unwrap()), json(frozen));
    }
}
