//! Keys that a TiKV target holds before a copy.

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::{BatchBuilder, ChangeRef, Error, Filter, Op, Result, Span, Ts};
use spanfeed_sink_tikv::Target;
use spanfeed_tikv::Client;

use crate::sinks::Direct;

const PAGE_KEYS: u32 = 2048;
/// A value can be megabytes.
const VALUES_AT_ONCE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Existing {
    /// Write over them, and leave those that the source lacks
    Keep,
    /// Write over them, and delete those that the source lacks
    Replace,
}

pub async fn refuse_any(target: &Target, span: &Span, filter: &Filter) -> Result<()> {
    match first_key(target, span, filter).await? {
        None => Ok(()),
        Some(key) => Err(Error::invalid(format!(
            "the target's range is not empty (it holds \"{}\"); say what to do with its keys: \
             --existing keep or --existing replace",
            Readable(&key)
        ))),
    }
}

pub async fn first_key(target: &Target, span: &Span, filter: &Filter) -> Result<Option<Bytes>> {
    Ok(next_keys(target, &mut Some(span.clone()), filter).await?.into_iter().next())
}

/// Deletes the keys that a copy would not write. Those that the source loses later, the copy sees go.
/// A transactional `source` must read the snapshot that the feed goes on from.
///
/// `interrupted` says that a process may have died writing here. Its puts must not land after these
/// deletes, nor its deletes on what the copy writes, so they are waited out.
pub async fn delete_extra(
    source: &Client,
    target: &Target,
    span: &Span,
    filter: &Filter,
    interrupted: bool,
) -> Result<()> {
    let (mut writer, mut batch) = (Direct::open(target, None).await?, BatchBuilder::default());
    if interrupted {
        tokio::time::sleep(writer.late_writes).await;
    }
    let (mut rest, mut deleted) = (Some(span.clone()), 0);
    while rest.is_some() {
        let keys = next_keys(target, &mut rest, filter).await?;
        for keys in keys.chunks(VALUES_AT_ONCE) {
            let values = source.get(keys).await.map_err(|error| error.context("source"))?;
            for key in keys {
                let copied = values
                    .get(key)
                    .and_then(|value| filter.apply(ChangeRef::put(key, value, Ts::ZERO)));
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

/// The next keys that belong to the feed. None only once `rest` is used up.
async fn next_keys(
    target: &Target,
    rest: &mut Option<Span>,
    filter: &Filter,
) -> Result<Vec<Bytes>> {
    while let Some(span) = rest {
        let page = target
            .client
            .scan(span, PAGE_KEYS, true)
            .await
            .map_err(|error| error.context("target"))?;
        *rest = page.rest;
        let keys: Vec<_> = page
            .pairs
            .into_iter()
            .map(|(key, _)| key)
            .filter(|key| filter.keeps_key(key))
            .collect();
        if !keys.is_empty() {
            return Ok(keys);
        }
    }
    Ok(Vec::new())
}
