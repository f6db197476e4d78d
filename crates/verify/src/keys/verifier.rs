//! One comparison of a feed's keys, from the connections to the count of differences.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use spanfeed_core::{Clock, Result, Span, Ts};
use spanfeed_feed::{ConnectedFeed, FeedSpec, WriteMarker};
use spanfeed_sink::DirectWriter;

use super::compare::{Comparison, DifferenceKind, Suspect};
use super::repair;
use super::snapshots::Snapshots;
use crate::options::{VerifyOptions, no_database};
use crate::pacer::Pacer;

/// Suspects settle together, in groups of this much.
const SUSPECT_BYTES_MAX: usize = 64 << 20;
const PAGE_BYTES: usize = 8 << 20;
const CHECKSUMS_AT_ONCE: usize = 4;

pub struct KeyOptions {
    pub compares_ttls: bool,
    /// Is told of each key that differs.
    pub on_difference: fn(DifferenceKind, &[u8]),
}

/// Counts of keys.
#[derive(Default)]
pub struct KeyOutcome {
    pub compared: u64,
    pub different: u64,
    pub repaired: u64,
    /// The source's snapshot, if the target had one that must equal it.
    pub snapshot_ts: Option<Ts>,
}

struct Verifier<'a> {
    options: &'a VerifyOptions,
    keys: &'a KeyOptions,
    comparison: Comparison,
    clock: Clock,
    writer: Option<DirectWriter>,
    outcome: KeyOutcome,
}

pub async fn verify_keys(
    spec: FeedSpec,
    options: &VerifyOptions,
    keys: &KeyOptions,
) -> Result<KeyOutcome> {
    let ConnectedFeed { spec, source, destination } = options.connect(spec).await?;
    let target = destination.store().keys().ok_or_else(|| no_database(spec.selection.mode))?;
    let mut writer = None;
    if options.repairs {
        WriteMarker::refuse_any(source.client.pd(), target).await?;
        writer = Some(target.writer(Some(source.clock.clone())).await?);
    }
    let span = spec.selection.span.clone();
    let snapshots = Snapshots::pair(&source.client, target, &span, options.settle).await?;
    let pair = snapshots.as_ref().map(|snapshots| snapshots.pair);
    let comparison = Comparison {
        source: pair.map_or(source.client.clone(), |it| source.client.at(it.source_ts)),
        target: pair.map_or(target.client().clone(), |it| target.client().at(it.target_ts)),
        filter: spec.selection.filter.clone(),
        ttl: keys.compares_ttls,
        pacer: Pacer::new(options.rate),
        page_bytes: PAGE_BYTES,
    };
    let outcome = KeyOutcome { snapshot_ts: pair.map(|it| it.source_ts), ..KeyOutcome::default() };
    let mut verifier = Verifier { options, keys, comparison, clock: source.clock, writer, outcome };
    match snapshots {
        Some(snapshots) => snapshots.holds.during(verifier.compare(span)).await?,
        None => verifier.compare(span).await?,
    }
    Ok(verifier.outcome)
}

impl Verifier<'_> {
    async fn compare(&mut self, span: Span) -> Result<()> {
        let comparison = self.comparison.clone();
        let ranges = comparison
            .ranges(span)
            .map_ok(|range| comparison.screen(range))
            .try_buffered(CHECKSUMS_AT_ONCE);
        // Collected first: a checksum left waiting while keys are compared would run out of time.
        let screened: Vec<_> = ranges.boxed_local().try_collect().await?;
        let mut suspects = Vec::new();
        let mut bytes = 0;
        for (range, equal_keys) in screened {
            self.outcome.compared += equal_keys.unwrap_or(0);
            let mut walk = comparison.walk(equal_keys.is_none().then_some(range));
            while let Some((walked, found)) = walk.next().await? {
                self.outcome.compared += walked;
                bytes += found.iter().map(Suspect::size).sum::<usize>();
                suspects.extend(found);
                if bytes > SUSPECT_BYTES_MAX {
                    self.judge(std::mem::take(&mut suspects)).await?;
                    bytes = 0;
                }
            }
        }
        self.judge(suspects).await
    }

    async fn judge(&mut self, suspects: Vec<Suspect>) -> Result<()> {
        let has_snapshots = self.outcome.snapshot_ts.is_some();
        let timeout = if has_snapshots { Duration::ZERO } else { self.options.settle };
        let mut differences = self.comparison.settle(suspects, timeout).await?;
        self.outcome.different += differences.len() as u64;
        for difference in &differences {
            (self.keys.on_difference)(difference.kind, &difference.key);
        }
        if let Some(writer) = &mut self.writer {
            differences.retain(|it| it.kind != DifferenceKind::Extra || self.options.deletes_extra);
            repair::repair(&self.comparison, &self.clock, writer, &differences).await?;
            self.outcome.repaired += differences.len() as u64;
        }
        Ok(())
    }
}
