//! Keeps the record of a feed's background check among its pins.
//!
//! The pin is a stored format.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Pins, Result};
use spanfeed_engine::{Status, VerifyRecord};
use tokio::time::sleep;

const PIN: &str = "verify";
const VERSION: u64 = 1;
const SAVE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Deserialize, Serialize)]
struct Pinned {
    version: u64,
    record: VerifyRecord,
}

/// A record that cannot be read only costs a round, and so does not stop the feed.
pub async fn load(pins: &dyn Pins) -> Result<VerifyRecord> {
    let Some(text) = pins.get(PIN).await? else { return Ok(VerifyRecord::default()) };
    if let Ok(Pinned { version: VERSION, record }) = serde_json::from_str(&text) {
        return Ok(record);
    }
    tracing::warn!("cannot read what earlier comparisons with the target found; starting afresh");
    Ok(VerifyRecord::default())
}

/// It writes only if the record has changed.
pub async fn save(pins: &dyn Pins, status: &Status) {
    let Some(record) = status.verify_record() else { return };
    let is_empty = record == VerifyRecord::default();
    if is_empty && pins.get(PIN).await == Ok(None) {
        return;
    }
    if let Err(error) = pins.set(PIN, &encode(record)).await {
        tracing::warn!(%error, "cannot store what the comparison with the target has found");
    }
}

pub async fn clear(pins: &dyn Pins) -> Result<()> {
    if pins.get(PIN).await?.is_some() {
        pins.set(PIN, &encode(VerifyRecord::default())).await?;
    }
    Ok(())
}

/// Runs until dropped.
pub async fn keep_saved(pins: Arc<dyn Pins>, status: Status) {
    loop {
        sleep(SAVE_INTERVAL).await;
        save(&*pins, &status).await;
    }
}

fn encode(record: VerifyRecord) -> String {
    serde_json::json!(Pinned { version: VERSION, record }).to_string()
}

#[cfg(test)]
mod tests {
    use spanfeed_core::{MemoryPins, Ts};

    use super::*;

    #[tokio::test]
    async fn the_frozen_sample_opens_and_a_later_version_is_not_guessed_at() {
        let frozen = r#"{"record":{"equal_ts":10,"ts":20},"version":1}"#;
        let pins = MemoryPins::default();
        pins.set(PIN, frozen).await.unwrap();
        assert_eq!(load(&pins).await.unwrap().last.equal_ts, Some(Ts(10)));
        pins.set(PIN, &frozen.replace(":1}", ":2}")).await.unwrap();
        assert_eq!(load(&pins).await, Ok(VerifyRecord::default()));
    }
}
