//! Writing the source's values over the target's.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use spanfeed_core::key::Readable;
use spanfeed_core::{BatchBuilder, ChangeRef, Clock, Error, Result, Ts};
use spanfeed_sink::DirectWriter;

use super::compare::{Comparison, Suspect, TTL_READS_AT_ONCE, pages};

const ROUNDS_MAX: usize = 20;

/// Repairs `differences`, which are sorted by key.
///
/// A key is written again until the source's value is the same after the write as before it. So
/// even a feed that starts in the middle of a repair does not end with an older value on top.
pub async fn repair(
    comparison: &Comparison,
    clock: &Clock,
    writer: &mut DirectWriter,
    differences: &[Suspect],
) -> Result<()> {
    for group in pages(differences, comparison.page_bytes) {
        let mut keys: Vec<_> = group.iter().map(|difference| difference.key.clone()).collect();
        let mut values = comparison.get(&comparison.source, &keys).await?;
        for _ in 0..ROUNDS_MAX {
            writer.write(&mut changes(comparison, clock, &keys, &values).await?).await?;
            let written =
                std::mem::replace(&mut values, comparison.get(&comparison.source, &keys).await?);
            keys.retain(|key| written.get(key) != values.get(key));
            if keys.is_empty() {
                break;
            }
        }
        if let Some(key) = keys.first() {
            return Err(Error::unavailable(format!(
                "key \"{}\" changes too fast to repair; the feed will bring it up to date when it runs again",
                Readable(key)
            )));
        }
    }
    Ok(())
}

async fn changes(
    comparison: &Comparison,
    clock: &Clock,
    keys: &[Bytes],
    values: &BTreeMap<Bytes, Bytes>,
) -> Result<BatchBuilder> {
    comparison.pacer.pay(keys.len(), keys.iter().map(Bytes::len).sum()).await;
    let reads = Vec::from_iter(keys.iter().map(|key| expiry(comparison, clock, key)));
    let expiries: Vec<_> = stream::iter(reads).buffered(TTL_READS_AT_ONCE).try_collect().await?;
    let mut batch = BatchBuilder::default();
    for (key, expires_at) in keys.iter().zip(expiries) {
        match comparison.expected(key, values.get(key)) {
            Some(Some(value)) => {
                batch.push(ChangeRef { expires_at, ..ChangeRef::put(key, value, Ts::ZERO) })
            }
            Some(None) => batch.push(ChangeRef::delete(key, Ts::ZERO)),
            None => {}
        }
    }
    Ok(batch)
}

/// Zero for a key that never expires.
async fn expiry(comparison: &Comparison, clock: &Clock, key: &[u8]) -> Result<u64> {
    let ttl = comparison.source.ttl(key).await?;
    Ok(ttl.map_or(0, |ttl| clock.now().unix_secs().saturating_add(ttl)))
}
