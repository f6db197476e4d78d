//! Keys that a target holds before a copy.

use bytes::Bytes;
use spanfeed_core::{BatchBuilder, ChangeRef, Filter, Op, Result, Span, Ts};
use spanfeed_sink::DirectWriter;
use spanfeed_tikv::Client;

const PAGE_KEYS: u32 = 2048;
/// A value can be megabytes.
const VALUES_AT_ONCE: usize = 64;

pub(crate) async fn first_key(
    target: &Client,
    span: &Span,
    filter: &Filter,
) -> Result<Option<Bytes>> {
    let keys = next_keys(target, &mut Some(span.clone()), filter).await?;
    Ok(keys.into_iter().next())
}

/// Deletes the keys that a copy of `source` would not write.
pub(crate) async fn delete_extra(
    source: &Client,
    target: &Client,
    writer: &mut DirectWriter,
    span: &Span,
    filter: &Filter,
) -> Result<()> {
    let mut batch = BatchBuilder::default();
    let mut rest = Some(span.clone());
    let mut deleted = 0;
    while rest.is_some() {
        let keys = next_keys(target, &mut rest, filter).await?;
        for keys in keys.chunks(VALUES_AT_ONCE) {
            let values = source.get(keys).await.map_err(|error| error.context("source"))?;
            for key in keys {
                let put = values.get(key).map(|value| ChangeRef::put(key, value, Ts::ZERO));
                let copied = put.and_then(|put| filter.apply(put));
                if copied.is_none_or(|change| change.op == Op::Delete) {
                    batch.push(ChangeRef::delete(key, Ts::ZERO));
                    deleted += 1;
                }
            }
        }
        writer.write(&mut batch).await?;
    }
    tracing::info!(keys = deleted, "deleted the target's extra keys");
    Ok(())
}

/// The next keys that belong to the feed. There are none only once `rest` is used up.
async fn next_keys(
    target: &Client,
    rest: &mut Option<Span>,
    filter: &Filter,
) -> Result<Vec<Bytes>> {
    while let Some(span) = rest {
        let page = target.scan(span, PAGE_KEYS, true).await;
        let page = page.map_err(|error| error.context("target"))?;
        *rest = page.rest;
        let keys = page.pairs.into_iter().map(|(key, _)| key);
        let keys = Vec::from_iter(keys.filter(|key| filter.keeps_key(key)));
        if !keys.is_empty() {
            return Ok(keys);
        }
    }
    Ok(Vec::new())
}
