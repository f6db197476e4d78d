//! Keys that a TiKV target holds before a copy.

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::{BatchBuilder, ChangeRef, Error, Filter, Result, Span, Ts};
use spanfeed_sink_tikv::Target;

use crate::sinks::Direct;

const PAGE_KEYS: u32 = 2048;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Existing {
    /// Write over them, and leave those that the source lacks
    Keep,
    /// Delete them all first
    Replace,
}

pub async fn refuse_any(target: &Target, span: &Span, filter: &Filter) -> Result<()> {
    match next_keys(target, &mut Some(span.clone()), filter).await?.first() {
        None => Ok(()),
        Some(key) => Err(Error::invalid(format!(
            "the target's range is not empty (it holds \"{}\"); say what to do with its keys: \
             --existing keep or --existing replace",
            Readable(key)
        ))),
    }
}

/// `interrupted` says that a process may have died doing this. Its deletes must not land on what
/// the copy writes, so they are waited out.
pub async fn delete_all(
    target: &Target,
    span: &Span,
    filter: &Filter,
    interrupted: bool,
) -> Result<()> {
    let (mut writer, mut batch) = (Direct::open(target, None).await?, BatchBuilder::default());
    let quiet_at = tokio::time::Instant::now() + writer.late_writes;
    let (mut rest, mut deleted) = (Some(span.clone()), 0);
    while rest.is_some() {
        let keys = next_keys(target, &mut rest, filter).await?;
        keys.iter().for_each(|key| batch.push(ChangeRef::delete(key, Ts::ZERO)));
        writer.write(&mut batch).await?;
        deleted += keys.len();
    }
    if interrupted {
        tokio::time::sleep_until(quiet_at).await;
    }
    tracing::info!(keys = deleted, "emptied the target's range");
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
