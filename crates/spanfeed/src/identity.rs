//! Working out a feed's identity, and keeping it among the feed's pins.
//!
//! The pin is a stored format.

use serde::{Deserialize, Serialize};
use spanfeed_core::identity::{Identity, Messages, Target};
use spanfeed_core::{Error, Pins, Result, Span, Uri};
use spanfeed_schema::Zone;
use spanfeed_tikv::Client;

use crate::args::Selection;
use crate::sinks::{self, Scheme};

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

/// All that the settings tell. The target's id is left to the caller. `range` is that of the whole feed.
pub fn describe(
    source: SourceId,
    selection: &Selection,
    range: Span,
    uri: &Uri,
) -> Result<Identity> {
    let file = &selection.file;
    let mut messages = None;
    if Scheme::of(uri) == Scheme::Kafka {
        let protocol = uri.get("protocol").map(str::to_owned).or(file.kafka().protocol);
        let zone = file.tables.as_ref().map(|tables| tables.zone.id()).transpose()?;
        messages = Some(Messages {
            protocol: protocol_name(&protocol.unwrap_or_default()),
            zone: zone.unwrap_or_default(),
            dispatchers: file.dispatchers.clone(),
        });
    }
    let mut target = sinks::target_of(uri);
    if Scheme::of(uri) == Scheme::Redo
        && let Some(log) = file.consistent.settings(uri, selection.mode)?
    {
        target = Target { name: format!("redo {}", log.storage.root()), ..target };
    }
    Ok(Identity {
        cluster_id: source.cluster_id,
        mode: selection.mode,
        keyspace_id: source.keyspace_id,
        range,
        filter: file.filter.clone(),
        tables: file.table_choice.clone(),
        messages,
        target,
    })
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

/// The peers have several names for one protocol.
fn protocol_name(written: &str) -> String {
    match written.trim().to_ascii_lowercase().as_str() {
        "" | "default" => "open-protocol".into(),
        "flat-avro" => "avro".into(),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::MemoryPins;

    use super::*;

    #[tokio::test]
    async fn the_frozen_sample_opens_whole() {
        let frozen = include_str!("../../../testdata/identity-v1.json");
        let pins = MemoryPins::default();
        store(&pins, &decode(frozen).unwrap()).await.unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&pins.get(PIN).await.unwrap().unwrap()), json(frozen));
    }
}
