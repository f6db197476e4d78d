//! The small objects at the top of the folder: TiCDC's `metadata`, and our own.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_storage::Storage;

use crate::names::METADATA;

const VERSION: u64 = 1;
const BYTES_MAX: u64 = 64 << 10;

#[derive(Deserialize, Serialize)]
struct Metadata {
    #[serde(rename = "checkpoint-ts")]
    checkpoint_ts: u64,
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

/// Every change up to it is in the files.
pub(crate) async fn read_checkpoint(root: &Storage) -> Result<Option<Ts>> {
    let metadata: Option<Metadata> = read_json(root, METADATA, BYTES_MAX).await?;
    Ok(metadata.map(|metadata| Ts(metadata.checkpoint_ts)))
}

pub(crate) async fn write_checkpoint(root: &Storage, ts: Ts) -> Result<()> {
    root.put(METADATA, vec![to_json(&Metadata { checkpoint_ts: ts.0 }).into()]).await
}

/// Reads what [`encode`] made.
pub(crate) async fn read<T: DeserializeOwned>(folder: &Storage, name: &str) -> Result<Option<T>> {
    let stored: Option<Versioned<serde_json::Value>> = read_json(folder, name, BYTES_MAX).await?;
    let Some(Versioned { version, content }) = stored else { return Ok(None) };
    if version != VERSION {
        return Err(Error::invalid(format!(
            "{} has format version {version}, which needs a newer spanfeed",
            folder.location(name)
        )));
    }
    T::deserialize(content).map(Some).map_err(|_| damaged(folder, name))
}

pub(crate) fn encode(content: &impl Serialize) -> bytes::Bytes {
    to_json(&Versioned { version: VERSION, content }).into()
}

pub(crate) async fn read_json<T: DeserializeOwned>(
    folder: &Storage,
    name: &str,
    bytes_max: u64,
) -> Result<Option<T>> {
    let Some((content, _)) = folder.get(name, bytes_max).await? else { return Ok(None) };
    serde_json::from_slice(&content).map(Some).map_err(|_| damaged(folder, name))
}

pub(crate) fn damaged(folder: &Storage, name: &str) -> Error {
    Error::invalid(format!("{} is damaged", folder.location(name)))
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these are only strings and numbers")
}
