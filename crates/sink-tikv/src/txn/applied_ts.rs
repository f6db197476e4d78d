//! The applied-ts record: how far a feed has got, kept in the target and written by the same
//! transactions as the data.
//!
//! This is a stored format. Keys are hex, and timestamps are strings.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Progress, Result, Span, Ts};
use spanfeed_sink::SnapshotPair;
use spanfeed_tikv::{Client, Mutation, RESERVED_PREFIX};

const VERSION: u32 = 1;
const RECORDS_PER_PAGE: u32 = 256;

/// One feed's record.
pub(super) struct AppliedTs {
    reserved: Client,
    key: Bytes,
    span: Span,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    /// The start ts of the target's transaction that wrote it.
    written: String,
    ranges: Vec<(Span, String)>,
}

impl AppliedTs {
    pub fn new(target: &Client, feed_id: &str, span: Span) -> Self {
        let key = [&prefix(target), feed_id.as_bytes()].concat().into();
        Self { reserved: target.reserved(), key, span }
    }

    /// The position in the target's snapshot at `ts`. It is zero where there is none.
    pub async fn read(&self, ts: Ts) -> Result<Progress> {
        let mut position = Progress::new(self.span.clone(), Ts::ZERO);
        for (key, value) in self.reserved.at(ts).get(std::slice::from_ref(&self.key)).await? {
            position.merge(&decode(&key, &value)?.1, Ts::max);
        }
        Ok(position)
    }

    pub fn mutation(&self, position: &Progress, written: Ts) -> Mutation {
        self.reserved.put_mutation(&self.key, encode(position, written).into())
    }
}

/// From the newest record that covers `span`. `None` if there is none, or its copy has not ended.
pub(crate) async fn snapshot_pair(target: &Client, span: &Span) -> Result<Option<SnapshotPair>> {
    let target_ts = target.pd().now().await?;
    let reserved = target.reserved().at(target_ts);
    let mut records = Vec::new();
    let mut rest = Some(Span::with_prefix(&prefix(target)));
    while let Some(keys) = rest {
        let page = reserved.scan(&keys, RECORDS_PER_PAGE, false).await?;
        for (key, value) in &page.pairs {
            let (written, position) = decode(key, value)?;
            if let Some(part) = position.clip(span)
                && part.span() == *span
            {
                records.push((written, part));
            }
        }
        rest = page.rest;
    }
    let newest = records.into_iter().max_by_key(|(written, _)| *written);
    let level = newest.filter(|(_, position)| position.ranges().len() == 1);
    let source_ts = level.map(|(_, position)| position.min()).filter(|&ts| ts > Ts::ZERO);
    Ok(source_ts.map(|source_ts| SnapshotPair { source_ts, target_ts }))
}

fn prefix(target: &Client) -> Vec<u8> {
    [RESERVED_PREFIX, format!("applied/{}/", target.keyspace().id()).as_bytes()].concat()
}

pub(crate) fn encode(position: &Progress, written: Ts) -> Vec<u8> {
    let ranges =
        position.ranges().iter().map(|(span, ts)| (span.clone(), ts.to_string())).collect();
    let stored = Stored { version: VERSION, written: written.to_string(), ranges };
    serde_json::to_vec(&stored).expect("these are only strings")
}

pub(crate) fn decode(key: &[u8], value: &[u8]) -> Result<(Ts, Progress)> {
    let refuse =
        |why: &str| Error::invalid(format!("the applied-ts record \"{}\" {why}", Readable(key)));
    let json: serde_json::Value = serde_json::from_slice(value).unwrap_or_default();
    if let Some(version) = json["version"].as_u64().filter(|&version| version != u64::from(VERSION))
    {
        return Err(refuse(&format!(
            "has version {version}, and this spanfeed reads only {VERSION}"
        )));
    }
    let read = |stored: Stored| {
        let range = |(span, ts): (Span, String)| Some((span, Ts(ts.parse().ok()?)));
        let ranges: Option<Vec<_>> = stored.ranges.into_iter().map(range).collect();
        Some((Ts(stored.written.parse().ok()?), Progress::from_ranges(ranges?)?))
    };
    Stored::deserialize(json).ok().and_then(read).ok_or_else(|| refuse("is damaged"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = r#"{"version":1,"written":"471379336952020993","ranges":[[["61","6d00"],"463218934571008001"],[["6d00",""],"0"]]}"#;

    #[test]
    fn version_1_is_frozen_and_nothing_else_is_read() {
        let mut position = Progress::new(Span::new("a", ""), Ts::ZERO);
        let written = Ts(471_379_336_952_020_993);
        position.forward(&Span::new("a", "m\0"), Ts(463_218_934_571_008_001));
        assert_eq!(String::from_utf8(encode(&position, written)).unwrap(), FROZEN);
        assert_eq!(decode(b"k", FROZEN.as_bytes()), Ok((written, position)));

        let error = |value: &str| decode(b"k", value.as_bytes()).unwrap_err().to_string();
        assert!(
            error(r#"{"version":2}"#).ends_with("has version 2, and this spanfeed reads only 1")
        );
        for damaged in ["", "7", &FROZEN[..40], &FROZEN.replacen("6d00", "6c", 1)] {
            assert_eq!(error(damaged), "the applied-ts record \"k\" is damaged");
        }
    }
}
