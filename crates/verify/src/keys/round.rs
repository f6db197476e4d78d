//! One round of a running feed's check of its keys.

use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::task::joined;
use spanfeed_core::{Result, Span};
use spanfeed_engine::{Findings, RoundPosition};
use spanfeed_sink::KeyStore;

use super::compare::{Comparison, DifferenceKind, Suspect};
use super::repair::repair;
use crate::background::{Check, SETTLE};
use crate::options::no_database;
use crate::pacer::Pacer;

const PAGE_BYTES: usize = 1 << 20;
const PAGES_PER_STEP: usize = 32;
const SUSPECT_BYTES_MAX: usize = 2 << 20;
/// How often the feed must pass a suspect. A key that flips between two values can look unchanged once.
const CONFIRMATIONS: usize = 2;

struct KeyRound<'a> {
    check: &'a Check,
    target: &'a dyn KeyStore,
    comparison: Comparison,
}

pub(crate) async fn compare_round(check: &Check) -> Result<()> {
    let selection = &check.spec.selection;
    let target = check.destination.store().keys().ok_or_else(|| no_database(selection.mode))?;
    let comparison = Comparison {
        source: check.source.client.clone(),
        target: target.client().clone(),
        filter: selection.filter.clone(),
        ttl: false,
        pacer: Pacer::new(None),
        page_bytes: PAGE_BYTES,
    };
    let round = KeyRound { check, target, comparison };
    let mut rest = selection.span.intersect(&check.recorder.position().keys.unwrap_or_default());
    while let Some(span) = rest {
        let (findings, next_key) = check.step(|| round.compare_part(&span)).await?;
        let keys = next_key.as_deref().and_then(RoundPosition::keys_from);
        check.recorder.advance(RoundPosition { keys, ..RoundPosition::default() }, &findings);
        rest = next_key.and_then(|start| span.intersect(&Span { start, end: None }));
    }
    Ok(())
}

impl KeyRound<'_> {
    /// Compares the first keys of `span`. Also returns where the others begin.
    async fn compare_part(&self, span: &Span) -> Result<(Findings, Option<Bytes>)> {
        let mut findings = Findings::default();
        let mut suspects = Vec::new();
        let mut suspect_bytes = 0;
        let mut walk = self.comparison.walk(Some(span.clone()));
        for _ in 0..PAGES_PER_STEP {
            let Some((walked, found)) = self.check.read(walk.next()).await? else { break };
            findings.compared += walked;
            suspect_bytes += found.iter().map(Suspect::size).sum::<usize>();
            suspects.extend(found);
            if suspect_bytes > SUSPECT_BYTES_MAX {
                break;
            }
        }
        let next_key = walk.into_next_key();

        let mut differences = self.confirm(suspects).await?;
        if self.check.config.repair {
            let before = differences.len();
            differences = self.repair(differences).await?;
            findings.repaired = (before - differences.len()) as u64;
        }
        if let Some(first) = differences.first() {
            let first = format!("{} {}", first.kind, Readable(&first.key));
            findings.add(&Findings::different(differences.len() as u64, &first));
        }
        Ok((findings, next_key))
    }

    /// The suspects that still differ when the feed has delivered all that could explain them.
    async fn confirm(&self, suspects: Vec<Suspect>) -> Result<Vec<Suspect>> {
        let mut suspects = self.comparison.settle(suspects, SETTLE).await?;
        for _ in 0..CONFIRMATIONS {
            if suspects.is_empty() {
                break;
            }
            self.check.wait_for_feed().await?;
            suspects = self.comparison.settle(suspects, SETTLE).await?;
        }
        Ok(suspects)
    }

    /// Returns those that are left.
    async fn repair(&self, differences: Vec<Suspect>) -> Result<Vec<Suspect>> {
        let deletes_extra = self.check.config.delete_extra;
        let (chosen, mut left): (Vec<_>, Vec<_>) = differences
            .into_iter()
            .partition(|it| deletes_extra || it.kind != DifferenceKind::Extra);
        if chosen.is_empty() {
            return Ok(left);
        }
        let clock = self.check.source.clock.clone();
        let comparison = self.comparison.clone();
        let mut writer = self.target.writer(Some(clock.clone())).await?;
        // It runs on if the step is given up, or it could leave an older value on top of the feed's.
        let chosen = joined(tokio::spawn(async move {
            let outcome = repair(&comparison, &clock, &mut writer, &chosen).await;
            outcome.map(|()| chosen)
        }))
        .await?;
        left.extend(self.confirm(chosen).await?);
        Ok(left)
    }
}
